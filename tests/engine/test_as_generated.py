"""`canonical="compare"` returns a generator's own text, and compares its canonical form."""

JOB = """
import sys
from mpi4py import MPI
import spmdcache
from support.jobs import report

@spmdcache.cached(canonical="compare", ignore=["name", "factor"])
def kernel(case, name, factor):
    return f"int f(int {name}) {{ /* INSERT HERE */ return {factor} * {name}; }}"

rank = MPI.COMM_WORLD.rank
seen = [kernel("respelled", f"{sys.argv[1]}{rank}", 2)]
if len(sys.argv) > 2:
    try:
        kernel("different", "x", rank + 2)
    except spmdcache.CodeMismatchError as error:
        seen.append(error.kind)
report(seen)
"""


def test_the_text_comes_back_as_it_is_and_only_its_meaning_is_compared(launch):
    def text(name):
        return f"int f(int {name}) {{ /* INSERT HERE */ return 2 * {name}; }}"

    strict = {"SPMD_STRICT": 1}
    assert launch(JOB, args=["a", "and"], env=strict).reports == [[text("a0"), "different"]] * 2
    warm = launch(JOB, args=["b"], env=strict | {"SPMD_JOURNAL": "warm"})
    cold = launch(JOB, args=["c"], env={"SPMD_JOURNAL": "cold", "SPMD_CACHE_DIR": "other"})
    assert (warm.reports, cold.reports) == ([[text("a0")]] * 2, [[text("c0")]] * 2)
    compared = launch(["-m", "spmdcache", "compare", "warm", "cold"], ranks=1, check=False)
    assert compared.returncode == 0, compared.stdout
