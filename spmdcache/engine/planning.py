"""Let a host plan its work when one of its steps is about to generate, and never in a warm run."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any

from spmdcache.engine import observers, pipeline
from spmdcache.engine.call import Call
from spmdcache.engine.context import Context
from spmdcache.engine.prefetch import Unplanned

_is_planning = contextvars.ContextVar("is_planning", default=False)


def resolve(call: Call, context: Context) -> Any:
    """As `pipeline.resolve`, but if the result must be produced, within its `around_miss`."""
    settings, around = context.settings, call.producer.options.around_miss
    # A plan makes calls of its own, which a record would show in a cold run and not in a warm one.
    is_off = settings.strict or settings.frozen or observers.sees_hits(settings)
    if around is None or is_off or _is_planning.get() or context.ranks.cut_off:
        return pipeline.resolve(call, context)
    call.is_planned = False
    with contextlib.suppress(Unplanned):
        return pipeline.resolve(call, context)
    token = _is_planning.set(True)
    try:
        with around(*call.args, **call.kwargs):
            call = Call.of(call.producer, call.args, call.kwargs)
            call.is_planned = True
            return pipeline.resolve(call, context)
    finally:
        _is_planning.reset(token)
