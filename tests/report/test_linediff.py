import difflib
import random
import subprocess

import pytest

from spmdcache.report import linediff
from spmdcache.report.linediff import Alignment, unified


def test_a_unified_diff():
    assert unified("a\nb\nc\n", "a\nx\nc", ("old", "new")).splitlines() == [
        "--- old",
        "+++ new",
        "@@ -1,3 +1,3 @@",
        " a",
        "-b",
        "-c",
        "+x",
        "+c",
        "\\ No newline at end of file",
    ]


def test_the_edits_turn_one_text_into_the_other():
    rng = random.Random(0)
    for _ in range(200):
        kinds, length = rng.choice([2, 20, 5000]), rng.choice([0, 5, 400])
        a = [str(rng.randrange(kinds)) for _ in range(length)]
        b = list(a)
        for _ in range(rng.randrange(6)):
            at = rng.randint(0, len(b))
            b[at : at + rng.randrange(4)] = [str(rng.randrange(kinds))] * rng.randrange(4)
        rebuilt = []
        for tag, i1, i2, j1, j2 in Alignment(a, b).get_opcodes():
            rebuilt += a[i1:i2] if tag == "equal" else b[j1:j2]
        assert rebuilt == b


def test_a_long_kernel_with_every_other_line_changed_keeps_the_others():
    a = [f"t{n} = {n};" for n in range(50_000)]
    b = [line + " " * (n % 2) for n, line in enumerate(a)]
    assert sum(block.size for block in Alignment(a, b).get_matching_blocks()) == 25_000


@pytest.mark.parametrize("limits", [{"_WHOLE": 0}, {"_WHOLE": 0, "_MAX_LINES": 0}])
@pytest.mark.needs("patch")
def test_patch_applies_the_diffs_of_long_texts(limits, monkeypatch, tmp_path):
    for name, limit in limits.items():
        monkeypatch.setattr(linediff, name, limit)
    rng = random.Random(0)
    for _ in range(150):
        a = rng.choices(["x\n", "\n", "yx\n"][: rng.randint(1, 3)], k=rng.choice([0, 3, 40]))
        b = list(a)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(b))
            b[at : at + rng.randrange(3)] = rng.choices(["x\n", "z\n", "y"], k=rng.randrange(3))
        a, b = "".join(a), "".join(b)
        (tmp_path / "a").write_text(a)
        diff = unified(a, b, ("a", "b"))
        subprocess.run(["patch", "-sF0", "a"], input=diff, text=True, cwd=tmp_path, check=True)
        assert (tmp_path / "a").read_text() == b


def test_the_search_in_many_gaps_is_linear_in_the_lines(monkeypatch):
    products = []
    matcher = difflib.SequenceMatcher
    monkeypatch.setattr(
        difflib, "SequenceMatcher", lambda _, a, b: products.append(len(a) * len(b)) or matcher()
    )
    rng = random.Random(0)
    a, b = ([rng.choice("ab") if n % 190 else str(n) for n in range(40_000)] for _ in "ab")
    Alignment(a, b).get_opcodes()
    assert 0 < sum(products) < 60 * len(a)
