"""For a project's tests of its own generators."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from spmdcache.engine.decorator import Cached
from spmdcache.engine.options import Options
from spmdcache.tools.check import Stability
from spmdcache.tools.trials import shipping
from spmdcache.tools.trials.runner import Runner, Trial, checked_seeds

__all__ = ["assert_deterministic"]


def assert_deterministic(
    fn: Callable[..., object], /, *args: object, seeds: int | Iterable[int] = 8, **kwargs: object
) -> None:
    """Fail unless `fn(*args, **kwargs)` gives one result under every hash seed and heap layout.

    The call is made in a fresh one-rank process with empty caches for each seed: 1 to `seeds`,
    or those listed. The keys and code of the cached calls on the way must agree too. A cached
    function is judged after canonicalization; pass its `__wrapped__` to judge the raw output.
    Nothing is communicated, so under `mpiexec` any or all of the ranks may call this.
    """
    __tracebackhide__ = True
    if shipping.unpacking:
        return
    if not callable(fn):
        raise TypeError("assert_deterministic takes a function and its arguments, not its result")
    chosen = checked_seeds(seeds)
    caller = sys._getframe(1)
    site = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    call = shipping.pack(fn, args, kwargs, site, _reduce_cached)
    verdict = Stability(Runner(call).run(map(Trial, chosen)), raw=False)
    if verdict.status == "stable":
        return
    if verdict.status == "no-calls":
        raise AssertionError("nothing was checked: no value was returned, and no cached call made")
    lines = ["not deterministic" if verdict.status == "unstable" else "the call failed"]
    for finding in verdict.unstable:
        lines += [*finding.lines(), f"  reproduce: pass seeds={finding.seeds}"]
    if verdict.unstable:
        lines.append("find the line: make the call, cached, in a script; run spmdcache blame on it")
    raise AssertionError("\n".join(lines + verdict.failure_lines()))


def _reduce_cached(obj: object) -> Any:
    """A cached function pickles by name, which fails for those of a script or of a test's body."""
    if isinstance(obj, MethodType):
        name = getattr(obj, "__name__", "")
        if isinstance(getattr(type(obj.__self__), name, None), Cached):
            return getattr, (obj.__self__, name)
    elif isinstance(obj, Cached) and not _is_importable(obj):
        # Filled in afterwards, since its function may refer back to it.
        state = obj.__wrapped__, obj._function.options
        return object.__new__, (Cached,), state, None, None, _initialize
    return None


def _is_importable(fn: Cached[..., Any]) -> bool:
    try:
        found = operator.attrgetter(fn.__qualname__)(sys.modules[fn.__module__])
    except (AttributeError, KeyError):
        return False
    return found is fn and fn.__module__ != "__main__"


def _initialize(fn: Cached[..., Any], state: tuple[Callable[..., Any], Options]) -> None:
    Cached.__init__(fn, *state)
