"""Work for the cores that a job was given and its ranks leave free."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Generic, TypeVar

from spmdcache.mpi import runtime

T = TypeVar("T")

_MOST_SPARE = 4  # one generator cannot keep more compilers busy
_RANKS_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


@functools.cache
def spare_cores() -> int:
    """How many cores this rank may use beside its own. Local, and too few rather than too many.

    It takes the cores that it may run on to be shared by all ranks of its node, unless Slurm
    says how many each has.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(cores or 1, _quota() or cores or 1)
    ranks = next(filter(None, map(_number, _RANKS_ON_NODE)), None)
    own = _number("SLURM_CPUS_PER_TASK") if _number("SLURM_STEP_NUM_TASKS") else None
    if ranks or not own:
        own = cores // (ranks or (runtime.world()[1] if runtime.is_started() else 1))
    return max(0, min(own - 1, cores - 1, _MOST_SPARE))


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _quota() -> int | None:
    """A container's share of CPU time, in whole cores."""
    for names in _QUOTAS:
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return max(1, quota // period)
    return None


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(spare_cores(), "spmdcache-compiler")


class Job(Generic[T]):
    """`work`, queued for a spare core. It must not use MPI or the cache."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._future: Future[T] = _pool().submit(work)

    def result(self) -> T:
        """If it is still queued, the caller's own core does it."""
        return self._work() if self._future.cancel() else self._future.result()

    def close(self) -> None:
        if not self._future.cancel():
            wait([self._future])


os.register_at_fork(after_in_child=_pool.cache_clear)
