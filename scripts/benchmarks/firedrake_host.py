"""Calls in a Firedrake time loop, with the integration and without.

    scripts/bench firedrake_host [--ranks N] [--rounds N] [--json]

Each loop makes 1,000 calls on each side, in one process that installs and uninstalls the
integration every 50, since a machine's speed drifts. Times are rank 0's CPU seconds, the median
of the rounds. For whole runs, see cold_start.py.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

CACHES = ("SPMD_CACHE_DIR", "PYOP2_CACHE_DIR", "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "XDG_CACHE_HOME")
CALLS, BATCH = 1000, 50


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


def work():
    import firedrake as fd

    fd.PETSc.Sys.Print(json.dumps(list(time_loops(fd))))


def measure(ranks, rounds):
    samples = {}
    # Or matplotlib, which Firedrake imports if it can, lists the fonts again.
    os.environ.setdefault("MPLCONFIGDIR", os.path.expanduser("~/.cache/matplotlib"))
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {name: os.path.join(folder, name) for name in CACHES}
        for _ in range(rounds):
            command = ["mpiexec", "-n", str(ranks), sys.executable, __file__, "work"]
            output = subprocess.check_output(command, env=env)
            for name, whose, seconds in json.loads(output.splitlines()[-1]):
                samples.setdefault(name, {}).setdefault(whose, []).append(seconds)
    rows = {
        name: {side: statistics.median(times) for side, times in sides.items()}
        for name, sides in samples.items()
    }
    for row in rows.values():
        row |= {"ratio": row["spmdcache"] / row["firedrake"], "target": 1.0}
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
        work()
    else:
        main()
