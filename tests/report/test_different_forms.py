"""Ranks that build different forms are told so in their script's own terms."""

import re
from pathlib import Path

from support.reruns import Shell, marked

SCRIPT = """
import math
import basix.ufl, ufl
from mpi4py import MPI
from framework import solve
from support.jobs import report

world = MPI.COMM_WORLD
comm = world.Split(world.rank > 0)
odd = world.rank == 2
for _ in range(8 * odd):  # counters differ, and must not show
    ufl.Index()
mesh = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
V = ufl.FunctionSpace(mesh, basix.ufl.element("P", "triangle", 1))
unused = [ufl.Coefficient(V) for _ in range(9 * odd)]
size, v, dx = ufl.Coefficient(V), ufl.TestFunction(V), ufl.dx
names = ["salt", "heat", "dye"][:: -1 if odd else 1]
tracers = {name: ufl.Coefficient(V) for name in sorted(names)}
late = {name: ufl.Coefficient(V) for name in names}
step = math.nextafter(0.1, 1) if odd else 0.1
deep = size
for level in range(40):  # 2**40 terms, if written out
    deep = ufl.sin(deep) * ufl.cos(deep) + (step if level == 3 else 1)

def outcome(form, **options):
    try:
        solve(form, options, comm)  # the line
    except Exception as error:
        return [str(error), str(error.dump_dir)]

report({
    "number": outcome(step * ufl.grad(size)[ufl.i] * ufl.grad(v)[ufl.i] * dx),
    "sum": outcome(sum(tracers[name] for name in names) * v * dx),
    "made": outcome((late["salt"] + late["heat"] ** 2 + late["dye"] ** 3) * dx),
    "term": outcome(size * dx + (size * ufl.ds(4) if odd else 0)),
    "option": outcome(size * dx, degree=2 + odd),
    "operator": outcome((size + late["dye"] if odd else size * late["dye"]) * dx),
    "deep": outcome(deep * dx),
})
"""

FRAMEWORK = """
from spmdcache import host
step = host.step(lambda form, options, comm: "code", name="compile", identity=1)
def solve(*args):
    return step(*args)
"""


def test_the_error_has_the_users_numbers_names_ranks_and_line(launch):
    shell = Shell(launch)
    packages = shell.write("site-packages/framework.py", FRAMEWORK).parent
    script = shell.write("ocean.py", SCRIPT)
    path = f"{packages}:{launch.environment()['PYTHONPATH']}"
    alone, seen, same = launch(script, 3, env={"PYTHONPATH": path}).reports
    assert (set(alone.values()), seen) == ({None}, same)
    ((file, line),) = marked(script, "# the line")
    for message, _ in seen.values():
        assert f"called at {file}:{line}\n" in message
        assert "ignore=" not in message

    def quoted(case):
        return re.findall(r"^    +(.*)", seen[case][0], re.MULTILINE)

    assert quoted("number") == [
        f"world rank {rank}: index_sum({step} * grad(size)[i0] * grad(TestFunction)[i0], i0) * dx"
        for rank, step in [(1, "0.1"), (2, "0.10000000000000002")]
    ]
    assert "wrap a factor in a Constant" in seen["number"][0]
    assert "world rank 2:" in quoted("sum")
    assert "used in the order tracers['dye'], tracers['heat'], tracers['salt']" in quoted("sum")
    assert "spmdcache blame -n 3 " in seen["sum"][0]
    assert quoted("made") == [
        "world rank 1: functions made in the order late['salt'], late['heat'], late['dye']",
        "world rank 2: functions made in the order late['dye'], late['heat'], late['salt']",
    ]
    assert quoted("term") == ["world rank 1: (fewer terms)", "world rank 2: + size * ds(4)"]
    assert quoted("option")[1] == "world rank 2: option 'degree' is 3"
    assert "another order" not in seen["operator"][0]
    assert "0.10000000000000002" in "".join(quoted("deep"))

    dump = Path(seen["number"][1])
    assert "\n+index_sum(0.10000000000000002 * " in (dump / "0-1.diff").read_text()
    assert "rank 2: variant 1" in shell(f"spmdcache diff {dump}").stdout
