"""A seeded differential campaign for stale results. Exit 1 on a stale result, a hang or an error.

    python scripts/campaigns/staleness.py --programs 10000 --jobs 2
    python scripts/campaigns/staleness.py --seed 17 --programs 1 --keep DIR

Each program is a small random project that is run two or three times on one cache, and edited
within and between the runs. Every rank's every result is compared with a model of the plain
function; `--plain` checks that model, by running without a cache. Many programs share one job.
`PYTHONPATH` chooses the spmdcache under test.

A needless miss repeats an earlier call of a project that has changed in nothing that matters.
A stale result counts for the kinds whose words were wrong; all else, for every kind in the call.
"""

import argparse
import collections
import json
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import staleness_programs
from support.jobs import Launcher

JOB = Path(__file__).resolve().with_name("staleness_job.py")
START_JOB = f"import runpy; runpy.run_path({str(JOB)!r}, run_name='__main__')"
FAULTS = ("stale", "hang", "error")
OUTCOMES = ("calls", *FAULTS, staleness_programs.SAME_PROJECT, staleness_programs.EDITED_PROJECT)


class Findings:
    def __init__(self):
        self.totals = collections.Counter(dict.fromkeys(OUTCOMES, 0))
        self.by_kind = collections.defaultdict(collections.Counter)
        self.faults, self.needless = [], []

    def count(self, outcome, kinds):
        self.totals[outcome] += 1
        self.by_kind[outcome].update(set(kinds))

    def add(self, outcome, kinds, program, number, detail):
        self.count(outcome, kinds)
        where = {"seed": program.seed, "ranks": program.ranks, "run": number}
        found = {"outcome": outcome, **where, "kinds": sorted(set(kinds)), "detail": detail}
        (self.faults if outcome in FAULTS else self.needless).append(found)

    def merge(self, other):
        self.totals.update(other.totals)
        for outcome, kinds in other.by_kind.items():
            self.by_kind[outcome].update(kinds)
        self.faults += other.faults
        self.needless += other.needless


def judge(program, number, seen_by_rank, findings):
    """Compare what the ranks saw in a run with the model. Returns whether the run ended."""
    checks = program.runs[number].checks
    done = min(len(seen["results"]) for seen in seen_by_rank)
    for position, check in enumerate(checks[:done]):
        findings.count("calls", check.kinds)
        results = [seen["results"][position] for seen in seen_by_rank]
        where = f"check {position}, {check.line}"
        for rank, (value, _) in enumerate(results):
            if kinds := wrong_kinds(value, check.kinds, check.allowed[rank]):
                right = " ".join("|".join(sorted(words)) for words in check.allowed[rank])
                detail = f"{where}: rank {rank} got {value!r}, not {right!r}"
                findings.add("stale", kinds, program, number, detail)
                break
        if check.repeats and any(missed for _, missed in results):
            findings.add(check.repeats, check.kinds, program, number, where)
    errors = [seen["error"] for seen in seen_by_rank if seen["error"]]
    if errors:
        name, text = errors[0]
        outcome = "hang" if name == "CollectiveTimeoutError" else "error"
        kinds = checks[done].kinds if done < len(checks) else []
        findings.add(outcome, kinds, program, number, f"check {done}: {name}\n{text[-3000:]}")
    return not errors


def wrong_kinds(value, kinds, allowed):
    words = str(value).split(" ")
    if len(words) != len(kinds):
        return kinds
    each = zip(kinds, words, allowed, strict=True)
    return [kind for kind, word, right in each if word not in right]


def lay_out(program, number, folder, arguments):
    """Write the project as it is in a run, and return the job's orders for it."""
    run, home = program.runs[number], folder / str(program.seed)
    shutil.rmtree(home / program.runs[number - 1].folder if number else home, ignore_errors=True)
    for path, text in run.files.items():
        file = home / run.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    settings = {"cache_dir": str(home / "cache"), "dump_dir": str(home / "dumps")}
    settings |= {"strict": run.strict, "timeout": arguments.patience}
    settings |= {"log": "info" if arguments.keep else "error"}
    orders = {"folder": str(home / run.folder), "prefix": program.prefix}
    orders |= {"variables": run.variables, "settings": settings}
    if arguments.keep:
        shutil.copytree(home / run.folder, home / f"run-{number}")
        (home / f"run-{number}.json").write_text(json.dumps(orders, indent=2))
    return orders


