"""`check -n N` and `blame -n N`."""

import pytest
from support.reruns import Shell, blamed, marked

TWO_RANKS = """
import sys
import spmdcache
from mpi4py import MPI

world = MPI.COMM_WORLD
assert world.size == 2

@spmdcache.cached
def kernel(terms, comm):
    return " + ".join(sorted(terms))

kernel(("dye",), world)
if world.rank == 1:
    assert "fail" not in sys.argv
    terms = tuple({"salt", "heat", "dye", "oxygen"})  # guilty
    kernel(terms, MPI.COMM_SELF)
world.Barrier()
"""


@pytest.fixture
def shell(launch):
    return Shell(launch)


def test_check_and_blame_run_on_several_ranks_and_see_a_key_that_one_of_them_makes(shell):
    script = shell.write("job.py", TWO_RANKS)
    (finding,) = shell.report("spmdcache check -n 2 --seeds 2 --json job.py", 1)["unstable"]
    assert (finding["what"], finding["reproduce"][:20]) == ("key", "spmdcache check -n 2")
    report = shell.report("spmdcache blame -n 2 --seeds 2 --json job.py", 1)
    assert blamed(report) == marked(script)
    assert report["causes"][0]["effect"]["what"] == "key"


def test_a_rank_that_fails_ends_its_run_at_once(shell):
    shell.write("job.py", TWO_RANKS)
    report = shell.report("spmdcache check -n 2 --seeds 2 --timeout 60 --json job.py fail", 2)
    assert [run["reason"].startswith("exit status") for run in report["failed"]] == [True, True]
    assert "-n 0 is not valid" in shell("spmdcache check -n 0 job.py").stderr
