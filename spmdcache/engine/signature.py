"""Binding a call's arguments, and finding its communicator among them."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from spmdcache.engine.options import Options
from spmdcache.keys import hints
from spmdcache.mpi.communicators import attribute_of, held_by

Values = tuple[Any, ...]
Finder = Callable[[Values, Values, dict[str, Any]], Any]

_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Signature:
    """`bind` gives every parameter's value; `keyed` picks those that `names` lists."""

    def __init__(self, function: Callable[..., Any], name: str, options: Options) -> None:
        self._name, self._ignore = name, options.ignore
        self.parameters = parameters = _parameters(function)
        # The interpreter binds 30 times as fast as `inspect`, and with its usual errors.
        values = "".join(f"{each.name}, " for each in parameters)
        self.bind = self.define(
            "def front({parameters}): return ({values})", {"values": values}, {}
        )
        comm_at = next((at for at, each in enumerate(parameters) if each.name == "comm"), None)
        self.find_comm = _finder(options.comm, comm_at, parameters)
        left_out = {*options.ignore, *(["comm"] if options.comm is None else [])}
        places = [at for at, each in enumerate(parameters) if each.name not in left_out]
        self.names = [parameters[at].name for at in places]
        self.keyed = _picker(places)
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            pick = self.keyed
            self.keyed = lambda values: pick((*values[:-1], _without(values[-1], left_out)))

    def split(self, args: Values, kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        """A call's arguments by name, and apart from them those that are ignored."""
        given = dict(
            zip((p.name for p in self.parameters), self.bind(*args, **kwargs), strict=True)
        )
        return given, [given.pop(name) for name in self._ignore if name in given]

    def define(
        self, template: str, fields: dict[str, str], namespace: dict[str, Any]
    ) -> Callable[..., Any]:
        """The function `front` of `template`, with these parameters and their defaults.

        Of the user's text only parameter names enter the source; `inspect` has checked that
        they are identifiers.
        """
        bare = inspect.Signature([inspect.Parameter(p.name, p.kind) for p in self.parameters])
        source = template.format(parameters=str(bare)[1:-1], **fields)
        exec(compile(source, "<spmdcache>", "exec"), namespace)
        front: types.FunctionType = namespace.pop("front")
        defaults = [each for each in self.parameters if each.default is not _EMPTY]
        front.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
        front.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
        front.__qualname__ = self._name
        return front


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """A wrapper may take other arguments than what it wraps, unless it only passes them on."""
    try:
        own = list(hints.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        own = [inspect.Parameter(name, kind) for name, kind in zip("ak", _VARIADIC, strict=True)]
    if hasattr(function, "__wrapped__") and all(each.kind in _VARIADIC for each in own):
        return _parameters(function.__wrapped__)
    return own


def _picker(places: list[int]) -> Callable[[Values], Values]:
    start = places[0] if places else 0
    if places == list(range(start, start + len(places))):
        return operator.itemgetter(slice(start, start + len(places)))
    return operator.itemgetter(*places)


def _without(keywords: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in names}


def _finder(comm: Any, comm_at: int | None, parameters: list[inspect.Parameter]) -> Finder:
    """Finds something that stands for a communicator; None is the world."""
    if callable(comm) and attribute_of(comm) is None:
        return lambda values, args, kwargs: comm(*args, **kwargs)
    if comm is not None:
        return lambda values, args, kwargs: comm
    first_is_named = bool(parameters) and parameters[0].kind not in _VARIADIC

    def find(values: Values, args: Values, kwargs: dict[str, Any]) -> Any:
        found = kwargs.get("comm") if comm_at is None else values[comm_at]
        if found is not None:
            return found
        return held_by(values[0] if first_is_named else args and args[0])

    return find
