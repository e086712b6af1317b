"""DOLFINx under `spmdcache run` beside DOLFINx alone. Run it in DOLFINx's environment.

    python scripts/benchmarks/dolfinx_host.py [--ranks N] [--rounds N] [--json]

Cold and warm are whole runs, imports and compilers included, of Poisson (three forms and an
expression) and of hyperelasticity (two large forms). Times are rank 0's CPU seconds with its
children's: the median of rounds that alternate between the two sides. An untimed first round leaves
both with Python bytecode, as an installation has. A block problem (flow with heat: twelve forms)
always runs on two ranks, and its times are wall-clock seconds from the first form to the last.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

SIDES = {"dolfinx": [], "spmdcache": ["-m", "spmdcache", "run"]}
RUNS = ["cold poisson", "warm poisson", "cold hyperelasticity", "warm hyperelasticity", "loops"]
RUNS += ["cold blocks"]
MESHES = 200
CALLS = 1000
TARGETS = {"cold": 1.1, "warm": 1.03}


def poisson(ufl, fem, domain):
    V = fem.functionspace(domain, ("P", 2))
    u, v, f = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Function(V)
    x = ufl.SpatialCoordinate(domain)
    f.interpolate(fem.Expression(ufl.sin(x[0]) * x[1], V.element.interpolation_points))
    fem.assemble_matrix(fem.form(ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx))
    fem.assemble_vector(fem.form(f * v * ufl.dx + v * ufl.ds))
    fem.assemble_scalar(fem.form(f**2 * ufl.dx))


def hyperelasticity(ufl, fem, domain):
    u = fem.Function(fem.functionspace(domain, ("P", 2, (3,))))
    F = ufl.Identity(3) + ufl.grad(u)
    volume = ufl.ln(ufl.det(F))
    energy = fem.Constant(domain, 2.0) * (ufl.tr(F.T * F) - 3 - 2 * volume) + volume**2
    residual = ufl.derivative(energy * ufl.dx(degree=4), u)
    fem.assemble_vector(fem.form(residual))
    fem.assemble_matrix(fem.form(ufl.derivative(residual, u)))


def loops(ufl, fem, domain):
    f, c = fem.Function(fem.functionspace(domain, ("P", 1))), fem.Constant(domain, 2.0)
    form = c * f * f * ufl.dx
    seconds = {}
    for name, make in {"one form": lambda: form, "new forms": lambda: c * f * f * ufl.dx}.items():
        fem.form(make())
        start = time.process_time()
        for _ in range(CALLS):
            fem.assemble_scalar(fem.form(make()))
        seconds[f"{CALLS} assemblies, {name}"] = time.process_time() - start
    seconds[f"a form on {MESHES} new meshes"] = sum(on_a_new_mesh(ufl, fem) for _ in range(MESHES))
    return seconds


def on_a_new_mesh(ufl, fem):
    """The time in `fem.form` alone, for a form that the runs before have left on disk."""
    from dolfinx import mesh
    from mpi4py import MPI

    V = fem.functionspace(mesh.create_unit_cube(MPI.COMM_WORLD, 1, 1, 1), ("P", 2))
    a = ufl.inner(ufl.grad(ufl.TrialFunction(V)), ufl.grad(ufl.TestFunction(V))) * ufl.dx
    start = time.process_time()
    fem.form(a)
    return time.process_time() - start


def blocks(ufl, fem, domain):
    from dolfinx.fem.petsc import NonlinearProblem

    elements = ("P", 2, (3,)), ("P", 1), ("P", 2)
    u, p, T = fields = [fem.Function(fem.functionspace(domain, each)) for each in elements]
    v, q, s = (ufl.TestFunction(each.function_space) for each in fields)
    stress = ufl.exp(-T) * ufl.sym(ufl.grad(u)) - p * ufl.Identity(3)
    F = [
        (ufl.inner(stress, ufl.grad(v)) + ufl.inner(ufl.grad(u) * u, v) - T * v[2]) * ufl.dx,
        ufl.div(u) * q * ufl.dx,
        (ufl.inner(ufl.grad(T), ufl.grad(s) + s * u)) * ufl.dx,
    ]
    start = time.perf_counter()
    NonlinearProblem(F, fields, petsc_options_prefix="blocks")
    return {"cold blocks, 2 ranks, wall": time.perf_counter() - start}


def work(run):
    import ufl
    from dolfinx import fem, mesh
    from mpi4py import MPI

    programs = {each.__name__: each for each in (poisson, hyperelasticity, loops, blocks)}
    program = programs[run.split()[-1]]
    seconds = program(ufl, fem, mesh.create_unit_cube(MPI.COMM_WORLD, 2, 2, 2))
    if MPI.COMM_WORLD.rank == 0:
        used = os.times()
        whole = time.process_time() + used.children_user + used.children_system
        print(json.dumps(seconds or {run: whole}))


def one_round(runs, ranks, bytecode):
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"XDG_CACHE_HOME": folder, "SPMD_CACHE_DIR": f"{folder}/spmdcache"}
        env |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        env |= {"SPMD_LOG": "error"}
        for run in runs:
            for side, words in SIDES.items():
                count = 2 if run.endswith("blocks") else ranks
                command = ["mpiexec", "-n", str(count), sys.executable, *words, __file__]
                output = subprocess.check_output([*command, "work", run], env=env)
                yield from ((name, side, seconds) for name, seconds in json.loads(output).items())


def measure(ranks, rounds):
    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    with tempfile.TemporaryDirectory() as bytecode:
        list(one_round(RUNS[:2], ranks, bytecode))
        for _ in range(rounds):
            for name, side, seconds in one_round(RUNS, ranks, bytecode):
                samples[name][side].append(seconds)
    rows = {}
    for name, sides in samples.items():
        row = rows[name] = {side: statistics.median(sides[side]) for side in SIDES}
        row["ratio"] = row["spmdcache"] / row["dolfinx"]
        row["target"] = TARGETS.get(name.split()[0], 1.0)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = measure(options.ranks, options.rounds)
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    print(" " * 30 + "".join(f"{title:>10}" for title in (*SIDES, "ratio", "target")))
    for name, row in rows.items():
        print(f"{name:30}" + "".join(f"{value:10.2f}" for value in row.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(sys.argv[2])
    else:
        main()
