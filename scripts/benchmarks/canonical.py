"""Canonical C beside the compiler, and as its input grows. Exits 1 if a target is missed.

    python scripts/benchmarks/canonical.py [--rounds N] [--json]

Times are CPU seconds, the least of the rounds. Memory is the peak that Python allocates.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import tracemalloc

import ffcx.codegeneration
from support import c_forms

import spmdcache

OF_GCC, FOR_TEN_TIMES = 0.5, 15


def statements(size):
    body = "".join(f"double t{n + 1} = t{n // 2} * x[{n % 9}] + t{n};\n" for n in range(size))
    return f"double f(double t0, const double *x) {{\n{body} return t{size}; }}"


def twin_chains(size):
    """Alike up to the last statement, which is the worst case for telling variables apart."""
    body = "".join(f"double {v}{n + 1} = -{v}{n};\n" for n in range(size // 2) for v in "uv")
    last = size // 2
    return f"double f(double x) {{ double u0 = x, v0 = x;\n{body} return u{last} - v{last}; }}"


def stores(size):
    body = "".join(f"{'ab'[2 * n // size]}[{n}] = x;\n" for n in range(size))
    return f"void f(double *a, double *b, double x) {{\n{body}}}"


def terms(size):
    return f"double f(double *a) {{ return {' + '.join(f'a[{n}]' for n in range(size))}; }}"


def table(size):
    numbers = ", ".join(f"{n / 7e5:.16f}" for n in range(size))
    return f"double f(int i) {{ static const double w[] = {{{numbers}}}; return w[i]; }}"


SIZES = {statements: 50_000, twin_chains: 50_000, stores: 50_000, terms: 20_000, table: 250_000}


def seconds(text):
    start = time.process_time()
    result = spmdcache.canonicalize(text)
    elapsed = time.process_time() - start
    assert result != text, "the input was not understood"
    return elapsed


def peak_bytes(text):
    tracemalloc.start()
    spmdcache.canonicalize(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def gcc_seconds(text):
    include = "-I" + ffcx.codegeneration.get_include_path()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = ["gcc", "-O2", "-c", include, "-xc", "-", "-o", "/dev/null"]
    subprocess.run(command, input=text, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def beside_gcc(name, rounds):
    text = c_forms.generate(name)
    ours, theirs = map(
        min, zip(*[(seconds(text), gcc_seconds(text)) for _ in range(rounds)], strict=True)
    )
    return {"kB": len(text) / 1e3, "seconds": ours, "gcc seconds": theirs, "ratio": ours / theirs}


def growth(make, rounds):
    small, large = make(SIZES[make] // 10), make(SIZES[make])
    short, long = map(
        min, zip(*[(seconds(small), seconds(large)) for _ in range(rounds)], strict=True)
    )
    memory = peak_bytes(large) / peak_bytes(small)
    return {
        "kB": len(large) / 1e3,
        "seconds": long,
        "time ratio": long / short,
        "memory ratio": memory,
    }


def show(title, rows):
    print(f"{title:32}" + "".join(f"{column:>14}" for column in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"  {name:30}" + "".join(f"{value:14.3f}" for value in row.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    forms = {name: beside_gcc(name, options.rounds) for name in c_forms.FORMS}
    sizes = {make.__name__: growth(make, options.rounds) for make in SIZES}
    if options.json:
        print(json.dumps({"beside gcc": forms, "growth": sizes}, indent=2))
    else:
        show(f"FFCx (ratio at most {OF_GCC})", forms)
        show(f"10 times the input (at most {FOR_TEN_TIMES})", sizes)
    slow = any(row["ratio"] > OF_GCC for row in forms.values())
    steep = any(max(r["time ratio"], r["memory ratio"]) > FOR_TEN_TIMES for r in sizes.values())
    return int(slow or steep)


if __name__ == "__main__":
    sys.exit(main())
