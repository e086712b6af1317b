"""Telling when `mpi4py.futures` has set the ranks of the world to different tasks.

It has no way to ask, so this looks at what its threads are running.
"""

from __future__ import annotations

import sys
import threading
import traceback
from typing import Any

from spmdcache.mpi import runtime

_CORE = "mpi4py.futures._core"


def divides_world(*, by_default: bool = True) -> bool:
    """Whether a call on `COMM_WORLD`, named or meant `by_default`, cannot expect the other ranks.

    Spawned workers have a world of their own, which their tasks may name in order to work together.
    """
    core = sys.modules.get(_CORE)
    if core is None or runtime.library().COMM_WORLD.Get_size() == 1:
        return False
    if getattr(core, "SharedPool", None) is not None:  # python -m mpi4py.futures
        return True
    running = {
        frame.f_code.co_name
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
        if frame.f_globals is vars(core)
    }
    if "server_main_comm" in running:
        return by_default or "_comm_executor_helper" in running
    return any(map(_manages_a_communicator, threading.enumerate()))


def _manages_a_communicator(thread: Any) -> bool:
    """Whether `thread` is the root's end of an `MPICommExecutor`, even if it has yet to run."""
    target, arguments = getattr(thread, "_target", None), getattr(thread, "_args", ())
    return getattr(target, "__qualname__", "").startswith("_comm_executor_helper.") and any(
        isinstance(each, runtime.library().Comm) and each and each.Get_size() > 1
        for each in arguments
    )
