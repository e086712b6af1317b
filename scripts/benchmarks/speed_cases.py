"""What `speed.py` times on each rank: spmdcache and its peers, doing the same job."""

import contextlib
import itertools
import os
import resource
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cachetools
from mpi4py import MPI

import spmdcache

COMM = MPI.COMM_WORLD
RESULT_BYTES = 10_000
DISK_CALLS, C_MISSES = 100, 3
TRIAL_HITS, HIT_SECONDS = 100, 0.03

_unused = itertools.count(1_000_000)


class Batch(NamedTuple):
    """Calls of `function`, one for each tuple that `prepare` returns. Only they are timed."""

    function: Callable
    prepare: Callable[[], list[tuple]]
    mode: Callable = contextlib.nullcontext

    def seconds_a_call(self):
        with self.mode():
            function, calls = self.function, self.prepare()
            COMM.Barrier()
            start = time.perf_counter()
            for arguments in calls:
                function(*arguments)
            return COMM.allreduce(time.perf_counter() - start, MPI.MAX) / len(calls)


def text(degree, family, comm=None):
    return f"{family} {degree}".ljust(RESULT_BYTES, ".")


CONFIG = {f"option{n}": n for n in range(10)}


def configured(degree, family, comm=None):
    """It uses a dict whole, which hits must look into, and so its misses are recorded."""
    return f"{family} {degree} {CONFIG}".ljust(RESULT_BYTES, ".")


def c_source(degree, family, comm):
    steps = (f"  double t{n} = w[{n}]*{degree}.5 + w[0];\n  A[{n}] += t{n};\n" for n in range(170))
    return f"void {family}(double *restrict A, const double *restrict w)\n{{\n{''.join(steps)}}}\n"


def of_object(source, name, comm):
    return text(0, name)


def in_pyop2(function, **options):
    from pyop2.caching import disk_only_cache, memory_cache

    return memory_cache(**options)(disk_only_cache(bcast=True, **options)(function))


@contextlib.contextmanager
def strict_pyop2():
    from pyop2.configuration import configuration

    configuration["spmd_strict"] = True
    yield
    configuration["spmd_strict"] = False


def strict_spmdcache():
    return spmdcache.configure(strict=True)


def hits(function, *arguments, mode=contextlib.nullcontext):
    """Batches take equal CPU time: a short one would slip between the scheduler's interruptions."""

    def prepare():
        function(*arguments)
        start = time.thread_time()
        for _ in range(TRIAL_HITS):
            function(*arguments)
        trial = COMM.allreduce(time.thread_time() - start, MPI.MAX)
        return [arguments] * max(TRIAL_HITS, int(TRIAL_HITS * HIT_SECONDS / trial))

    return Batch(function, prepare, mode)


def disk_hits(function, forget):
    calls = [(degree, "stored", COMM) for degree in range(DISK_CALLS)]
    for arguments in calls:
        function(*arguments)

    def prepare():
        forget()
        return calls

    return Batch(function, prepare)


def misses(function, count=DISK_CALLS):
    return Batch(function, lambda: [(next(_unused), "fresh", COMM) for _ in range(count)])


def bare_reads():
    paths = [os.path.abspath(f"bare-{degree}") for degree in range(DISK_CALLS)]
    if COMM.rank == 0:
        for path in paths:
            Path(path).write_text(text(0, "stored"))

    def read_and_broadcast(path):
        content = None
        if COMM.rank == 0:
            with open(path, "rb") as file:
                content = file.read()
        return COMM.bcast(content)

    return Batch(read_and_broadcast, lambda: [(path,) for path in paths])


def host_cases():
    """The host's lookups are Firedrake's own `compile_form`, and PyOP2's by a kernel's key."""
    import firedrake as fd
    from firedrake.tsfc_interface import compile_form

    space = fd.FunctionSpace(fd.UnitSquareMesh(2, 2), "CG", 2)
    u, v, f = fd.TrialFunction(space), fd.TestFunction(space), fd.Function(space)
    form = (f * fd.inner(fd.grad(u), fd.grad(v)) + fd.Constant(2) * u * v) * fd.dx
    kernel = compile_form(form, "form")[0].kinfo.kernel
    ours = spmdcache.cached(of_object)
    theirs = in_pyop2(of_object, hashkey=lambda kernel, name, _: (kernel.cache_key, name))
    return {
        "warm hit, UFL form": {
            "spmdcache": hits(ours, form, "form", COMM),
            "host": hits(compile_form, form, "form"),
        },
        "warm hit, loopy kernel": {
            "spmdcache": hits(ours, kernel.code, "kernel", COMM),
            "host": hits(theirs, kernel, "kernel", COMM),
        },
    }


def cases():
    hosts = host_cases()
    from pyop2.caching import clear_memory_cache

    ours, theirs = spmdcache.cached(text), in_pyop2(text)
    recorded, plain = spmdcache.cached(configured), in_pyop2(configured)
    return {
        "warm hit": {
            "spmdcache": hits(ours, 2, "CG", COMM),
            "PyOP2": hits(theirs, 2, "CG", COMM),
            "cachetools": hits(cachetools.cached({})(text), 2, "CG"),
        },
        "warm hit, ten-entry config": {
            "spmdcache": hits(recorded, 2, "CG", COMM),
            "PyOP2": hits(plain, 2, "CG", COMM),
        },
        **hosts,
        "strict hit": {
            "spmdcache": hits(ours, 3, "CG", COMM, mode=strict_spmdcache),
            "PyOP2": hits(theirs, 3, "CG", COMM, mode=strict_pyop2),
        },
        "disk hit": {
            "spmdcache": disk_hits(ours, ours.cache_clear),
            "PyOP2": disk_hits(theirs, lambda: clear_memory_cache(COMM)),
            "read + bcast": bare_reads(),
        },
        "miss": {"spmdcache": misses(ours), "PyOP2": misses(theirs)},
        "disk hit, with a record": {
            "spmdcache": disk_hits(recorded, recorded.cache_clear),
            "PyOP2": disk_hits(plain, lambda: clear_memory_cache(COMM)),
        },
        "miss, with a record": {"spmdcache": misses(recorded), "PyOP2": misses(plain)},
        "miss, C made canonical": {
            "spmdcache": misses(spmdcache.cached(c_source), C_MISSES),
            "PyOP2": misses(in_pyop2(c_source), C_MISSES),
        },
    }


def time_calls(rounds):
    """Seconds a call, by case, contender and round. Contenders take turns, in changing order."""
    batches = cases()
    seconds = {case: {name: [] for name in each} for case, each in batches.items()}
    for turn in range(1 + rounds):
        for case, contenders in batches.items():
            for name in sorted(contenders, reverse=turn % 2):
                taken = contenders[name].seconds_a_call()
                if turn:  # the first round pays for imports
                    seconds[case][name].append(taken)
    return seconds


@spmdcache.cached
def large(size):
    return bytes(range(256)) * (size // 256)


def large_result(size):
    start = time.perf_counter()
    value = large(size)
    seconds = time.perf_counter() - start
    expected, block = 0, bytes(range(256)) * 4096
    for at in range(0, size, len(block)):
        expected = zlib.crc32(block[: size - at], expected)
    return {
        "intact": len(value) == size and zlib.crc32(value) == expected,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "seconds": seconds,
        "disk_hits": large.cache_info().disk_hits,
    }
