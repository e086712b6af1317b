"""A quick run of the fault campaign, and proof that it can fail."""

import pytest
from support.jobs import run_campaign


def test_random_programs_with_faults_give_no_wrong_value_and_no_hang(launch):
    status, result = run_campaign("faults.py", launch, "--programs 90 --batch 30 --kills 0.04")
    assert not result["faults"], "\n".join(
        "seed {seed}: {fault}".format(**each) for each in result["faults"]
    )
    assert status == 0
    assert set(result["outcomes"]) >= {
        "the right value",
        "killed jobs",
        "hits on rank 0",
        "disk_hits on rank 0",
        "early generations",
        "waits for claims",
        "ArithmeticError",
        "CacheMissError",
        "CodeMismatchError",
        "GenerationError",
        "KeyMismatchError",
        "SPMDError",
        "Stop",
        "UnkeyableError",
        "Unsupported",
    }


@pytest.mark.parametrize(
    ("plant", "options", "symptom"),
    [
        (
            "from spmdcache.store import entry; entry.crc32 = lambda *data: 0",
            "--programs 60 --ranks 1",
            "a wrong value",
        ),
        (
            "import signal, spmdcache.store as s; s.Store.save = lambda *entry: signal.pause()",
            "--programs 1 --ranks 2 --patience 2",
            "the job hung",
        ),
    ],
    ids=["no checksum", "a write that never returns"],
)
def test_a_planted_fault_is_found(launch, plant, options, symptom):
    (launch.folder / "sitecustomize.py").write_text(plant)  # every rank runs it first
    status, result = run_campaign("faults.py", launch, f"{options} --kills 0")
    assert status == 1
    assert any(symptom in fault["fault"] for fault in result["faults"])
