import json

import pytest

from spmdcache.report.journal import Journal
from spmdcache.tools.compare.journal_reader import RunJournal


def labels(folder):
    ranks = RunJournal(folder).ranks
    return {rank: [step.get("label") for step in ranks[rank].steps()] for rank in ranks}


def test_without_a_journal_record_starts_nothing_and_never_looks_at_the_value(launch):
    script = """
        import sys, spmdcache
        from support.jobs import report
        spmdcache.record("x", object())
        report([name for name in ("mpi4py.MPI", "numpy") if name in sys.modules])
    """
    assert launch(script, 1).reports == [[]]
    assert [path.name for path in launch.folder.iterdir()] == ["job.py"]


def test_a_journal_set_for_a_block_ends_with_it(launch):
    script = """
        import spmdcache
        with spmdcache.configure(journal="run"):
            spmdcache.cached(lambda: 1)()
            spmdcache.record("inside", 1)
        spmdcache.record("after", 2)
    """
    launch(script)
    assert labels(launch.folder / "run") == {0: [None, "inside"], 1: [None, "inside"]}


def test_a_killed_job_leaves_all_that_it_recorded(launch):
    script = """
        import os, spmdcache
        spmdcache.record("first", 1.0)
        spmdcache.record("second", [1.0, 2.0])
        os.kill(os.getpid(), 9)
    """
    launch(script, 1, env={"SPMD_JOURNAL": "run"}, check=False)
    assert labels(launch.folder / "run") == {0: ["first", "second"]}
    assert not RunJournal(launch.folder / "run").ranks[0].ended


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    journal = Journal(tmp_path / "file", 0, 1)
    journal.value("x", 1.0, "job.py:1")
    journal.value("y", [1.0], "job.py:2")
    assert len(caplog.messages) == 1
    assert str(tmp_path / "file") in caplog.messages[0]


@pytest.mark.parametrize("value", ["text", {"a": 1}, [[1], [1, 2]], None])
def test_what_is_no_number_or_array_is_refused(tmp_path, value):
    with pytest.raises(TypeError, match=r"record\('x', \.\.\.\) takes a number"):
        Journal(tmp_path, 0, 1).value("x", value, "job.py:1")


def test_the_files_are_as_documented(tmp_path):
    journal = Journal(tmp_path, 3, 4)
    journal.value("norm", 0.1, "job.py:1")
    journal.value("mask", [[True, False]], "job.py:2")
    start, *steps = map(json.loads, (tmp_path / "rank-3.1.jsonl").read_text().splitlines())
    assert [start[name] for name in ("type", "format", "rank", "size")] == ["start", 1, 3, 4]
    array = {"dtype": "|b1", "shape": [1, 2], "data": [0, 2]}
    assert steps == [
        {"type": "value", "label": "norm", "site": "job.py:1", "number": "0.1"},
        {"type": "value", "label": "mask", "site": "job.py:2", **array},
    ]
    assert (tmp_path / "rank-3.1.data").read_bytes() == b"\1\0"
