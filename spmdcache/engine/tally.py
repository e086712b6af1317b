"""What this process has loaded and generated as a communicator's rank 0, to tell at exit.

Nothing is gathered from other ranks: at exit they may be anywhere, or dead.
"""

from __future__ import annotations

import atexit
import os
from collections import Counter
from typing import TYPE_CHECKING

from spmdcache.engine import log
from spmdcache.engine.site import call_site
from spmdcache.mpi import runtime
from spmdcache.wording import clip, counted

if TYPE_CHECKING:
    from spmdcache.engine.request import Request

totals: Counter[str] = Counter()  # "loaded", "generated", and of both, "frozen"

_missing: dict[str, dict[str, str]] = {}  # by the script's line, then by key: the call, and why
_where = ""


def count(request: Request, *, generated: bool) -> None:
    if request.uses_disk and request.policy.persist:  # the others are made anew in every run
        totals["generated" if generated else "loaded"] += 1
        totals["frozen"] += bool(request.policy.settings.frozen)


def note_missing(request: Request, reason: str) -> None:
    """Note a result that `SPMD_FROZEN=warn` lets through, and `SPMD_FROZEN=1` would refuse."""
    global _where
    text = f"{clip(request.title, 160)}: {clip(reason, 400)}"
    _missing.setdefault(call_site(), {})[request.key] = text
    if runtime.is_worker() or runtime.is_child():  # it may end without running exit handlers
        _where = f" {runtime.WORKER}"
        _list_missing()
    elif runtime.may_call() and (place := runtime.world())[1] > 1:
        _where = f" on world rank {place[0]}"


@atexit.register
def _list_missing() -> None:
    if not _missing:
        return
    total = counted(sum(map(len, _missing.values())), "result")
    lines = [f"SPMD_FROZEN=warn: the cache lacked {total}{_where}, which SPMD_FROZEN=1 refuses"]
    for site, calls in _missing.items():
        lines += [f"  {clip(site, 400)}", *(f"    {call}" for call in calls.values())]
    _missing.clear()
    log.logger.warning("%s", "\n".join(lines))


def _forget() -> None:
    totals.clear()
    _missing.clear()


os.register_at_fork(after_in_child=_forget)
