"""`compile_c` beside a bare compiler run, and `compile_loopy` beside loopy's own C executor.

    python scripts/benchmarks/native.py [--json]

One rank. Times are medians of CPU seconds, the compiler's included.
"""

import argparse
import ctypes
import json
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import loopy as lp
import numpy as np
from mpi4py import MPI

import spmdcache

ROUNDS = 7


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(work, repeats=1):
    """`work` is given the number of the round."""
    times = []
    for round_ in range(ROUNDS):
        start = cpu_seconds()
        for _ in range(repeats):
            work(round_)
        times.append((cpu_seconds() - start) / repeats)
    return statistics.median(times)


def c_cases(folder):
    steps = "".join(
        f"double t{n} = sin(x[{n}]) * x[{n + 1}]; y[{n}] += t{n};\n" for n in range(200)
    )
    sources = [
        f"#include <math.h>\nvoid f(double *restrict y, const double *x) {{{steps} y[0] += {n};}}"
        for n in range(ROUNDS)
    ]

    def bare(round_):
        library = folder / f"bare{round_}.so"
        command = ["cc", "-O2", "-fPIC", "-shared", "-x", "c", "-", "-o", library, "-lm"]
        subprocess.run(command, input=sources[round_].encode(), check=True)
        ctypes.CDLL(library)

    def ours(comm):
        return lambda round_: spmdcache.compile_c(sources[round_], comm=comm)

    peer, first, second = measure(bare), MPI.COMM_SELF.Dup(), MPI.COMM_SELF.Dup()
    yield "compile_c, cold", measure(ours(first)), "cc and dlopen", peer
    yield "compile_c, from disk", measure(ours(second)), "cc and dlopen", peer
    yield "compile_c, from memory", measure(ours(second), 1000), "cc and dlopen", peer


def loopy_cases():
    kernel = lp.make_kernel(
        "{[i]: 0 <= i < n}",
        "y[i] = y[i] + alpha * x[i]",
        target=lp.ExecutableCTarget(),
        lang_version=(2018, 2),
    )
    kernel = lp.add_dtypes(kernel, {"x,y,alpha": np.float64})
    given = {"x": np.ones(8), "y": np.zeros(8), "alpha": 2.0}
    ours, theirs = spmdcache.compile_loopy(kernel), kernel.executor()
    times = [measure(lambda _, call=call: call(**given), 2000) for call in (ours, theirs)]
    yield "a loopy kernel's call", times[0], "loopy's executor", times[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    with tempfile.TemporaryDirectory() as name, lp.CacheMode(False):
        spmdcache.configure(cache_dir=Path(name, "cache"))
        rows = [*c_cases(Path(name)), *loopy_cases()]
    if as_json:
        fields = ("case", "seconds", "peer", "peer_seconds")
        print(json.dumps([dict(zip(fields, row, strict=True)) for row in rows]))
        return
    for case, ours, peer, theirs in rows:
        print(f"{case:24} {ours * 1e3:9.3f} ms  {ours / theirs:7.4f} x {peer}")


if __name__ == "__main__":
    main()