def run_job(projects, ranks, number, folder, arguments):
    """Returns the job, and for each project that all ranks finished, what each saw."""
    logs = [folder / f"log.{rank}" for rank in range(ranks)]
    for log in logs:
        log.write_text("")
    orders = {"projects": projects, "log": str(folder / "log"), "plain": arguments.plain}
    orders["patience"] = 2 * arguments.patience + 5
    (folder / "orders.json").write_text(json.dumps(orders))
    job = Launcher(folder)(
        ["-c", START_JOB, "orders.json"],
        ranks,
        rank_env={rank: {"PYTHONHASHSEED": 10 * number + rank + 1} for rank in range(ranks)},
        check=False,
        timeout=(len(projects) + 2) * orders["patience"],
    )
    if arguments.keep:
        with open(folder / f"run-{number}.log", "a") as file:
            file.write(job.stdout + job.stderr)
    lines = [map(json.loads, log.read_text().splitlines()) for log in logs]
    return job, list(zip(*lines, strict=False))


def run_all(programs, number, folder, arguments, findings):
    """Do one run of each program, with a new job after each hang. Yields those that ended."""
    projects = [lay_out(program, number, folder, arguments) for program in programs]
    while programs:
        job, seen = run_job(projects, programs[0].ranks, number, folder, arguments)
        for program, seen_by_rank in zip(programs, seen, strict=False):
            if judge(program, number, seen_by_rank, findings):
                yield program
        if job.returncode or len(seen) < len(programs):
            program = programs[min(len(seen), len(programs) - 1)]
            # faulthandler's first word, or the variable that spmdcache names as it aborts
            hung = "Timeout (" in job.stderr or "SPMD_TIMEOUT" in job.stderr
            kinds = [kind for check in program.runs[number].checks for kind in check.kinds]
            detail = f"the job exited with {job.returncode}\n{job.stderr[-6000:]}"
            findings.add("hang" if hung else "error", kinds, program, number, detail)
        programs, projects = programs[len(seen) + 1 :], projects[len(seen) + 1 :]


def run_batch(seeds, ranks, arguments):
    findings, number = Findings(), 0
    programs = [staleness_programs.program(seed, ranks) for seed in seeds]
    with tempfile.TemporaryDirectory() as folder:
        if arguments.keep:
            folder = arguments.keep.resolve() / f"from-{seeds[0]}"
            folder.mkdir(parents=True, exist_ok=True)
        while programs := [program for program in programs if number < len(program.runs)]:
            programs = list(run_all(programs, number, Path(folder), arguments, findings))
            number += 1
    return findings


def batches(arguments):
    """Seeds that share jobs, with their number of ranks, which follows from the seed alone."""
    by_ranks = collections.defaultdict(list)
    for seed in range(arguments.seed, arguments.seed + arguments.programs):
        by_ranks[arguments.ranks[seed % len(arguments.ranks)]].append(seed)
    size = arguments.batch
    found = [
        (seeds[start : start + size], ranks)
        for ranks, seeds in by_ranks.items()
        for start in range(0, len(seeds), size)
    ]
    return sorted(found)


def print_table(findings):
    row = "{:40}{:>8}{:>8}{:>8}{:>8}{:>15}{:>30}".format
    print(row("kind", *OUTCOMES))
    for kind in sorted(findings.by_kind["calls"]):
        print(row(kind, *(findings.by_kind[outcome][kind] for outcome in OUTCOMES)))
    print(row("all", *(findings.totals[outcome] for outcome in OUTCOMES)))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--programs", type=int, default=300)
    add("--seed", type=int, default=0, help="the first program's")
    add("--ranks", type=int, nargs="+", default=[1, 2, 1, 2, 1, 3], help="taken in turn")
    add("--batch", type=int, default=30, help="programs that share a job")
    add("--jobs", type=int, default=1, help="jobs at a time")
    add("--patience", type=float, default=15, help="seconds of waiting that make a hang")
    add("--keep", type=Path, metavar="DIR", help="keep each run's files and log, and the cache")
    add("--plain", action="store_true", help="run without a cache, to check the model")
    add("--json", action="store_true", help="also lists the needless misses")
    return parser.parse_args()


def main():
    arguments, findings, done = parse_arguments(), Findings(), 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        work = {pool.submit(run_batch, *batch, arguments): batch[0] for batch in batches(arguments)}
        for future, seeds in work.items():
            findings.merge(future.result())
            for fault in future.result().faults:
                line = "--seed {seed} --programs 1 --ranks {ranks}: {outcome} in run {run}, {kinds}"
                print(line.format(**fault), fault["detail"], sep="\n  ", file=sys.stderr)
            done += len(seeds)
            print(f"{done} of {arguments.programs} programs", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"programs": done, **vars(findings)}, indent=2))
    else:
        print_table(findings)
    return 1 if findings.faults else 0


if __name__ == "__main__":
    sys.exit(main())
