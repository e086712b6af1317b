import json
import shutil

import numpy as np
import pytest

from spmdcache.cli import main
from spmdcache.report.journal import Journal

JOB = """
    import os, numpy, spmdcache
    from mpi4py import MPI

    @spmdcache.cached
    def table(degree):
        return list(range(degree))

    @spmdcache.cached
    def kernel(degree):
        spmdcache.record("inside a generator", degree)
        return "double f(double x) { return %s * x; }" % os.getenv("FACTOR", sum(table(degree)))

    for step in range(3):
        kernel(int(os.getenv("DEGREE", 2)))
        error = float(os.getenv("ERROR", 0)) * step * MPI.COMM_WORLD.rank
        spmdcache.record("u", numpy.array([1.0, 2.0 + error]))
"""


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["compare", *words])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words else out + err

    return run


def write(folder, values_by_rank, size=None):
    """Journals as a killed job leaves them: the last line is only written at exit."""
    for rank, values in values_by_rank.items():
        journal = Journal(folder, rank, size or len(values_by_rank))
        for value in values:
            journal.value("x", value, "job.py:1")


def test_real_jobs_agree_cold_and_warm_and_part_at_a_value_a_key_or_the_code(launch, compare):
    launch(JOB, env={"SPMD_JOURNAL": "cold"})
    launch(JOB, rank_env={0: {"SPMD_JOURNAL": "warm"}, 1: {"PYTHONHASHSEED": 9}})
    status, text = compare("cold", "warm")
    assert status == 0
    assert "the runs agree on every rank, over 6 steps" in text
    assert "note: hash seed differs on rank 1: 2 against 9" in text

    launch(JOB, env={"SPMD_JOURNAL": "drift", "ERROR": 2**-30})
    status, text = compare("cold", "drift")
    assert status == 1
    assert "part at step 4, on rank 1\n  record('u') at " in text
    assert "most at [1]: 2.0 against 2.0000000009313226: off by 9.31e-10" in text
    assert compare("cold", "drift", "--rtol", "1e-9")[0] == 0
    assert compare("cold", "drift", "--atol", "1e-9", "--json")[1]["first"]["step"] == 6

    launch(JOB, env={"SPMD_JOURNAL": "degree", "DEGREE": 3})
    first = compare("cold", "degree", "--json")[1]["first"]
    assert (first["step"], first["what"]) == (1, "key")
    assert first["evidence"] == "argument degree: 2 -> 3"

    launch(JOB, env={"SPMD_JOURNAL": "code", "FACTOR": 7, "SPMD_CACHE_DIR": "other-cache"})
    status, text = compare("cold", "code")
    assert "the code differs: different" in text
    assert "at the same step: rank 1" in text


def test_the_earliest_step_wins_over_the_lowest_rank(tmp_path, compare):
    write(tmp_path / "a", {0: [1, 2, 3], 1: [1, 2.5, 3]})
    write(tmp_path / "b", {0: [1, 2, 4], 1: [1, 2.0, 3]})
    first = compare("a", "b", "--json")[1]["first"]
    assert (first["step"], first["rank"], first["absolute"], first["relative"]) == (2, 1, 0.5, 0.2)


def test_values_of_every_sort_come_back_exactly(tmp_path, compare):
    values = [True, 10**30, -0.1, float("nan"), 1 - 2j, np.float32(0.1), [[1, 2]], np.empty(0)]
    write(tmp_path / "a", {0: [*values, np.arange(6.0)[::2], 10**30]})
    write(tmp_path / "b", {0: [*values, np.array([0, 2, 4], ">i2"), 10**30 + 1]})
    first = compare("a", "b", "--json")[1]["first"]
    assert (first["step"], first["absolute"]) == (10, 1.0)


@pytest.mark.parametrize("suffix", [".jsonl", ".data"])
def test_a_journal_cut_off_at_any_byte_reads_as_a_prefix(tmp_path, compare, suffix):
    write(tmp_path / "a", {0: [np.ones(2), 0.5, np.zeros(2)]})
    shutil.copytree("a", "b")
    file = tmp_path / "b" / f"rank-0.1{suffix}"
    whole = file.read_bytes()
    steps = set()
    for length in range(0, len(whole), 5):
        file.write_bytes(whole[:length])
        status, report = compare("a", "b", "--json")
        assert (status, report["first"]["what"]) == (1, "cut-off")
        steps.add(report["first"]["step"])
    assert steps == ({1, 2, 3} if suffix == ".jsonl" else {1, 3})


def test_a_difference_comes_before_the_place_where_another_rank_was_killed(tmp_path, compare):
    write(tmp_path / "a", {0: [1, 2, 3], 1: [1, 2, 3]})
    write(tmp_path / "b", {0: [1], 1: [1, 2, 4]})
    assert "part at step 3, on rank 1" in compare("a", "b")[1]


def test_a_reused_folder_stands_for_its_latest_run_and_says_so(tmp_path, compare):
    write(tmp_path / "a", {0: [7, 7], 1: [7, 7], 2: [7, 7]})
    write(tmp_path / "a", {0: [1], 1: [2]})
    write(tmp_path / "b", {0: [1], 1: [2]})
    status, text = compare("a", "b")
    assert status == 0
    assert "a was used by 2 runs; only the latest is compared" in text


@pytest.mark.parametrize(("ranks", "size"), [([0], 2), ([1], 2), ([1], 3), ([0], 3)])
def test_files_that_may_be_of_two_runs_are_refused(tmp_path, compare, ranks, size):
    write(tmp_path / "a", {0: [1], 1: [2]})
    write(tmp_path / "a", dict.fromkeys(ranks, (1,)), size)
    status, text = compare("a", "a")
    assert status == 2
    assert "give each run a folder of its own" in text


def test_ranks_whose_files_were_not_collected_are_not_said_to_agree(tmp_path, compare):
    write(tmp_path / "a", {0: [1]}, size=3)
    write(tmp_path / "b", {0: [1]}, size=3)
    write(tmp_path / "c", {0: [1], 1: [1], 2: [1]})
    text = compare("a", "b")[1]
    assert "the runs agree on rank 0, over 1 step\nnote: a has no file of ranks 1-2" in text
    status, report = compare("a", "c", "--json")
    assert (status, report["first"]["evidence"]) == (1, "a has no file of rank 1")


def test_runs_of_different_sizes_part(tmp_path, compare):
    write(tmp_path / "a", {0: [1], 1: [2]})
    write(tmp_path / "b", {0: [1]})
    status, text = compare("a", "b")
    assert status == 1
    assert "a has 2 ranks and b has 1" in text


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"label"', "\0\0", "damaged at line 2"),
        ('"label"', '"other"', "damaged at line 2"),
        ('"size": 1', '"size": "one"', "damaged at line 1"),
        ('"number": "1"', '"number": "one"', "damaged at record('x')"),
    ],
)
def test_a_damaged_or_newer_journal_is_bad_input(tmp_path, compare, old, new, complaint):
    write(tmp_path / "a", {0: [1, 2]})
    file = tmp_path / "a" / "rank-0.1.jsonl"
    file.write_text(file.read_text().replace(old, new))
    status, text = compare("a", "a")
    assert status == 2
    assert complaint in text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["absent", "."], "absent"),
        ([".", "."], "holds no journal"),
        ([".", ".", "--rtol=-1"], "positive"),
    ],
)
def test_bad_usage_is_explained(compare, words, complaint):
    status, text = compare(*words)
    assert status == 2
    assert complaint in text
