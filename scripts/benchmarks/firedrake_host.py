"""Firedrake with the integration beside Firedrake alone. Run it in Firedrake's environment.

    python scripts/benchmarks/firedrake_host.py [--ranks N] [--rounds N] [--json]

Cold and warm are whole runs (imports and compilers included) of a program that solves Poisson
by multigrid and mixed Poisson by hybridization. Times are rank 0's CPU seconds with its children's,
the median of rounds that alternate between the two. Loops make 1,000 calls on each side, in one
process that installs and uninstalls the integration every 50, since a machine's speed drifts.
"""

import argparse
import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import spmdcache

CACHES = ("SPMD_CACHE_DIR", "PYOP2_CACHE_DIR", "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "XDG_CACHE_HOME")
RUNS = [(run, side) for run in ("cold", "warm") for side in ("firedrake", "spmdcache")]
RUNS.append(("loops", "firedrake"))
TARGETS = {"cold": 1.1}
CALLS, BATCH = 1000, 50


def solve_problems(fd):
    mesh = fd.MeshHierarchy(fd.UnitSquareMesh(4, 4), 1)[-1]
    x, y = fd.SpatialCoordinate(mesh)
    V = fd.FunctionSpace(mesh, "CG", 2)
    u, v, source = fd.Function(V), fd.TestFunction(V), fd.Function(V).interpolate(fd.sin(x) * y)
    fd.solve(
        (fd.inner(fd.grad(u), fd.grad(v)) - source * v) * fd.dx == 0,
        u,
        bcs=fd.DirichletBC(V, 0, "on_boundary"),
        solver_parameters={"ksp_type": "cg", "pc_type": "mg"},
    )
    W = fd.FunctionSpace(mesh, "RT", 1) * fd.FunctionSpace(mesh, "DG", 0)
    (flux, p), (tau, q) = fd.TrialFunctions(W), fd.TestFunctions(W)
    hybridized = {"pc_type": "python", "pc_python_type": "firedrake.HybridizationPC"}
    fd.solve(
        (fd.dot(flux, tau) - p * fd.div(tau) + fd.div(flux) * q) * fd.dx == source * q * fd.dx,
        fd.Function(W),
        solver_parameters={"mat_type": "matfree", "ksp_type": "preonly", **hybridized},
    )
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)


def time_loops(fd):
    V = fd.FunctionSpace(fd.UnitSquareMesh(4, 4), "CG", 1)
    f, g, v, c = fd.Function(V).assign(1), fd.Function(V), fd.TestFunction(V), fd.Constant(2)
    number, vector = c * f * f * fd.dx, c * f * v * fd.dx
    loops = {
        "assemble one functional": lambda: fd.assemble(number),
        "assemble one vector": lambda: fd.assemble(vector),
        "assemble new forms": lambda: fd.assemble(c * fd.inner(fd.grad(f), fd.grad(v)) * fd.dx),
        "interpolate new expressions": lambda: g.interpolate(c * f + 1),
    }
    from spmdcache.integrations.firedrake import install, uninstall

    for name, call in loops.items():
        seconds = {"firedrake": 0, "spmdcache": 0}
        for _ in range(CALLS // BATCH):
            for side, switch in zip(seconds, (uninstall, install), strict=True):
                switch()
                call()
                start = time.process_time()
                for _ in range(BATCH):
                    call()
                seconds[side] += time.process_time() - start
        yield from ((name, *item) for item in seconds.items())


def work(side, run):
    if side == "spmdcache":
        from spmdcache.integrations.firedrake import install

        install()
    import firedrake as fd

    times = list(time_loops(fd)) if run == "loops" else [(run, side, solve_problems(fd))]
    fd.PETSc.Sys.Print(json.dumps(times))


def measure(ranks, rounds):
    samples = {}
    # As installing does, and as it has done for Firedrake.
    compileall.compile_dir(os.path.dirname(spmdcache.__file__), quiet=1)
    # Or matplotlib, which Firedrake imports if it can, lists the fonts in each cold run.
    os.environ.setdefault("MPLCONFIGDIR", os.path.expanduser("~/.cache/matplotlib"))
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            for run, side in RUNS:
                env = os.environ | {name: os.path.join(folder, side, name) for name in CACHES}
                command = ["mpiexec", "-n", str(ranks), sys.executable, __file__]
                output = subprocess.check_output([*command, "work", side, run], env=env)
                for name, whose, seconds in json.loads(output.splitlines()[-1]):
                    samples.setdefault(name, {}).setdefault(whose, []).append(seconds)
    rows = {
        name: {side: statistics.median(times) for side, times in sides.items()}
        for name, sides in samples.items()
    }
    for name, row in rows.items():
        row |= {"ratio": row["spmdcache"] / row["firedrake"], "target": TARGETS.get(name, 1.0)}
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
    print(f"{'':28}{'firedrake':>10}{'spmdcache':>10}{'ratio':>10}{'target':>10}")
    for name, row in rows.items():
        print(f"{name:28}" + "".join(f"{value:10.2f}" for value in row.values()))


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(*sys.argv[2:])
    else:
        main()
