"""spmdcache beside PyOP2's cache, `cachetools.cached` and a bare read and `bcast`.

Run it in a Firedrake environment; it starts its own jobs, on 2 ranks with a 10 kB result.
Each ratio is the median over rounds in which the contenders take turns. Exit 1: a missed target.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

import launching

GIB = 1 << 30
# The most that spmdcache's time may be, as a multiple of the peer's.
TARGETS = {
    ("warm hit", "PyOP2"): 1 / 5,
    ("warm hit", "cachetools"): 2,
    ("warm hit, ten-entry config", "PyOP2"): 1 / 3,
    ("warm hit, UFL form", "host"): 1,
    ("warm hit, loopy kernel", "host"): 1,
    ("strict hit", "PyOP2"): 1 / 3,
    ("disk hit", "PyOP2"): 1,
    ("disk hit", "read + bcast"): 6,
    ("miss", "PyOP2"): 1,
    ("import spmdcache", "import numpy"): 1 / 3,
}
MEMORY_TARGET = 3
COLOURS = {"spmdcache": "#1a5cc8", "PyOP2": "#e08a1e", "host": "#e08a1e"}


class Row(NamedTuple):
    case: str
    peer: str
    ours: float
    theirs: float
    ratio: float
    quartiles: tuple[float, float]
    target: float | None

    @property
    def missed(self):
        return self.target is not None and self.ratio > self.target


def time_imports(rounds, folder):
    """From compiled bytecode, as after an install; the first round writes it."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

    def seconds(statement):
        code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code], env=env, timeout=120))

    statements = ["import numpy", "import spmdcache", "from spmdcache import cached"]
    turns = [[seconds(statement) for statement in statements] for _ in range(1 + rounds)]
    numpy, *ours = map(list, zip(*turns[1:], strict=True))
    return {
        statement: {"spmdcache": times, "import numpy": numpy}
        for statement, times in zip(statements[1:], ours, strict=True)
    }


def large_results():
    """For each size, a job that generates it and one that finds it on disk."""
    for size in (GIB, int(2.1 * GIB) // 256 * 256):
        with tempfile.TemporaryDirectory() as folder:
            for start in ("cold", "warm"):
                ranks = launching.job(folder, __file__, ["large", size])
                yield {
                    "case": f"{size / GIB:.2g} GiB, {start}",
                    "intact": all(rank["intact"] for rank in ranks),
                    "from_disk": bool(ranks[0]["disk_hits"]),
                    "seconds": max(rank["seconds"] for rank in ranks),
                    "peak_ratio": max(rank["peak"] for rank in ranks) / size,
                }


def rows(seconds):
    for case, times in seconds.items():
        ours = times["spmdcache"]
        for peer in (name for name in times if name != "spmdcache"):
            ratios = [a / b for a, b in zip(ours, times[peer], strict=True)]
            low, ratio, high = statistics.quantiles(ratios, method="inclusive")
            medians = statistics.median(ours), statistics.median(times[peer])
            yield Row(case, peer, *medians, ratio, (low, high), TARGETS.get((case, peer)))


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def print_table(table, large):
    print(f"{'case':30}{'spmdcache':>10}  {'peer':23}{'ratio':>7}  {'quartiles':14}target")
    for row in table:
        target = f"{row.target:<5.2g}{'MISSED' if row.missed else 'met'}" if row.target else "-"
        spread = "{:.2f}-{:.2f}".format(*row.quartiles)
        print(
            f"{row.case:30}{duration(row.ours):>10}  {row.peer:13}{duration(row.theirs):>10}"
            f"{row.ratio:7.2f}  {spread:14}{target}"
        )
    for each in large:
        print(
            f"{each['case']:30}{each['seconds']:8.1f} s  "
            f"{'arrived intact' if each['intact'] else 'DAMAGED'}, "
            f"{'from disk' if each['from_disk'] else 'generated'}; peak memory "
            f"{each['peak_ratio']:.2f} times its size (target {MEMORY_TARGET})"
        )


def plot(seconds, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes = figure.subplots()
    place, middles = 0, {}
    for case, times in seconds.items():
        middles[case] = place + (len(times) - 1) / 2
        for name, each in times.items():
            median = statistics.median(each)
            bar = axes.barh(place, median * 1e6, 0.85, color=COLOURS.get(name, "#a9b1bc"))
            axes.bar_label(bar, [f"{name}  {duration(median)}"], padding=4)
            place += 1
        place += 0.7
    axes.set_yticks(list(middles.values()), list(middles))
    axes.set(xscale="log", xlabel="µs a call (log scale; shorter is better)", ylim=(place - 1, -1))
    axes.set_xlim(0.1, axes.get_xlim()[1] * 10)
    axes.set_title("One cached call on 2 ranks, with a 10 kB result", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(path, dpi=150, metadata={"Date": None, "Creator": None})


def on_each_rank(role, number):
    import speed_cases

    work = {"calls": speed_cases.time_calls, "large": speed_cases.large_result}[role]
    launching.hand_back(work(int(number)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, choices=range(2, 1000), metavar="N")
    parser.add_argument("--no-large", action="store_true", help="skip the GiB results (10 GB RAM)")
    parser.add_argument("--json", metavar="FILE", help="save every figure")
    parser.add_argument("--plot", metavar="FILE", help="draw an .svg or .png (needs matplotlib)")
    parser.add_argument("--role", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        return on_each_rank(*arguments.role)
    if importlib.util.find_spec("firedrake") is None:
        parser.error("PyOP2 is the peer: run this with the Python of a Firedrake environment")
    with tempfile.TemporaryDirectory() as folder:
        calls = launching.job(folder, __file__, ["calls", arguments.rounds])[0]
        seconds = calls | time_imports(arguments.rounds, folder)
    table, large = list(rows(seconds)), [] if arguments.no_large else list(large_results())
    print_table(table, large)
    ratios = [row._asdict() for row in table]
    launching.save(arguments.json, {"ratios": ratios, "large": large, "seconds": seconds})
    if arguments.plot:
        plot(calls, arguments.plot)
    fits = all(each["intact"] and each["peak_ratio"] <= MEMORY_TARGET for each in large)
    return int(any(row.missed for row in table) or not fits)


if __name__ == "__main__":
    sys.exit(main())
