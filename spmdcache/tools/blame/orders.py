"""Inside a trial: decides, line by line, the order in which sets are iterated.

Whatever iterates a set, in Python or in compiled code, asks its type for an iterator. So
replacing that one method sees every way of doing it, and no file is touched.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple

import spmdcache
from spmdcache.tools.blame import sorting
from spmdcache.tools.trials.builtin_types import replace

_OURS = os.path.dirname(spmdcache.__file__) + os.sep
_HOOKS = os.path.dirname(__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_NATURAL = {cls: cls.__iter__ for cls in (set, frozenset)}
_natural_pop = set.pop


class Line(NamedTuple):
    file: str
    number: int
    function: str


Stack = tuple[Line, ...]  # outermost first


class Orders(NamedTuple):
    """Sets are sorted, except at the `varied` lines or stacks, which see the `other` order."""

    other: Literal["reversed", "natural"] = "reversed"
    varied: frozenset[Line | Stack] = frozenset()
    inverted: bool = False  # reorder every line except those in `varied`
    descending: bool = False  # sorted from the last element to the first
    fixed_order: frozenset[int] = frozenset()  # hashes of the sets that no seed affects
    traced: frozenset[Line] = frozenset()  # lines whose stacks are told apart and reported
    scratch: str = ""  # a folder shared by the trials


class Iteration(NamedTuple):
    """Emitted once for each line, set and, at a traced line, stack."""

    line: Line
    set_hash: int
    stack: Stack | None
    origin: Line | None  # at a traced line: the caller that handed the set down, if one did


def impose(orders: Orders, emit: Callable[[Iteration], None]) -> None:
    """Take over every set's iteration in this process."""
    arrange = _SetOrderer(orders, emit)

    def __iter__(self: Any) -> Iterator[Any]:
        items = arrange(self)
        return _natural(self) if items is None else iter(items)

    # Sorting anew for each `pop` would make draining a set quadratic.
    queues: dict[tuple[int, Line | None], tuple[object, list[Any]]] = {}

    def pop(self: set[Any]) -> Any:
        place = id(self), _caller()[0]
        _, queue = queues.pop(place, (self, []))
        while queue and queue[-1] not in self:
            queue.pop()
        if not (queue := queue or (arrange(self) or [])[::-1]):
            return _natural_pop(self)
        item = queue.pop()
        set.remove(self, item)
        if queue:
            queues[place] = self, queue  # holding the set keeps its address its own
        return item

    natural_fromkeys = vars(dict)["fromkeys"]

    def fromkeys(cls: type, keys: Iterable[Any], value: object = None, /) -> Any:
        # It reads a set's table directly.
        return natural_fromkeys(cls, iter(keys) if type(keys) in _NATURAL else keys, value)

    replace(set, "__iter__", __iter__)
    replace(frozenset, "__iter__", __iter__)
    replace(set, "pop", pop)
    replace(dict, "fromkeys", classmethod(fromkeys))
    if sys.version_info >= (3, 13):
        from spmdcache.tools.blame import list_shortcut

        list_shortcut.bypass(orders.scratch, lambda file: _owner(file) == "program")


class _SetOrderer(threading.local):
    def __init__(self, orders: Orders, emit: Callable[[Iteration], None]) -> None:
        self._orders = orders
        self._emit = emit
        self._emitted: set[Iteration] = set()
        self._busy = False

    def __call__(self, elements: Any) -> list[Any] | None:
        """The elements in the order for the calling line; `None` for their natural one."""
        if self._busy or len(elements) < 2:
            return None
        line, frame = _caller()
        if line is None or all(map(sorting.hash_is_fixed, _natural(elements))):
            return None
        self._busy = True  # sorting looks into sets too
        try:
            return self._arrange(elements, line, frame)
        finally:
            self._busy = False

    def _arrange(self, elements: Any, line: Line, frame: FrameType | None) -> list[Any] | None:
        orders = self._orders
        stack = _stack(frame) if line in orders.traced else None
        origin = _origin(frame, elements) if stack else None
        iteration = Iteration(line, hash(frozenset(elements)), stack, origin)
        if iteration.set_hash in orders.fixed_order:
            return None
        if iteration not in self._emitted:
            self._emitted.add(iteration)
            self._emit(iteration)
        varied = (line in orders.varied or stack in orders.varied) != orders.inverted
        if varied and orders.other == "natural":
            return None
        items = sorting.in_order(list(_natural(elements)))
        return items[::-1] if varied != orders.descending else items


def _natural(elements: Any) -> Iterator[Any]:
    return _NATURAL[set if isinstance(elements, set) else frozenset](elements)


@functools.cache
def _owner(file: str) -> Literal["program", "helper", "nobody"]:
    """Who is blamed for a set iterated in `file`. For a helper, its caller is."""
    if file.startswith(_HOOKS):
        return "helper"
    if file.startswith((_OURS, "<spmdcache>", "<frozen importlib", "<frozen runpy")):
        return "nobody"
    if file.startswith(("<frozen ", _STANDARD)) and f"-packages{os.sep}" not in file:
        return "helper"
    return "program"


def _caller() -> tuple[Line | None, FrameType | None]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (owner := _owner(frame.f_code.co_filename)) == "helper":
        frame = frame.f_back
    return (None, None) if frame is None or owner == "nobody" else (_line(frame), frame)


def _line(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def _origin(frame: FrameType | None, elements: object) -> Line | None:
    """The outermost line that passed the set down as an argument: the fix belongs there."""
    origin = None
    while frame is not None and frame.f_back is not None:
        given = inspect.getargvalues(frame)
        if not any(given.locals.get(name) is elements for name in given.args):
            break
        frame = frame.f_back
        if _owner(frame.f_code.co_filename) == "program":
            origin = _line(frame)
    return origin


def _stack(frame: FrameType | None) -> Stack:
    lines = []
    while frame is not None:
        if _owner(frame.f_code.co_filename) == "program" and frame.f_back is not None:
            lines.append(_line(frame))  # the outermost frame is the trial's own `-c`
        frame = frame.f_back
    return tuple(reversed(lines))
