"""Keeps the garbage collector from walking the program's heap while code is generated.

Compilers build large trees that die by their reference counts, and each makes the collector go
through all older objects again. Young objects are still collected: that is cheap, frees most
cycles, and gives a chance to look at the memory in use.
"""

from __future__ import annotations

import gc
import resource
import sys
from collections.abc import Iterator

from spmdcache.languages.threads import shared_by_threads

_NEVER = 1 << 30
_UNIT = 1 if sys.platform == "darwin" else 1024  # of ru_maxrss

# Bytes by which the process's peak may yet grow while paused. It is not renewed, since garbage
# may outlast one generation.
allowance = 256 << 20


@shared_by_threads
def paused() -> Iterator[None]:
    """A block without collections of older objects, for as long as the allowance lasts."""
    global allowance
    before, start = gc.get_threshold(), _peak()

    def resume() -> None:
        young, *older = gc.get_threshold()  # the generator may have set its own
        gc.set_threshold(young, *(before[1:] if older == ours else older))

    def check(phase: str, info: object) -> None:
        if phase == "stop" and _peak() - start > allowance:
            resume()

    if allowance <= 0:
        yield
        return
    gc.set_threshold(before[0], _NEVER, _NEVER)
    ours = [*gc.get_threshold()[1:]]
    gc.callbacks.append(check)
    yield
    if check in gc.callbacks:
        gc.callbacks.remove(check)
    resume()
    allowance -= _peak() - start


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _UNIT
