"""Where a call's arguments, its captures and its result are the very same object.

That matters for objects that are equal only to themselves. `access is READ` and `NAMES[type]` ask
which captured object an argument is. And a result comes through pickle, so the copies in it are
replaced by the caller's own objects.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from spmdcache.errors import UnkeyableError
from spmdcache.keys import attributes
from spmdcache.keys.code import KeyEncoder
from spmdcache.keys.individuals import is_individual
from spmdcache.keys.parts import Input, Inputs, text_part
from spmdcache.keys.record.snapshot import Snapshot
from spmdcache.keys.values import ATOMS, is_definition

WHICH = Input("alias", "which captured object an argument is")
RETURNED = "returned"  # its name is a position in the result, and its state a key of `own_objects`

_MOST_OBJECTS = 100_000  # of a result
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_OWN_COPIES = (*attributes.REDUCERS[:3], "__setstate__", "__deepcopy__")  # they may communicate


def which(found: KeyEncoder, snapshot: Snapshot) -> str:
    """The state of `WHICH`. It is empty if nothing that is captured is of an argument's class."""
    arguments, captured = found.individuals.by_name(), snapshot.individuals
    if not arguments or snapshot.individual_classes.isdisjoint(map(type, arguments.values())):
        return ""
    pairs = [
        (name, captured[id(each)][1]) for name, each in arguments.items() if id(each) in captured
    ]
    return text_part(ascii(sorted(pairs))).digest


def own_objects(found: KeyEncoder, snapshot: Snapshot) -> dict[str, object]:
    captured = {f"captured {name}": each for each, name in snapshot.individuals.values()}
    return captured | {f"argument {name}": o for name, o in found.individuals.by_name().items()}


def returned(result: object, objects: Mapping[str, object]) -> dict[Input, str]:
    """Where `objects` are in a result."""
    names = {id(each): name for name, each in objects.items()}
    met = _individuals(result, lambda _, each: id(each) in names) if names else []
    return {
        Input(RETURNED, f"{at} of {len(met)}"): names[id(each)]
        for at, each in enumerate(met)
        if id(each) in names
    }


def copies(result: object, recorded: Inputs) -> dict[str, object]:
    """The copies of those objects in a result that has come through pickle."""
    places = {used.name: state for used, state in recorded.items() if used.kind == RETURNED}
    if not places:
        return {}
    positions = {int(place.split()[0]) for place in places}
    met = _individuals(result, lambda at, _: at in positions)
    found = {f"{at} of {len(met)}": each for at, each in enumerate(met)}
    return {name: found[place] for place, name in places.items() if place in found}


def replaced(result: Any, old: Mapping[str, object], new: Mapping[str, object]) -> Any:
    """A result like this one, with the objects of `new` in place of those of `old`."""
    memo = {id(each): new[name] for name, each in old.items() if type(new.get(name)) is type(each)}
    if all(id(each) == key for key, each in memo.items()):
        return result
    for each in _objects(result, lambda each: id(each) in memo):
        if not _is_open(each):
            memo.setdefault(id(each), each)
    try:
        return copy.deepcopy(result, memo)
    except Exception:  # such as a tree that is too deep
        return result


def _individuals(result: object, is_end: Callable[[int, object], bool]) -> list[object]:
    met: list[object] = []

    def stops_at(value: object) -> bool:
        if not is_individual(type(value)) or is_definition(value):  # type: ignore[arg-type]
            return False
        met.append(value)
        return is_end(len(met) - 1, value)

    collections.deque(_objects(result, stops_at), maxlen=0)
    return met


def _objects(root: object, stops_at: Callable[[object], bool]) -> Iterator[object]:
    """In an order that a copy has too. So the members of sets come last, and are sorted."""
    waiting, sets = collections.deque([root]), collections.deque[Iterable[object]]()
    seen: set[int] = set()
    while (waiting or sets) and len(seen) < _MOST_OBJECTS:
        if not waiting:
            with contextlib.suppress(UnkeyableError):
                members = (each for each in sets.popleft() if type(each) not in ATOMS)
                waiting += sorted(members, key=KeyEncoder().digest)
            continue
        value: Any = waiting.popleft()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if not stops_at(value) and _is_open(value):
            if isinstance(value, (set, frozenset)):
                sets.append(value)
            elif isinstance(value, dict):
                waiting += itertools.chain.from_iterable(dict.items(value))
            elif isinstance(value, _CONTAINERS):
                waiting += value
            waiting += attributes.attributes(value).values()


def _is_open(value: object) -> bool:
    """Whether its items and attributes are all there is to it, and Python's rules copy them."""
    cls: type = type(value)
    if not attributes.added_classes(cls):
        return issubclass(cls, (*_CONTAINERS, types.SimpleNamespace))
    if is_definition(value) or not attributes.is_plain_python(cls):
        return False
    if "__dataclass_fields__" in vars(cls) and "__slots__" in vars(cls):
        return True  # if it is frozen, it has been given methods that only copy its fields
    known = (base for base in cls.__mro__[:-1] if base not in attributes.added_classes(cls))
    is_plain = all(
        base.__module__ in ("builtins", "collections", "abc", "typing") for base in known
    )
    return is_plain and not attributes.overrides(cls, _OWN_COPIES)
