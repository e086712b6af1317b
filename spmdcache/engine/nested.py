"""Cached calls inside a generator: no communication, and no change to the shared memory."""

from __future__ import annotations

from typing import Any

from spmdcache.engine.function import Call
from spmdcache.engine.scope import Scope
from spmdcache.engine.task import Task
from spmdcache.errors import SPMDError
from spmdcache.mpi import communicators


def is_local(call: Call, scope: Scope) -> bool:
    """Only a `generate="all"` generator may make a call that needs the other ranks."""
    if call.generator.options.generate == "root":
        return True
    if communicators.usable(call.comm, call).Get_size() == 1:
        return True
    if not scope.collective:
        raise SPMDError(
            f'{call} has generate="all", but was called inside a generator that runs on one '
            'rank. Give the outer function generate="all" too, or pass comm=MPI.COMM_SELF'
        )
    return False


def resolve_locally(call: Call, scope: Scope) -> Any:
    if call.error is not None:
        raise call.error
    task = Task(call, call.generator.policy(scope.settings))
    if call.slot in scope.results:
        return task.done(scope.results[call.slot], None, nested=True)
    parcel = task.load() if scope.disk and not scope.fresh else None
    if parcel is None:
        parcel = task.produce(scope.local())
        if scope.disk and scope.fresh:
            scope.pending.append(task.save_later(parcel))
        elif scope.disk:
            task.save(parcel)
    scope.results[call.slot] = parcel.value
    return task.done(parcel.value, parcel.tag, nested=True)
