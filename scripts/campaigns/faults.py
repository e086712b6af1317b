"""A seeded fault campaign under real `mpiexec`. Exit 1 on a wrong value, a hang or a crash.

    python scripts/campaigns/faults.py --programs 10000

Each program is random cached calls (hits, misses, `map`, `prefetch` on all ranks or some, nesting,
split communicators, strict and frozen on and off) with delays, failing generators, stray
collectives, signals, ranks that disagree, damaged entries and claims, and killed jobs. Groups often
want the same results at once. Some calls come from threads, forks and mpi4py.futures; every other
batch runs below THREAD_MULTIPLE. Every rank's every result is checked against the uncached
function. Many programs share one job. A killed job is started again at the same program, on the
cache that it left.
"""

import argparse
import collections
import itertools
import json
import sys
import tempfile
from pathlib import Path

import fault_programs
from support.jobs import REMOTE_ENV, Launcher

LEVELS = ["multiple", "serialized"]


def run_batch(seeds, ranks, arguments, tally):
    """Run `seeds` in as few jobs as their kills allow. Yields each fault with its seed."""
    first, spared = seeds.start, None
    with tempfile.TemporaryDirectory() as folder:
        while first < seeds.stop:
            job, verdicts = run_job(folder, range(first, seeds.stop), spared, ranks, arguments)
            for verdict in verdicts:
                tally.update(verdict["outcomes"] | verdict["counts"])
                yield from ((verdict["seed"], fault) for fault in verdict["faults"])
            first += len(verdicts)
            if first == seeds.stop and job.returncode == 0:
                return
            hung = "Timeout (" in job.stderr  # faulthandler's first word
            kill = first < seeds.stop and fault_programs.program(first, ranks, arguments.kills).kill
            if kill and spared != first and not hung and "Traceback" not in job.stderr:
                tally["killed jobs"] += 1
                spared = first
            else:
                ending = "hung" if hung else f"exited with {job.returncode}"
                yield min(first, seeds.stop - 1), f"the job {ending}\n{job.stderr[-6000:]}"
                first += 1


def run_job(folder, seeds, spared, ranks, arguments):
    log = Path(folder, "verdicts")
    log.write_text("")
    orders = {"log": str(log), "first": seeds.start, "stop": seeds.stop, "spared": spared}
    orders |= {"kill_rate": arguments.kills, "patience": arguments.patience}
    level = LEVELS[seeds.start // arguments.batch % len(LEVELS)]
    job = Launcher(folder)(
        Path(__file__).resolve().with_name("fault_job.py"),
        ranks,
        args=[json.dumps(orders)],
        env={"MPI4PY_RC_THREAD_LEVEL": level, **(REMOTE_ENV if arguments.remote else {})},
        check=False,
        timeout=(len(seeds) + 2) * arguments.patience,
    )
    return job, [json.loads(line) for line in log.read_text().splitlines()]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4], help="taken in turn")
    parser.add_argument("--batch", type=int, default=100, help="programs that share a job")
    parser.add_argument("--kills", type=float, default=0.01, help="share of programs killed")
    parser.add_argument("--patience", type=float, default=60, help="seconds that make a hang")
    parser.add_argument("--remote", action="store_true", help="as if no ranks shared a node")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    seeds = range(arguments.seed, arguments.seed + arguments.programs)
    tally, faults = collections.Counter(), []
    starts = range(0, len(seeds), arguments.batch)
    for start, ranks in zip(starts, itertools.cycle(arguments.ranks)):
        batch = seeds[start : start + arguments.batch]
        for seed, fault in run_batch(batch, ranks, arguments, tally):
            faults.append({"seed": seed, "ranks": ranks, "fault": fault})
            print(
                f"--seed {seed} --programs 1 --batch {arguments.batch} --ranks {ranks}: {fault}",
                file=sys.stderr,
            )
        print(f"{start + len(batch)} of {len(seeds)} programs", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"programs": len(seeds), "outcomes": tally, "faults": faults}, indent=2))
    else:
        for outcome, count in tally.most_common():
            print(f"{count:8}  {outcome}")
        print(f"{len(seeds)} programs, {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
