"""Finding the MPI communicator that a user means, and keeping state on it.

Communicators do not hash and their handles are reused, so state lives in an MPI attribute.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from spmdcache import locks
from spmdcache.errors import SPMDError
from spmdcache.keys.attributes import optional
from spmdcache.keys.collection import cache_by_class
from spmdcache.mpi import runtime

_MOST_HOPS = 8

_destroyed: dict[str, Callable[[Any], bool]] = {}


def register_handles(module: str, is_destroyed: Callable[[Any], bool]) -> None:
    """Say how to tell that an object of a class of `module` no longer has a `.comm` to read."""
    _destroyed[module] = is_destroyed


def attribute_of(source: Any, default: object = None) -> Any:
    """`source.comm`, which must not be read from an object that a host has destroyed."""
    is_destroyed = _destroyed.get(type(source).__module__)
    if is_destroyed is not None and is_destroyed(source):
        return runtime.library().COMM_NULL
    if _invents(type(source)):  # type: ignore[arg-type]
        return _invented(source, "comm", default)
    return getattr(source, "comm", default)


@cache_by_class
def _invents(cls: type) -> bool:
    return hasattr(cls, "__getattr__") or inspect.isfunction(cls.__getattribute__)


def _invented(source: Any, name: str, default: object) -> Any:
    """An attribute of an object whose `__getattr__` may raise anything, or store a new child."""
    if hasattr(type(source), name):
        return getattr(source, name, default)
    places = [source] if isinstance(source, dict) else []
    places += [own for own in [optional(source, "__dict__")] if type(own) is dict]
    places += [own for place in places[-1:] for own in dict.values(place) if type(own) is dict]
    lacking = [place for place in places if not dict.__contains__(place, name)]
    try:
        found = getattr(source, name)
    except Exception:
        return default
    if not isinstance(found, runtime.library().Comm):
        for place in lacking:
            if dict.__contains__(place, name):
                del place[name]
    return found


def _is_communicator(value: Any) -> bool:
    if isinstance(value, runtime.library().Comm) or hasattr(type(value), "tompi4py"):
        return True
    return inspect.isroutine(_invented(value, "tompi4py", None))


def held_by(argument: Any) -> Any:
    """An argument's `.comm`, or None if that does not lead to a communicator."""
    first = found = attribute_of(argument)
    for _ in range(_MOST_HOPS):
        if found is None:
            break
        if _is_communicator(found):
            return first
        found = attribute_of(found)
    return None


def unwrap(source: Any) -> Any:
    """The communicator of `source`, through any `.comm`; None is the world."""
    mpi = runtime.library()
    found = source
    for _ in range(_MOST_HOPS):
        if found is None:
            return mpi.COMM_WORLD
        if _is_communicator(found):
            return found
        found = attribute_of(found, found)
    raise SPMDError(
        f"a {type(source).__name__} is not a communicator: pass an mpi4py communicator, "
        "an object whose tompi4py() returns one, or an object with either as its .comm"
    )


def usable(source: Any, what: object) -> Any:
    """`source` as a live mpi4py intra-communicator."""
    runtime.running()
    comm = peek(source)
    if not comm:
        raise SPMDError(
            f"{what}: the communicator is null or has been freed. Ranks outside a split "
            "(MPI.UNDEFINED) must not make the call"
        )
    if comm.Is_inter():
        raise SPMDError(
            f"{what}: an inter-communicator has no single rank 0. Pass one side's "
            "communicator, or comm.Merge()"
        )
    return comm


def peek(source: Any) -> Any:
    """`source` as an mpi4py communicator, with no call to MPI."""
    comm = unwrap(source)
    return comm.tompi4py() if comm and not isinstance(comm, runtime.library().Comm) else comm


def describe(comm: Any) -> str:
    size = comm.Get_size()
    return f"{comm.Get_name() or 'an unnamed communicator'} ({size} rank{'s' * (size != 1)})"


def are_congruent(one: Any, other: Any) -> bool:
    """Whether two communicators have the same ranks in the same order. It is local."""
    mpi = runtime.library()
    return peek(one).Compare(peek(other)) in (mpi.IDENT, mpi.CONGRUENT)


def in_world(comm: Any, ranks: Sequence[int]) -> list[int]:
    """These ranks of `comm` as ranks of `COMM_WORLD`; as they are, if some are not in it."""
    mpi = runtime.library()
    group, world = comm.Get_group(), mpi.COMM_WORLD.Get_group()
    translated: list[int] = group.Translate_ranks(list(ranks), world)
    group.Free()
    world.Free()
    return list(ranks) if mpi.UNDEFINED in translated else translated


def alone() -> Any:
    return runtime.running().COMM_SELF


class _State(Protocol):
    def close(self, *, finalizing: bool) -> None: ...


S = TypeVar("S", bound=_State)


class Attribute(Generic[S]):
    """One state per communicator, made at first use and closed when it is freed."""

    def __init__(self, make: Callable[[Any], S]) -> None:
        self._make = make
        self._keyval: int | None = None
        self._holders: dict[S, Any] = {}
        self._lock = locks.new()

    def of(self, comm: Any) -> S:
        state: S | None = None if self._keyval is None else comm.Get_attr(self._keyval)
        return state or self._attach(comm)

    def known(self, comm: Any) -> S | None:
        """The state that `comm` already has, found with no call to MPI."""
        return next((state for state, held in list(self._holders.items()) if held == comm), None)

    def states(self) -> list[S]:
        return list(self._holders)

    def discard_all(self) -> None:
        while self._holders:  # closing one state may free other communicators
            next(iter(self._holders.values())).Delete_attr(self._keyval)

    def _attach(self, comm: Any) -> S:
        mpi = runtime.library()
        with self._lock:
            if self._keyval is None:
                self._keyval = mpi.Comm.Create_keyval(delete_fn=self._freed)
                # MPI_Finalize deletes COMM_SELF's attributes first, while MPI still works.
                mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=self._finalizing), True)
            state: S | None = comm.Get_attr(self._keyval)
            if state is None:
                state = self._make(comm)
                comm.Set_attr(self._keyval, state)
                self._holders[state] = mpi.Comm(comm)
            return state

    def _freed(self, comm: Any, keyval: int, state: S) -> None:
        if self._holders.pop(state, None) is not None:
            state.close(finalizing=False)

    def _finalizing(self, comm: Any, keyval: int, value: object) -> None:
        runtime.abort_if_doomed()
        while self._holders:
            self._holders.popitem()[0].close(finalizing=True)
