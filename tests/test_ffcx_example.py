"""What `scripts/demo` shows: real FFCx on 4 ranks with different hash seeds."""

import re
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "ffcx_wave.py"


def test_forms_are_compiled_once_and_a_real_bug_is_caught(launch):
    first = launch(EXAMPLE, 4, args=["--raw"], timeout=600).stdout
    for form in ("wave", "Stokes"):
        assert re.search(f"{form}, plain FFCx: [234] versions", first)
        assert f"{form}, with @cached: 1 version of the C on 4 ranks" in first
        assert re.search(f"{form}, .* matrix: equal to each rank's own, bit for bit", first)
    assert "generated: 2, from disk: 0" in first

    assert "generated: 0, from disk: 2" in launch(EXAMPLE, 4, timeout=600).stdout

    strict = launch(EXAMPLE, 4, args=["--bug"], env={"SPMD_STRICT": 1}, timeout=600).stdout
    assert "repaired: 2" in strict
    assert "kind: different" in strict
    (dump,) = (launch.folder / "mismatching-kernels").iterdir()
    assert dump.name in strict
