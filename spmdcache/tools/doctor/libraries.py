"""Which MPI library each package uses, which launcher started us, and the mixes that fail."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from spmdcache.mpi.launch import Launch
from spmdcache.tools.doctor import Fault, probe
from spmdcache.tools.doctor.children import ask_python


class MpiLibrary(NamedTuple):
    name: str = ""
    file: str = ""
    error: str = ""

    def __str__(self) -> str:
        return "does not load" if self.error else f"{self.name} ({self.file})"


def find_libraries(timeout: float) -> dict[str, MpiLibrary]:
    """By package: mpi4py's always, and those of the other installed ones that use MPI."""
    installed = (
        name for name in probe.MODULES if name == "mpi4py" or importlib.util.find_spec(name)
    )
    answers = {name: ask_python(["-P", probe.__file__, name], timeout) for name in installed}
    return {
        name: MpiLibrary(**answer) for name, answer in answers.items() if answer or name == "mpi4py"
    }


def library_faults(libraries: Mapping[str, MpiLibrary]) -> Iterator[Fault]:
    ours = libraries["mpi4py"]
    for package, library in libraries.items():
        if library.error:
            yield _unloadable(package, library.error)
        elif ours.file and library.file != ours.file:
            yield Fault(
                "two-mpi-libraries",
                f"{package} is linked to {library}, but mpi4py to {ours}; a program that imports "
                "both may crash or hang, depending on their order",
                f"build both with one mpicc: `MPICC=<the mpicc of {package}'s MPI> pip install "
                "--force-reinstall --no-cache-dir --no-binary mpi4py mpi4py`, and uninstall any "
                "mpich or openmpi wheel that shadows that MPI",
            )


def _unloadable(package: str, error: str) -> Fault:
    if "cannot load MPI library" in error:
        return Fault(
            "no-mpi-library",
            f"mpi4py finds no MPI library ({error})",
            "on a cluster, load the site's MPI module; on a laptop, `pip install mpich`; "
            "if MPI4PY_LIBMPI is set, check it",
        )
    rebuild = f"`pip install --force-reinstall --no-cache-dir --no-binary {package} {package}`"
    if re.search(r"(?i)libmpi|symbol.*mpi|another Python", error):
        return Fault(
            "wrong-abi",
            f"{package} was built for another MPI or Python than is here ({error})",
            f"load the MPI that it was built with, or rebuild it for this one: {rebuild}"
            + ("; unset MPI4PY_MPIABI" if "MPI4PY_MPIABI" in os.environ else ""),
        )
    return Fault(
        "broken-package",
        f"{package} does not load ({error})",
        f"load the modules that it was built with, or rebuild it: {rebuild}",
    )


def start_fault(launch: Launch, library: MpiLibrary, error: str) -> Fault:
    """Why the launcher's processes did not become one job. Without `error`, each ran alone."""
    open_mpi = "Open MPI" in library.name or "Spectrum" in library.name
    foreign = "mpiexec" in launch.launcher and launch.launcher.startswith("Open MPI") != open_mpi
    if error and not foreign:
        return Fault(
            "mpi-does-not-start",
            f"{library.name} did not start on all ranks ({error})",
            "run the doctor on every rank, with one MPI, and see whether other ranks printed a "
            "fault; under srun, choose a plugin from `srun --mpi=list`; if the job is only slow "
            "to start, raise --timeout",
        )
    beside = os.path.join(os.path.dirname(os.path.dirname(library.file)), "bin", "mpiexec")
    right = beside if os.access(beside, os.X_OK) else f"the mpiexec that came with {library.name}"
    outcome = f"MPI does not start ({error})" if error else "each believes it is rank 0 of 1"
    return Fault(
        "wrong-launcher",
        f"{launch.launcher} started {launch.size} processes, but mpi4py uses {library.name}, "
        f"which does not understand that launcher: {outcome}",
        f"launch with {right}; under srun, choose a plugin from `srun --mpi=list`",
    )
