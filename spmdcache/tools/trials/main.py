"""The main program of a trial's process. `spmdcache.tools.trials.runner` starts it."""

from __future__ import annotations

import os
import pickle
import sys
from pathlib import Path

from spmdcache import settings
from spmdcache.engine import observers
from spmdcache.tools import startup
from spmdcache.tools.script import run_module, run_script
from spmdcache.tools.trials import heap, identity
from spmdcache.tools.trials.recorder import Recorder
from spmdcache.tools.trials.runner import Call

# A script that set these could be served from a warm cache, or go unseen.
_PINNED = ("cache_dir", "cache_layers", "dump_dir", "frozen", "journal")


def main(folder: str, rank: int, search_path: list[str]) -> None:
    program, trial = pickle.loads(Path(folder, "request").read_bytes())
    recorder = Recorder(Path(folder, f"events-{rank}"))
    if rank:  # in a shared cache, timing would decide which communicator generates
        os.environ["SPMD_CACHE_DIR"] += f"-{rank}"
    settings.pinned.update(_PINNED)
    observers.listeners.append(recorder.call)
    startup.install()
    identity.seed_hashes()
    if trial.orders is not None:
        from spmdcache.tools.blame.orders import impose

        impose(trial.orders, recorder.emit)
    sys.meta_path.insert(0, heap.Scatterer(trial.seed))
    sys.path[:] = search_path
    if isinstance(program, Call):
        from spmdcache.tools.trials.shipping import perform

        perform(program, recorder)
    else:
        status = (run_module if program.is_module else run_script)(program.path, program.arguments)
        if status and program.ranks > 1:
            os._exit(status)  # without finalizing MPI, so that the launcher ends the other ranks
        sys.exit(status)
