"""The values of arguments' cached properties, and the strides of their arrays.

Only the ranks that used a property have its value, so no key holds it. Yet the program may have
assigned it, or filled it from a file. So a record has one word for each object, in the order in
which the key met them:

    -        it had no value afterwards, so it was not read
    ~DIGEST  a generation worked it out, as one would again for an object that lacks it
    =DIGEST  the program put it there

Strides are in no key either, since most generators do not care. They count if code asks.
"""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.attributes import cached_properties, is_ndarray, optional
from spmdcache.keys.code import KeyEncoder
from spmdcache.keys.memos import is_table
from spmdcache.keys.namespaces import UNBOUND
from spmdcache.keys.parts import Input, Inputs, hexdigest
from spmdcache.keys.record import leaves
from spmdcache.keys.record.watch import SECONDS_AT_A_HIT

KIND = "property"
_UNKEYABLE = "?"
_STRIDES = Input(KIND, "ndarray.strides")
# The last is pystencils'.
_ASKS_FOR_STRIDES = (
    "strides",
    "flags",
    "isfortran",
    "__array_interface__",
    "create_from_numpy_array",
)


class _Notes(NamedTuple):
    """What is known of one object's properties, by name. It must not keep the object alive."""

    made: dict[str, tuple[str, str]]  # the digests of the object and the value, after a generation
    costly: dict[str, tuple[Callable[[], object], str]]  # values too large to digest at each hit


_notes: dict[int, _Notes] = {}


class Properties:
    """Those of the objects in a call's arguments, from before its generation."""

    def __init__(self, owners: Sequence[object]) -> None:
        self._owners = owners
        self._before = {
            (id(owner), name): value
            for owner in owners
            for name in cached_properties(type(owner))  # type: ignore[arg-type]
            if (value := _value(owner, name)) is not UNBOUND
        }

    def inputs(self, may_be_read: Callable[[str], bool], problems: dict[str, str]) -> Inputs:
        """What the generation that has just run rests on."""
        found = {}
        if (strides := _strides(self._owners)) and any(map(may_be_read, _ASKS_FOR_STRIDES)):
            found[_STRIDES] = strides
        for cls in dict.fromkeys(map(type, self._owners)):
            for name in cached_properties(cls):
                used = Input(KIND, f"{cls.__qualname__}.{name}")
                owners = _owners_of(used, self._owners)
                words = [self._word(owner, name, may_be_read(name)) for owner in owners]
                if any(word != "-" for word in words):
                    found[used] = " ".join(words)
                if any(word.startswith(f"={_UNKEYABLE}") for word in words):
                    problems[f"{KIND} {used.name}"] = "the program gave it a value that has no key"
        return found

    def _word(self, owner: object, name: str, may_be_read: bool) -> str:
        value = _value(owner, name)
        is_new = value is not self._before.get((id(owner), name), UNBOUND)
        if value is UNBOUND or not (is_new or may_be_read) or is_table(name, value):
            return "-"
        digests = _digest(owner), _state(owner, name, afresh=True)
        made = _notes_on(owner).made
        if is_new:
            made[name] = digests
        if made.get(name) == digests:
            return f"~{digests[1].partition('@')[0]}"
        return f"={digests[1]}"


def present(recorded: Inputs, owners: Sequence[object], *, afresh: bool) -> dict[Input, str]:
    """The states now. They are the recorded ones if those still stand for these objects."""
    states = {}
    for used, state in recorded.items():
        if used == _STRIDES:
            states[used] = _strides(owners)
        elif used.kind == KIND:
            name, words, some = (
                used.name.rpartition(".")[2],
                state.split(),
                _owners_of(used, owners),
            )
            now = [_state(owner, name, afresh=afresh) for owner in some]
            holds = len(now) == len(words) and all(map(_stands_for, words, now))
            states[used] = state if holds else " ".join(f"={each}" for each in now)
    return states


def _strides(owners: Iterable[Any]) -> str:
    strides = [each.strides for each in owners if is_ndarray(each)]
    return hexdigest(ascii(strides).encode()) if strides else ""


def _stands_for(word: str, state: str) -> bool:
    if word[0] == "~":
        return state.partition("@")[0] in ("", word[1:])
    return word in ("-", f"={state}")


def _owners_of(used: Input, objects: Iterable[object]) -> list[object]:
    return [each for each in objects if type(each).__qualname__ == used.name.rpartition(".")[0]]


def _value(owner: object, name: str) -> object:
    return (optional(owner, "__dict__") or {}).get(name, UNBOUND)


def _state(owner: object, name: str, *, afresh: bool) -> str:
    if (value := _value(owner, name)) is UNBOUND:
        return ""
    costly = _notes_on(owner).costly
    if not afresh and name in costly and costly[name][0]() is value:
        return costly[name][1]
    start, state = time.thread_time(), _digest(value)
    if name in costly or time.thread_time() - start > SECONDS_AT_A_HIT:
        with contextlib.suppress(TypeError):
            costly[name] = weakref.ref(value), state
    return state


def _digest(value: object) -> str:
    encoder = KeyEncoder()
    kind = leaves.inert_kind(value, streams_are_read=False)
    try:
        return hexdigest(encoder.digest(kind or value) + encoder.relations())
    except UnkeyableError:
        return f"{_UNKEYABLE}@{id(value)}"


def _notes_on(owner: object) -> _Notes:
    if (notes := _notes.get(id(owner))) is None:
        notes = _Notes({}, {})
        if type(owner).__weakrefoffset__:
            weakref.finalize(owner, _notes.pop, id(owner), None)
            _notes[id(owner)] = notes
    return notes
