"""What empty caches add to a Firedrake run, with the integration and without.

    scripts/bench cold_start [--rounds N] [--only LAYOUT] [--plot FILE] [--save FILE] [SCRIPT...]

The cold penalty is the wall time of a run with empty caches, less the median of three warm ones.
Each script runs on two ranks, on one rank bound to one core, and on one rank that may use a second
core. It must print a line that starts with RESULT, the same in every run. The default scripts are
those in models/. Use an idle machine.
"""

import argparse
import compileall
import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import timeline

import spmdcache

CACHES = ("SPMD_CACHE_DIR", "PYOP2_CACHE_DIR", "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "XDG_CACHE_HOME")
LAYOUTS = {
    "2 ranks": ["mpiexec", "-n", "2"],
    "1 rank": ["mpiexec", "-n", "1", "--bind-to", "core"],
    "1 rank, 2 cores": ["mpiexec", "-n", "1", "--bind-to", "none"],
}
MODELLED = (2, 4, 16, 64)
WARM_RUNS = 3


def traced(script, output):
    """Run a script under the integration, and write down what each rank made, and when."""
    sys.argv = [script]
    from spmdcache.integrations.firedrake import install

    install()
    from mpi4py import MPI

    from spmdcache.engine import call, prefetch
    from spmdcache.integrations.firedrake import wrappers
    from spmdcache.native import toolchain

    events, used = [], set()

    def cpu():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def watch(owner, name, describe):
        real = getattr(owner, name)

        def watched(*args):
            start, before = time.time(), cpu()
            result = real(*args)
            times = {"start": start, "end": time.time(), "cpu": cpu() - before}
            events.append(describe(result, *args) | times | {"rank": MPI.COMM_WORLD.rank})
            return result

        setattr(owner, name, watched)

    def step(result, request, scope):
        name = request.producer.name.removeprefix("firedrake.")
        makes = [each.kinfo.kernel.cache_key[0] for each in getattr(result, "restored", ())]
        makes = [zlib.crc32(result.encode())] if name == "generate_wrapper" else makes
        return {"kind": name, "makes": makes, "nested": request.outer is not None}

    def load(source, kernel, comm, real=wrappers._load):
        used.update([zlib.crc32(source.encode()), kernel.cache_key[0][0]])
        return real(source, kernel, comm)

    watch(call.Call, "produce", step)
    watch(toolchain, "compile_library", lambda *_: {"kind": "cc", "nested": True})
    watch(prefetch._Round, "_deal", lambda *_: {"kind": "round", "nested": True})
    wrappers._load = load
    start = MPI.COMM_WORLD.bcast(time.time())
    runpy.run_path(script, run_name="__main__")
    for event in events:
        event["unused"] = bool(makes := event.pop("makes", ())) and used.isdisjoint(makes)
        event.update(start=event["start"] - start, end=event["end"] - start)
    if everyones := MPI.COMM_WORLD.gather(events):
        Path(output).write_text(json.dumps([event for own in everyones for event in own]))


def timed(command, folder):
    env = os.environ | {name: os.path.join(folder, name) for name in CACHES}
    env.pop("OMPI_MCA_mpi_yield_when_idle", None)
    start = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1800)
    seconds = time.perf_counter() - start
    answers = [line for line in done.stdout.splitlines() if line.startswith("RESULT")]
    if done.returncode or not answers:
        sys.exit(f"{' '.join(command)} failed or printed no RESULT\n{done.stdout}{done.stderr}")
    return seconds, answers[0]


