"""`cached`: the hit path, and the way into the others."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    overload,
)

from spmdcache import locks, settings
from spmdcache.engine import observers, pipeline, planning, scope, waiting
from spmdcache.engine.agreement import StrictHits
from spmdcache.engine.call import Call
from spmdcache.engine.context import (
    Context,
    LocalContext,
    all_contexts,
    announce,
    context_of,
    known_context,
)
from spmdcache.engine.function import CachedFunction, Lookup
from spmdcache.engine.options import Canonical, Options
from spmdcache.engine.request import CacheInfo
from spmdcache.engine.shortcut import shortcut
from spmdcache.errors import SPMDError
from spmdcache.mpi import communicators
from spmdcache.settings import Strictness

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

_OUR_FRAMES = 15  # fewer than a nested call takes, so that endless recursion still ends
_limit_lock = locks.new()


class _WrappedAnnotations(dict[str, Any]):
    """From Python 3.14 on `update_wrapper` does not copy them, since they may not be readable."""

    def __get__(self, instance: Any, owner: object = None) -> Any:
        return self if instance is None else instance.__wrapped__.__annotations__


class Cached(Generic[P, R]):
    """A function whose results are made once and are the same on every rank."""

    # As a slot, `__call__` is each instance's own, with no method call in front of it.
    __slots__ = ("__call__", "__dict__", "__weakref__")

    __wrapped__: Callable[P, R]
    __name__: str
    __qualname__: str
    __annotations__ = _WrappedAnnotations()

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function)
        self._function = producer = CachedFunction(function, options)
        self._identity = producer.identity
        self._bind = producer.signature.bind
        self._find_comm = producer.signature.find_comm
        self.__call__ = shortcut(producer, self._call)  # type: ignore[method-assign]

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def _call(self, /, *args: Any, **kwargs: Any) -> R:
        function = self._function
        values = self._bind(*args, **kwargs)
        comm = self._find_comm(values, args, kwargs)
        lookup: Lookup | Exception
        try:
            lookup = function.look_up(values, args, kwargs)
        except Exception as error:  # the other ranks must hear of it
            lookup = error
        else:
            last, overrides, table, allow = function.route
            if overrides is settings.overrides and (comm is last or _is_within(comm, last)):
                entry = table.get(lookup[0])
                is_sure = entry is not None and (entry.doubt is None or _holds(entry, lookup))
                if is_sure and (allow is None or allow(entry)):
                    next(function.counts.hits)
                    return entry.value  # type: ignore[union-attr,no-any-return]
        return self._resolve(Call(function, args, kwargs, comm, lookup))

    def _resolve(self, call: Call) -> R:
        function, overrides = self._function, settings.overrides
        context = _context(call)
        if context.lasting and not (
            context.outer or call.error or observers.sees_hits(context.settings)
        ):
            comm = None if call.comm is None else communicators.unwrap(call.comm)
            policy = function.policy(context.settings)
            allow = StrictHits(function.name, context, policy).allow if policy.strict else None
            function.route = (comm, overrides, context.memory.table_of(function), allow)
        if not context.outer:
            if function.options.around_miss is not None:
                return planning.resolve(call, context)  # type: ignore[no-any-return]
            return pipeline.resolve(call, context)  # type: ignore[no-any-return]
        _deepen_stack(_OUR_FRAMES)
        try:
            return pipeline.resolve(call, context)  # type: ignore[no-any-return]
        finally:
            _deepen_stack(-_OUR_FRAMES)

    def map(self, *iterables: Iterable[Any]) -> list[R]:
        """`list(map(f, *iterables))`, with the misses generated on all ranks at once."""
        if not iterables:
            raise TypeError("map takes one iterable for each argument")
        calls = [Call.of(self._function, args, {}) for args in zip(*iterables, strict=False)]
        if scope.current():
            return [self._resolve(call) for call in calls]
        runs = itertools.groupby(calls, _context)
        return [value for context, run in runs for value in pipeline.resolve_all([*run], context)]

    def prefetch(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Announce a call, so that a rank that would otherwise wait can make it beforehand.

        It is local. Announce the same calls on all ranks, or none of them is made early.
        """
        comm = self._find_comm(self._bind(*args, **kwargs), args, kwargs)
        announce(comm, self, functools.partial(Call.of, self._function, args, kwargs))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What the key and the record of this call hold and leave out, and whether it would hit.

        It is local, and does not run the function.
        """
        from spmdcache.engine.explanation import explain

        call = Call.of(self._function, args, kwargs)
        return explain(call, known_context(call.comm, call))

    def cache_info(self) -> CacheInfo:
        return self._function.counts.info()

    def cache_clear(self) -> None:
        """Forget the results in memory, and the counts. Call it on all ranks."""
        for context in all_contexts():
            context.forget(lambda producer: producer is self._function)
        waiting.forget(self._function.name)
        self._function.counts.reset()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Cached[Concatenate[S, Q], R], instance: S, owner: type | None = None
    ) -> Cached[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(_Method(self, instance), instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<cached function {self._function.name}>"


class _Method:
    """Stands behind a bound method, so that `map` and the like pass the instance too."""

    __slots__ = ("_cached", "_instance")

    def __init__(self, cached: Cached[..., Any], instance: object) -> None:
        self._cached = cached
        self._instance = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._cached(*args, **kwargs)

    def map(self, *iterables: Iterable[Any]) -> list[Any]:
        return self._cached.map(*([itertools.repeat(self._instance)] * bool(iterables)), *iterables)

    def prefetch(self, /, *args: Any, **kwargs: Any) -> None:
        self._cached.prefetch(self._instance, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self._cached.explain(self._instance, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cached, name)


def _deepen_stack(frames: int) -> None:
    """A generator may recurse through its cache, and is not to pay for all of our frames."""
    with _limit_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)


def _holds(entry: Any, lookup: Lookup) -> bool:
    """Whether an entry's record needs no closer look."""
    return not entry.doubt() and entry.record.is_for(lookup[4])


