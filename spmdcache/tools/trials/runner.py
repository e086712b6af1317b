"""Starts trials, several at a time, and collects what they did."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

import spmdcache
from spmdcache.errors import SPMDError
from spmdcache.tools.trials.recorder import Result, Step, Unrecorded, read_events

DEFAULT_TIMEOUT = 600.0

_LARGEST_SEED = 2**32 - 1  # of PYTHONHASHSEED
_SPAWN = Path(__file__).with_name("spawn.py")
# Imports this copy of spmdcache, and nothing from the working folder on the way.
_START = """
import sys
path = sys.path[:]
sys.path[:] = [*filter(None, path), sys.argv[1]]
from spmdcache.tools.trials.main import main
main(sys.argv[2], int(sys.argv[3]), path)
"""
# With these, a trial started under mpiexec would try to join its parent's job.
_LAUNCHER_VARIABLES = (
    "HYDI_", "HYDRA_", "MPI_LOCAL", "OMPI_APP_", "OMPI_COMM_WORLD_", "OMPI_MCA_ess",
    "OMPI_MCA_orte", "OMPI_MCA_pmix", "OMPI_UNIVERSE_", "OMPI_WORLD_", "PALS_", "PMI_", "PMIX_",
    "PRTE_LAUNCHED", "SLURM_STEP",
)  # fmt: skip
_CACHE_VARIABLES = (
    "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "PYOP2_CACHE_DIR", "SPMD_CACHE_DIR", "SPMD_DUMP_DIR",
    "XDG_CACHE_HOME",
)  # fmt: skip
_FONT_CACHES = ("fontconfig", "matplotlib")  # hold no code, and take seconds to rebuild
_TAIL_BYTES = 3000
_SECONDS_TO_END = 5
# Trials run side by side, perhaps with more ranks than cores. For MPICH, and Open MPI 4 and 5.
_SHARING_CORES = {
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class Script(NamedTuple):
    path: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    ranks: int = 1


class Call(NamedTuple):
    """A function and its arguments, packed by `spmdcache.tools.trials.shipping`."""

    packed: bytes


class Trial(NamedTuple):
    seed: int
    orders: Any = None  # a `blame.orders.Orders` to impose on sets


@dataclass
class Run:
    """What one trial did. `failure` is empty if it ended well."""

    seed: int
    failure: str = ""
    output: str = ""
    steps: list[Step] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    other_events: list[Any] = field(default_factory=list)


def checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    """1 to `seeds`, or those listed."""
    chosen = list(dict.fromkeys(range(1, seeds + 1) if isinstance(seeds, int) else seeds))
    if len(chosen) < 2:
        raise ValueError("it takes two or more different seeds to compare anything")
    if not all(isinstance(seed, int) and 0 <= seed <= _LARGEST_SEED for seed in chosen):
        raise ValueError(f"a seed is a whole number from 0 to {_LARGEST_SEED}")
    return chosen


class Runner:
    """Runs trials of one program. `progress` is told how many are done, and of how many."""

    def __init__(
        self,
        program: Script | Call,
        *,
        jobs: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._program = program
        self._jobs = jobs or max(1, _cores() // _ranks_of(program))
        self._timeout = timeout
        self._progress = progress
        self._shared: dict[Hashable, Any] = {}
        self.count = 0

    def run(self, trials: Iterable[Trial]) -> list[Run]:
        waiting = deque(enumerate(trials))
        total = self.count + len(waiting)
        active: dict[int, _Process] = {}
        runs: dict[int, Run] = {}
        try:
            while waiting or active:
                self._progress(self.count, total)
                while waiting and len(active) < self._jobs:
                    index, trial = waiting.popleft()
                    active[index] = _Process(self._program, trial, self._timeout)
                time.sleep(0.01)
                for index, process in list(active.items()):
                    if (failure := process.outcome()) is not None:
                        runs[index] = self._collect(process, failure)
                        active.pop(index).close()
                        self.count += 1
        finally:
            for process in active.values():
                process.close()
        return [runs[index] for index in sorted(runs)]

    def _collect(self, process: _Process, failure: str) -> Run:
        run = Run(process.seed, failure, process.tail() if failure else "")
        files = (process.folder / f"events-{rank}" for rank in range(_ranks_of(self._program)))
        for event in itertools.chain.from_iterable(map(read_events, files)):
            if isinstance(event, Step):
                run.steps.append(self._intern(event))
            elif isinstance(event, Result):
                samples = {"code": self._intern(event.code), "raw": self._intern(event.raw)}
                # Of the ranks that have a result, only the one that made it saw the raw output.
                if event.key not in run.results or samples["raw"] is not samples["code"]:
                    run.results[event.key] = event._replace(**samples)
            elif isinstance(event, Unrecorded):
                run.failure, run.output = "a result could not be recorded", event.reason
            else:
                run.other_events.append(event)
        return run

    def _intern(self, value: Any) -> Any:
        """Intern `value`, so that thousands of runs hold one copy of each kernel."""
        return self._shared.setdefault(getattr(value, "digest", value), value)


class _Process:
    """A running trial, and the folder that holds its caches."""

    def __init__(self, program: Script | Call, trial: Trial, timeout: float) -> None:
        self.seed = trial.seed
        self._timeout = timeout
        self._started = time.monotonic()
        self.folder = Path(tempfile.mkdtemp(prefix="spmdcache-"))
        (self.folder / "request").write_bytes(pickle.dumps((program, trial)))
        root = Path(spmdcache.__file__).parents[1]
        command = [sys.executable, "-I", "-S", _SPAWN, self.seed, "-c", _START, root]
        self._ranks = _ranks_of(program)
        environment = _environment(self.folder, self.seed)
        with (self.folder / "output").open("wb") as output:
            self._popen = subprocess.Popen(
                _launched([*map(str, command), str(self.folder)], self._ranks),
                env=_SHARING_CORES | environment if self._ranks > 1 else environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def outcome(self) -> str | None:
        """`None` while it runs, then what went wrong, if anything."""
        status = self._popen.poll()
        if status is None:
            late = 0 < self._timeout < time.monotonic() - self._started
            return f"still running after {self._timeout:g} s" if late else None
        if status < 0:
            return f"killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exit status {status}" if status else ""

    def tail(self) -> str:
        with (self.folder / "output").open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
        return (text.split("\n", 1)[-1] if start else text).rstrip()

    def close(self) -> None:
        if self._ranks > 1 and self._popen.poll() is None:
            self._popen.terminate()  # the launcher ends its ranks, which have left its group
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(_SECONDS_TO_END)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)  # with whatever it started
        self._popen.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def _ranks_of(program: Script | Call) -> int:
    return program.ranks if isinstance(program, Script) else 1


def _launched(command: list[str], ranks: int) -> list[str]:
    """`command`, on each rank, followed by that rank."""
    if ranks == 1:
        return [*command, "0"]
    each = (word for rank in range(ranks) for word in (":", "-n", "1", *command, str(rank)))
    return [find_mpiexec(), *itertools.islice(each, 1, None)]


def find_mpiexec() -> str:
    """The launcher that was installed with this Python, else the one on `PATH`."""
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if (found := shutil.which("mpiexec", path=folders)) is None:
        raise SPMDError("there is no mpiexec on PATH to start several ranks: load the site's MPI")
    return found


def _environment(folder: Path, seed: int) -> dict[str, str]:
    dropped = ("SPMD_", *_LAUNCHER_VARIABLES)
    variables = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
    for name in _CACHE_VARIABLES:
        (folder / name).mkdir(mode=0o700)
        variables[name] = str(folder / name)
    for name in _FONT_CACHES:
        if (cache := platformdirs.user_cache_path(name)).is_dir():
            (folder / "XDG_CACHE_HOME" / name).symlink_to(cache)
    variables.setdefault("OMP_NUM_THREADS", "1")  # each core has a trial of its own
    return variables | {
        "LOOPY_NO_CACHE": "1",
        "MPLBACKEND": "agg",  # `show()` would wait for someone to close a window
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": str(seed),
        "PYTHONUNBUFFERED": "1",
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