def one_round(script, layouts):
    """The times of both sides in each layout, and the trace of the cold run on two ranks."""
    rows, answers = {}, set()

    def run(command, folder):
        seconds, answer = timed(command, folder)
        answers.add(answer)
        if len(answers) > 1:
            sys.exit(f"{script} gave different answers: {sorted(answers)}")
        return seconds

    for layout in layouts:
        python = [*LAYOUTS[layout], sys.executable]
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as its:
            trace = os.path.join(ours, "trace.json")
            sides = {"spmdcache": ([*python, "-m", "spmdcache", "run", script], ours)}
            if layout != "1 rank, 2 cores" or "1 rank" not in rows:  # alone, it uses one
                sides["firedrake"] = ([*python, script], its)
            cold = dict(sides)
            if layout == "2 ranks":
                cold["spmdcache"] = ([*python, __file__, "--trace", script, trace], ours)
            row = {side: {"cold": run(*how), "warm": []} for side, how in cold.items()}
            for _ in range(WARM_RUNS):
                for side, how in sides.items():
                    row[side]["warm"].append(run(*how))
            for times in row.values():
                times["warm"] = statistics.median(times["warm"])
            if layout == "2 ranks":
                row["events"] = json.loads(Path(trace).read_text())
        row.setdefault("firedrake", rows.get("1 rank", {}).get("firedrake"))
        rows[layout] = row
    return rows


def penalty(times):
    return times["cold"] - times["warm"]


def modelled(row, ranks):
    """The cold penalty if the same rounds were dealt, in the same order, over `ranks` ranks."""
    seconds, events = penalty(row["spmdcache"]), row["events"]
    tasks = sorted((each for each in events if not each["nested"]), key=lambda each: each["start"])
    for dealt in (each for each in events if each["kind"] == "round" and each["rank"] == 0):
        own = [each for each in tasks if dealt["start"] <= each["end"] <= dealt["end"]]
        seconds += makespan(own, ranks - (ranks > 16)) - makespan(own, 2)
    return seconds


def makespan(tasks, workers):
    busy = [0.0] * workers
    for task in tasks:
        busy[busy.index(min(busy))] += task["end"] - task["start"]
    return max(busy)


def summary(rounds):
    """Medians over the rounds, of ratios within a round."""

    def median(figure, layout):
        return statistics.median(figure(rows[layout]) for rows in rounds)

    def unused(row):
        steps = [each for each in row["events"] if not each["nested"]]
        return sum(each["cpu"] for each in steps if each["unused"]) / sum(e["cpu"] for e in steps)

    figures = {}
    for layout in rounds[0]:
        figures[layout] = {
            "Firedrake's penalty, s": median(lambda row: penalty(row["firedrake"]), layout),
            "cold": median(lambda r: penalty(r["spmdcache"]) / penalty(r["firedrake"]), layout),
            "Firedrake warm, s": median(lambda row: row["firedrake"]["warm"], layout),
            "warm": median(lambda r: r["spmdcache"]["warm"] / r["firedrake"]["warm"], layout),
        }
    if "2 ranks" not in figures:
        return figures
    figures["2 ranks"]["unused share"] = median(unused, "2 ranks")
    figures["a model, not a measurement"] = {
        f"{n} ranks": median(lambda r, n=n: modelled(r, n) / penalty(r["firedrake"]), "2 ranks")
        for n in MODELLED
    }
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scripts", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", choices=LAYOUTS)
    parser.add_argument("--plot", type=Path, help="an SVG of which rank did what, and when")
    parser.add_argument("--save", type=Path, help="all times and traces, as JSON")
    options = parser.parse_args()
    scripts = options.scripts or sorted(Path(__file__).with_name("models").glob("*.py"))
    # As installing does, and as it has done for Firedrake.
    compileall.compile_dir(os.path.dirname(spmdcache.__file__), quiet=1)
    # Or matplotlib, which Firedrake imports if it can, lists the fonts in each cold run.
    os.environ.setdefault("MPLCONFIGDIR", os.path.expanduser("~/.cache/matplotlib"))
    results, layouts = {}, [options.only] if options.only else LAYOUTS
    for script in scripts:
        rounds = [one_round(str(script), layouts) for _ in range(options.rounds)]
        results[script.stem] = rounds
        print(script.stem)
        for layout, figures in summary(rounds).items():
            shown = "   ".join(f"{name} {value:.2f}" for name, value in figures.items())
            print(f"  {layout:28}{shown}", flush=True)
        if options.save:
            options.save.write_text(json.dumps(results))
    if options.plot and "2 ranks" in layouts:
        traces = {name: rounds[-1]["2 ranks"]["events"] for name, rounds in results.items()}
        options.plot.write_text(timeline.svg(traces))


if __name__ == "__main__":
    traced(*sys.argv[2:]) if sys.argv[1:2] == ["--trace"] else main()
