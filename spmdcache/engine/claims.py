"""Lets groups that share only a cache folder produce each result once between them.

A group's rank 0 claims what it is about to produce, until that is stored. Another group's waits
for the claim to go, and looks again. Whatever it finds then, it does not wait for that key again.

Nobody waits while holding a claim, with one exception that allows no cycle either: claims on builds
in the background do not keep their holder from waiting for what cannot run in the background.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable

from spmdcache.engine import disk, log, scope
from spmdcache.engine.request import Request
from spmdcache.mpi.pickling import PickledResult
from spmdcache.mpi.signals import interruptible
from spmdcache.store import claims, open_store
from spmdcache.store.folder import Folder

# Ends a wait for a live producer that is waiting for this group, in a way that we cannot see.
_LONGEST_WAIT = 600.0

# After so many runs in a row of so few seconds, a claim would cost about what it could save.
_QUICK_RUNS, _QUICK = 16, 2e-3

# Dealt work that was left to other groups. It may include whatever is to be produced next.
_left: list[claims.Claim] = []


def load(request: Request) -> PickledResult | None:
    """As `disk.load`, but None also means that no other group is known to be producing it."""
    return disk.load(request) or wait_or_take(request)


def wait_or_take(request: Request) -> PickledResult | None:
    """After a miss: the result, if another group makes it. Else the request has the claim."""
    if (claim := _claim_for(request)) is None:
        return None
    waited = wait_for_left()
    if waited and (result := disk.find(request)):
        return result
    if not _take(request, claim) and claim not in waited and disk.may_be_stored(request):
        log.logger.info("%s: another group is producing it", request.title)
        _wait(claim, lambda held: held.is_in_background and not request.can_run_in_background)
        if result := disk.find(request):
            return result
        _take(request, claim)
    return disk.find(request)  # it may have come between the miss and the claim


def take(request: Request, *, or_leave: bool = True) -> bool:
    """After a miss in work that is dealt, without waiting: whether this group is to produce it.

    If so, look once more. If not, it is left to another group, until `wait_for_left`.
    """
    claim = _claim_for(request)
    if claim is None or _take(request, claim) or not (or_leave and disk.may_be_stored(request)):
        return True
    _left.append(claim)
    return False


def wait_for_left() -> list[claims.Claim]:
    """Wait for the work that was left to other groups, and return their claims."""
    waited = []
    while _left and not claims.any_held():
        with contextlib.suppress(IndexError):  # another thread was first
            waited.append(_left.pop())
            _wait(waited[-1])
    return waited


def release(requests: Iterable[Request]) -> None:
    if not claims.any_held():
        return
    for request in requests:
        claims.release(request)
    if scope.current() is None:
        # Calls inside a generator may have been unable to release theirs, as on `RecursionError`.
        for inner in claims.purposes():
            if inner.outer and inner.outer.outermost.thread is None:
                claims.release(inner)


def note_duration(request: Request, seconds: float) -> None:
    producer = request.producer
    producer.quick_runs = producer.quick_runs + 1 if seconds < _QUICK else 0


def _claim_for(request: Request) -> claims.Claim | None:
    policy = request.policy
    if request.producer.quick_runs >= _QUICK_RUNS:
        return None
    if not (request.uses_disk and policy.persist) or request.producer.has_effects:
        return None
    if policy.strict or policy.settings.frozen is True or (request.outer and request.outer.fresh):
        return None
    return open_store(policy.settings).claim_for(disk.key_without_inputs(request))


def _take(request: Request, claim: claims.Claim) -> bool:
    try:
        return claims.take(claim, request)
    except OSError as error:  # saving the result will tell the user
        log.logger.debug("%s cannot be claimed: %s", request.title, error)
        return True


def _wait(claim: claims.Claim, despite: Callable[[Request], bool] = lambda held: False) -> None:
    interruptible(functools.partial(claims.wait, claim, _LONGEST_WAIT, despite))
    Folder(os.path.dirname(claim.folder)).look_afresh()
