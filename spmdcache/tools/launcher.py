"""What a process can learn of its job without MPI."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from spmdcache.mpi.launch import this_launch

_PROGRAMS = ("mpiexec", "mpirun", "prterun", "orterun", "srun")


def stderr_reaches_terminal() -> bool:
    """A rank's stderr is a pipe to its launcher. On Linux, a local launcher's own counts."""
    if os.isatty(2):
        return True
    with contextlib.suppress(OSError, ValueError):
        process = Path("/proc", str(os.getppid()))
        if this_launch().launcher and os.readlink("/proc/self/fd/2").startswith("pipe:"):
            while not (process / "comm").read_text().startswith(_PROGRAMS):
                parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                process = process.with_name(parent)
            return os.readlink(process / "fd/2").startswith(("/dev/pts/", "/dev/tty"))
    return False


def is_first_to_ask() -> bool:
    """True on one of the ranks of a node that ask, and wherever there is no telling.

    They lock their launcher's folder in `/proc`. The lock lasts until the process ends, which is
    after every rank has reached `MPI_Finalize`.
    """
    import fcntl

    try:
        fcntl.flock(os.open(f"/proc/{os.getppid()}", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
