"""What recording costs: a generation, a miss beside a large memo, and the rest of a program.

All are CPU times on one rank. Each ratio is the median over rounds that alternate the two sides.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time

import basix.ufl
import ffcx.compiler
import ufl

import spmdcache

ROUNDS = 21
TARGETS = {"FFCx, recorded over plain": 1.1, "an ordinary program, after a generation": 1.02}

ORDINARY = """
import copy, dataclasses, json, sys, time, numpy, spmdcache
generator = spmdcache.cached(lambda: json.dumps([1]), persist=False)
spmdcache.cached(lambda: 1, persist=False)()  # starts MPI on both sides, and records nothing
if sys.argv[1] == "recorded":
    generator()

@dataclasses.dataclass
class Cell:
    centre: float
    tags: list

def ordinary():
    u = numpy.zeros(2000)
    for step in range(40):
        cells = [Cell(n / 7, [n, str(n)]) for n in range(300)]
        json.dumps(sorted({cell.tags[1]: cell.centre for cell in cells}.items()))
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) + sum(cell.centre for cell in cells)

def copying():
    copy.deepcopy([Cell(n / 7, [n, str(n)]) for n in range(1000)])

for name in sys.stdin:
    start = time.process_time()
    globals()[name.strip()]()
    print(time.process_time() - start, flush=True)
"""


def elasticity(number):
    mesh = ufl.Mesh(basix.ufl.element("P", "tetrahedron", 1, shape=(3,)))
    space = ufl.FunctionSpace(mesh, basix.ufl.element("P", "tetrahedron", 2, shape=(3,)))
    u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    form = ufl.inner(ufl.sym(ufl.grad(u)), ufl.sym(ufl.grad(v))) * ufl.dx
    return ffcx.compiler.compile_ufl_objects([form], ffcx.get_options())[0][1]


memo = {}


def rule(n):
    if n not in memo:
        memo[n] = (n, n / 2, f"t{n}")
    return memo[n]


def seconds(function, arguments):
    start = time.process_time()
    for argument in arguments:
        function(argument)
    return time.process_time() - start


def after_a_generation(work):
    """Two processes take turns, so that both meet the same load. One has recorded a generation."""

    def timed(process):
        print(work, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    command = [sys.executable, "-c", ORDINARY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*command, "recorded"], **pipes) as recorded,
        subprocess.Popen([*command, "plain"], **pipes) as plain,
    ):
        return statistics.median(timed(recorded) / timed(plain) for _ in range(ROUNDS))


def ratios():
    recorded = spmdcache.cached(elasticity, canonical=False, persist=False)
    pairs = [(seconds(recorded, [n]), seconds(elasticity, [n])) for n in range(ROUNDS + 1)]
    yield "FFCx, recorded over plain", statistics.median(a / b for a, b in pairs[1:])

    kernel, keys = spmdcache.cached(lambda n: str(rule(n))), itertools.count()
    costs = []
    for size in (100, 10_000):
        seconds(kernel, itertools.islice(keys, size - len(memo)))
        costs.append(statistics.median(seconds(kernel, [next(keys)]) for _ in range(50)))
    yield "a miss at 10,000 keys of a memo, over one at 100", costs[1] / costs[0]

    # Processes differ by a few percent in their memory's layout, so several pairs are taken.
    for work, case in [("ordinary", "an ordinary program"), ("copying", "nothing but deepcopy")]:
        pairs = [after_a_generation(work) for _ in range(7)]
        yield f"{case}, after a generation", statistics.median(pairs)


if __name__ == "__main__":
    missed = False
    with tempfile.TemporaryDirectory() as folder, spmdcache.configure(cache_dir=folder):
        for case, ratio in ratios():
            missed |= ratio > TARGETS.get(case, ratio)
            print(f"Python {sys.version.split()[0]}: {case}: {ratio:.3f}", flush=True)
    sys.exit(missed)
