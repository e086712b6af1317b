"""`f.map` against a plain loop of calls, on a cold cache: 16 FFCx forms on 2 ranks.

Each run is a new job with an empty cache, and the two ways take turns. Both are measured on one
node, and with every rank taken for one of another node. Then `f.prefetch`: eight calls that each
sleep for 0.4 s, on 4 ranks.
"""

import argparse
import statistics
import sys
import tempfile
import time

import launching
from support.jobs import REMOTE_ENV

import spmdcache

PLACES = {"one node": None, "remote": REMOTE_ENV}
FORMS = [
    (equation, cell, degree)
    for equation in ("mass", "poisson", "elasticity", "hyperelasticity")
    for cell in ("triangle", "tetrahedron")
    for degree in (1, 2)
]


def build(equation, cell, degree):
    import basix.ufl
    import ufl

    dimension = {"triangle": 2, "tetrahedron": 3}[cell]
    mesh = ufl.Mesh(basix.ufl.element("Lagrange", cell, 1, shape=(dimension,)))
    shape = (dimension,) if "elasticity" in equation else None
    space = ufl.FunctionSpace(mesh, basix.ufl.element("Lagrange", cell, degree, shape=shape))
    u, v, w = ufl.TrialFunction(space), ufl.TestFunction(space), ufl.Coefficient(space)
    if equation == "mass":
        return w * u * v * ufl.dx
    if equation == "poisson":
        return (1 + w**2) * ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx
    if equation == "elasticity":
        strain = ufl.inner(ufl.sym(ufl.grad(u)), ufl.sym(ufl.grad(v)))
        return (2 * strain + ufl.div(u) * ufl.div(v)) * ufl.dx
    deformation = ufl.Identity(dimension) + ufl.grad(w)
    volume = ufl.ln(ufl.det(deformation))
    energy = (ufl.tr(deformation.T * deformation) / 2 - volume + volume**2) * ufl.dx(degree=4)
    return ufl.derivative(ufl.derivative(energy, w, v), w, u)


@spmdcache.cached
def compile_form(form):
    import ffcx.compiler
    import ffcx.options

    return ffcx.compiler.compile_ufl_objects([form], options=ffcx.options.get_options())[0]


def on_each_rank(way):
    import ffcx.compiler  # noqa: F401  (both ways pay for it alike, so it is not timed)
    from mpi4py import MPI

    forms = [build(*each) for each in FORMS]
    MPI.COMM_WORLD.Barrier()
    wall, cpu = time.perf_counter(), time.process_time()
    results = [compile_form(form) for form in forms] if way == "loop" else compile_form.map(forms)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    launching.hand_back({"wall": wall, "cpu": cpu, "digest": spmdcache.fingerprint(results)})


@spmdcache.cached
def sleepy(number):
    time.sleep(0.4)
    return number


def announced(way):
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    wall, cpu = time.perf_counter(), time.process_time()
    for number in range(8) if way == "announced" else ():
        sleepy.prefetch(number)
    results = [sleepy(number) for number in range(8)]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    launching.hand_back({"wall": wall, "cpu": cpu, "digest": spmdcache.fingerprint(results)})


def prefetching(rounds):
    seconds = {
        way: statistics.median(run(way, 4, None)["wall"] for _ in range(rounds))
        for way in ("unannounced", "announced")
    }
    plain, early = seconds.values()
    print("8 calls of 0.4 s on 4 ranks")
    print(f"  plain {plain:.2f} s, announced {early:.2f} s: speed-up {plain / early:.2f}")
    return seconds


def run(way, ranks, env):
    with tempfile.TemporaryDirectory() as folder:
        reports = launching.job(folder, __file__, [way], ranks, env=env)
    if len({report["digest"] for report in reports}) > 1:
        sys.exit(f"{way}: the ranks got different code")
    return {clock: max(report[clock] for report in reports) for clock in ("wall", "cpu")}


def summary(place, rounds):
    print(place)
    speedups = {}
    for clock, title in {"wall": "wall time", "cpu": "busiest rank's CPU time"}.items():
        loop, spread = (statistics.median(r[way][clock] for r in rounds) for way in ("loop", "map"))
        speedups[clock] = statistics.median(r["loop"][clock] / r["map"][clock] for r in rounds)
        print(f"  {title:24} loop {loop:.2f} s, map {spread:.2f} s: speed-up {speedups[clock]:.2f}")
    return {"speedup": speedups, "rounds": rounds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--json", metavar="FILE", help="save every figure")
    parser.add_argument("--role", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        (on_each_rank if arguments.role in ("loop", "map") else announced)(arguments.role)
        return
    rounds = {place: [] for place in PLACES}
    for _ in range(arguments.rounds):
        for place, env in PLACES.items():
            rounds[place].append({way: run(way, arguments.ranks, env) for way in ("loop", "map")})
    print(f"{len(FORMS)} forms on {arguments.ranks} ranks, median of {arguments.rounds} cold runs")
    figures = {place: summary(place, rounds[place]) for place in PLACES}
    others = {"remote": figures["remote"], "prefetch": prefetching(arguments.rounds)}
    launching.save(arguments.json, {**figures["one node"], **others})


if __name__ == "__main__":
    main()
