"""`spmdcache diff --html` on large pairs, beside gcc's parser. Exits 1 if a target is missed.

    python scripts/benchmarks/diff.py [--json]

Each figure is of a whole process: its CPU seconds, and its peak resident memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

OF_GCC, FOR_TEN_TIMES = 5, 15
LINES = 24_000  # a chain of 0.83 MB


def chain(size, edit):
    lines = (f"double t{n + 1}=x[{n % 97}]*{number}+t{n};\n" for n, number in numbers(size, edit))
    return f"double f(double t0, const double *x) {{\n{''.join(lines)}return t{size}; }}\n"


def renamed(size, edit):
    return chain(size, "").replace(" t", f" t{edit}_").replace("+t", f"+t{edit}_")


def one_line(size, edit):
    return chain(size, edit).replace("\n", " ")


def functions(size, edit):
    return "".join(f"double f{n}(double x) {{ return x*{v}; }}\n" for n, v in numbers(size, edit))


def table(size, edit):
    rows = "".join(f"{number}, 0.3333333333333333, 0.125,\n" for _, number in numbers(size, edit))
    return f"double f(int i) {{ static const double w[] = {{\n{rows}}}; return w[i]; }}\n"


def numbers(size, edit):
    """The one in the middle has `edit` added to its digits."""
    return ((n, f"{n}.5{edit * (n == size // 2)}") for n in range(size))


def cost(command, folder, status):
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    assert process.returncode == status, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(make, folder):
    def ours(size):
        for name, edit in (("a.c", ""), ("b.c", "1")):
            Path(folder, name).write_text(make(size, edit))
        words = ["-m", "spmdcache", "diff", "a.c", "b.c", "--html", "page.html"]
        return cost([sys.executable, *words], folder, 1)

    seconds, megabytes = ours(LINES)
    gcc_seconds, _ = cost(["gcc", "-fsyntax-only", "a.c", "b.c"], folder, 0)
    more_seconds, more_megabytes = ours(10 * LINES)
    return {
        "seconds": seconds,
        "MB": megabytes,
        "over gcc": seconds / gcc_seconds,
        "10 x: time": more_seconds / seconds,
        "10 x: memory": more_megabytes / megabytes,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shapes = (chain, renamed, one_line, functions, table)
        rows = {make.__name__: measure(make, folder) for make in shapes}
    if options.json:
        print(json.dumps(rows, indent=2))
    else:
        print(" " * 12 + "".join(f"{column:>14}" for column in rows["chain"]))
        for name, row in rows.items():
            print(f"{name:12}" + "".join(f"{value:14.2f}" for value in row.values()))
    growth = max(max(row["10 x: time"], row["10 x: memory"]) for row in rows.values())
    return int(rows["chain"]["over gcc"] > OF_GCC or growth > FOR_TEN_TIMES)


if __name__ == "__main__":
    sys.exit(main())
