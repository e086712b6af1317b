"""A process's place in its job, also where MPI has not started."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from spmdcache.errors import SPMDError
from spmdcache.mpi import runtime

# Innermost first: an `mpiexec` inside a Slurm job sees Slurm's variables as well.
_LAUNCHERS = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's or Intel's mpiexec, or srun)", "PMI_RANK", "PMI_SIZE"),
    ("Slurm's srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Launch(NamedTuple):
    """What the launcher says, which holds even where MPI does not start."""

    launcher: str = ""
    rank: int = 0
    size: int = 1


def this_launch() -> Launch:
    for launcher, *variables in _LAUNCHERS:
        rank, size = (os.environ.get(variable, "") for variable in variables)
        # `srun --pty` starts one shell, whatever the number of tasks.
        in_shell = "SLURM_PROCID" in variables and "SLURM_PTY_PORT" in os.environ
        if rank.isdecimal() and size.isdecimal() and not in_shell:
            return Launch(launcher, int(rank), int(size))
    return Launch()


def place() -> tuple[int, int]:
    """The rank and the job's size: MPI's if it is running, else the launcher's."""
    with contextlib.suppress(SPMDError):
        if runtime.is_started():
            return runtime.world()
    return this_launch()[1:]
