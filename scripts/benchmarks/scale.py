"""Collectives, bytes and file-system calls per rank, as the number of ranks grows.

MPI calls are counted on a real communicator, which passes its class on to its duplicates; bytes
are the sizes of the buffers handed to MPI. File-system calls are those that take a path, from
`strace`. Exit 1: a count on a healthy path depends on the number of ranks.
"""

import argparse
import collections
import contextlib
import math
import os
import pickle
import re
import shutil
import sys
import tempfile
from pathlib import Path

import launching

import spmdcache

RESULT_BYTES = 10_000
MARK = "/spmdcache-scale/"
COLLECTIVE = re.compile(
    r"(?i)i?(all|barrier|bcast|gather|scatter|reduce|scan|exscan|neighbor|dup|split).*"
)
MESSAGE = re.compile(r"(?i)i?[bsr]?(send|recv).*")
COUNTS = ("collectives", "messages", "bytes", "file calls")

# The model's network: a binomial tree, up and down for each collective.
MODEL_RANKS, HOP_SECONDS, BYTES_A_SECOND = 100_000, 2e-6, 10e9


def counting_world(tally):
    from mpi4py import MPI

    def size(value):
        with contextlib.suppress(TypeError):
            return memoryview(value[0] if isinstance(value, list) else value).nbytes
        return 0

    def counted(name):
        def method(self, *arguments, **options):
            result = getattr(MPI.Intracomm, name)(self, *arguments, **options)
            tally["collectives" if COLLECTIVE.fullmatch(name) else "messages"] += 1
            if name.islower():  # mpi4py's methods for objects
                tally["bytes"] += len(pickle.dumps((arguments[:1], result)))
            else:
                tally["bytes"] += sum(map(size, [*arguments, *options.values()]))
            return result

        return method

    names = [n for n in dir(MPI.Intracomm) if COLLECTIVE.fullmatch(n) or MESSAGE.fullmatch(n)]
    members = {name: counted(name) for name in names}
    members["__module__"] = MPI.__name__  # or its methods would be recorded as the user's code
    return type("Counting", (MPI.Intracomm,), members)(MPI.COMM_WORLD)


@spmdcache.cached(ignore=["flaw"])
def generate(number, comm, flaw=0):
    return f"{number} {flaw}".ljust(RESULT_BYTES, ".")


def cases(comm, number):
    """Yields each case's name just before it is played."""
    yield "first call"
    generate(number, comm)
    yield "miss"
    generate(number + 1, comm)
    yield "hit"
    generate(number + 1, comm)
    yield ""
    generate.cache_clear()
    yield "disk hit"
    generate(number + 1, comm)
    with spmdcache.configure(strict=True):
        yield "strict miss"
        generate(number + 2, comm)
        yield "strict hit"
        generate(number + 2, comm)
        yield "mismatch"
        with contextlib.suppress(spmdcache.CodeMismatchError):
            generate(number + 3, comm, flaw=comm.rank % 2)
    yield ""


def on_each_rank():

    list(cases(counting_world(collections.Counter()).Dup(), 10))  # so that imports are not counted
    tally, counts, playing = collections.Counter(), {}, ""
    for case in cases(counting_world(tally), 20):
        os.path.exists(MARK + case)  # shows in the trace
        if playing:
            counts[playing] = dict(tally)
        tally.clear()
        playing = case
    launching.hand_back(counts)


def file_calls(trace):
    """Without those of the threads that keep claims alive, which go by the clock."""
    calls, case = collections.Counter(), ""
    lines = trace.read_text(errors="replace").splitlines()
    main = {line.split()[0] for line in lines if MARK in line}
    answering = {line.split()[0] for line in lines if '.knock"' in line} - main
    for line in lines:
        if MARK in line:
            case = line.partition(MARK)[2].partition('"')[0]
        elif re.match(r"\d+ +\w+\(", line) and line.split()[0] not in answering:
            calls[case] += 1
    return calls


def measure(ranks):
    """By case: rank 0's counts, the most on any other rank, and how many ranks sent a source."""
    with tempfile.TemporaryDirectory() as folder:

        def strace(rank):
            return ["strace", "-f", "--seccomp-bpf", "-e", "trace=%file", "-o", f"trace{rank}"]

        reports = launching.job(folder, __file__, [], ranks, prefix=strace)
        for rank, report in enumerate(reports):
            calls = file_calls(Path(folder, f"trace{rank}"))
            for case, counts in report.items():
                counts["file calls"] = calls[case]
    root, *others = reports
    return {
        case: {
            "rank 0": {name: root[case].get(name, 0) for name in COUNTS},
            "others": {name: max(each[case].get(name, 0) for each in others) for name in COUNTS},
            "senders": sum("messages" in each[case] for each in others),
        }
        for case in root
    }


def print_table(measured):
    print("Each count is rank 0's / the most on any other rank. Two variants in the mismatch.")
    print(f"{'case':12}{'ranks':>6}", *(f"{name:>15}" for name in (*COUNTS, "ranks sending")))
    for case in next(iter(measured.values())):
        for ranks, by_case in measured.items():
            each = by_case[case]
            pairs = (f"{each['rank 0'][name]} / {each['others'][name]}" for name in COUNTS)
            print(f"{case:12}{ranks:6}", *(f"{cell:>15}" for cell in (*pairs, each["senders"])))


def model(measured):
    """Bytes follow the line through the smallest and the largest job."""
    few, many = min(measured), max(measured)
    hops = math.ceil(math.log2(MODEL_RANKS))
    for case, counts in measured[many].items():
        low, high = measured[few][case]["rank 0"], counts["rank 0"]
        slope = (high["bytes"] - low["bytes"]) / max(1, many - few)
        moved = round(high["bytes"] + slope * (MODEL_RANKS - many))
        seconds = hops * (2 * high["collectives"] * HOP_SECONDS + moved / BYTES_A_SECOND)
        yield case, {"collectives": high["collectives"], "bytes": moved, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64], metavar="N")
    parser.add_argument("--json", metavar="FILE", help="save every figure")
    parser.add_argument("--role", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        return on_each_rank()
    if min(arguments.ranks) < 2 or not shutil.which("strace"):
        parser.error("this needs 2 ranks or more, and strace on PATH")
    measured = {ranks: measure(ranks) for ranks in arguments.ranks}
    print_table(measured)
    expected = dict(model(measured))
    print(
        f"\nA model, not a measurement: communication on {MODEL_RANKS:,} ranks, over a binomial "
        f"tree with {HOP_SECONDS * 1e6:g} µs a hop and {BYTES_A_SECOND / 1e9:g} GB/s"
    )
    for case, each in expected.items():
        print(f"{case:12}{each['bytes']:12,} bytes a rank{each['seconds'] * 1e3:8.2f} ms")
    launching.save(arguments.json, {"measured": measured, "model": expected})
    healthy = [by_case | {"mismatch": None} for by_case in measured.values()]
    return int(any(each != healthy[0] for each in healthy))


if __name__ == "__main__":
    sys.exit(main())