def _is_within(source: Any, comm: Any) -> bool:
    return comm is not None and communicators.attribute_of(source) is comm


def _context(call: Call) -> Context:
    """Inside a generator, only a `generate="all"` one may make a call that needs other ranks."""
    if (outer := scope.current()) is not None:
        alone = call.producer.options.generate == "root"
        if alone or communicators.usable(call.comm, call).Get_size() == 1:
            return LocalContext(outer)
        if not outer.collective:
            raise SPMDError(
                f'{call} has generate="all", but was called inside a generator that runs on one '
                'rank. Give the outer function generate="all" too, or pass comm=MPI.COMM_SELF'
            )
    return context_of(call.comm, call)


def wrap(function: Callable[P, R], options: Options) -> Cached[P, R]:
    if isinstance(function, (staticmethod, classmethod)):
        raise TypeError(f"put @{type(function).__name__} above @cached, not below it")
    if not callable(function):
        raise TypeError("cached takes a function, and its options by keyword")
    return Cached(function, options)


@overload
def cached(
    fn: Callable[P, R],
    *,
    key: Callable[..., object] | None = None,
    comm: object = None,
    strict: Strictness | None = None,
    canonical: Canonical = True,
    generate: Literal["root", "all"] = "root",
    version: object = None,
    depends: Iterable[object] = (),
    ignore: Iterable[str] = (),
    persist: bool = True,
) -> Cached[P, R]: ...
@overload
def cached(
    fn: None = None,
    *,
    key: Callable[..., object] | None = None,
    comm: object = None,
    strict: Strictness | None = None,
    canonical: Canonical = True,
    generate: Literal["root", "all"] = "root",
    version: object = None,
    depends: Iterable[object] = (),
    ignore: Iterable[str] = (),
    persist: bool = True,
) -> Callable[[Callable[P, R]], Cached[P, R]]: ...
def cached(
    fn: Callable[..., Any] | None = None,
    *,
    key: Callable[..., object] | None = None,
    comm: object = None,
    strict: Strictness | None = None,
    canonical: Canonical = True,
    generate: Literal["root", "all"] = "root",
    version: object = None,
    depends: Iterable[object] = (),
    ignore: Iterable[str] = (),
    persist: bool = True,
) -> Any:
    """Generate `fn`'s result once, in canonical form, and give it to every rank.

    A call is collective on its communicator, though a warm hit does not communicate. Results
    must pickle, and are shared between hits.

    Args:
        key: Called with the arguments; its result is keyed in their place.
        comm: A communicator, or a function of the arguments that returns one. By default the
            argument named `comm`, else the first argument's `.comm`, else `COMM_WORLD`.
        strict: `True`, `False` or `"warn"` for this function; `None` follows the settings.
        canonical: `True` goes by the result's type, `False` leaves it as generated,
            `"compare"` does too but compares in canonical form, and a function of the result
            returns the form to keep.
        generate: `"root"` runs `fn` on rank 0 alone; `"all"` is for one that communicates.
        version: Any value, added to the key.
        depends: Paths (by content), modules and functions, added to the key.
        ignore: Names of arguments or captured variables that cannot change the result.
        persist: `False` keeps results in memory only.
    """
    options = Options(key, comm, strict, canonical, generate, version, depends, ignore, persist)
    options = options.checked()
    return functools.partial(wrap, options=options) if fn is None else wrap(fn, options)
