"""The state of a captured value, as it enters the key on which ranks agree."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from spmdcache.errors import UnkeyableError
from spmdcache.keys.definitions import CodeEncoder, label
from spmdcache.keys.parts import show
from spmdcache.keys.values import ATOMS, is_definition


class CaptureEncoder(CodeEncoder):
    """Digests a captured value. Definitions in it go by name, and are listed for the caller."""

    __slots__ = ("definitions",)

    def __init__(self, *, released: bool = False) -> None:
        super().__init__()
        self.thorough = not released
        self.definitions: dict[str, list[Any]] = {}

    def own_definition(self, value: Any) -> object:
        return label(value), index_among(self.definitions.setdefault(label(value), []), value)


def index_among(namesakes: list[Any], value: object) -> int:
    """The index of `value` among definitions with one label, such as a factory's closures."""
    for place, namesake in enumerate(namesakes):
        if namesake is value:
            return place
    namesakes.append(value)
    return len(namesakes) - 1


class State(NamedTuple):
    value: Any
    digest: bytes | None  # None: unkeyable, and `shown` says why
    shown: str
    found: CaptureEncoder

    @classmethod
    def of(cls, value: object, *, released: bool) -> State:
        encoder = CaptureEncoder(released=released)
        try:
            return cls(value, encoder.digest(value), show(value), encoder)
        except UnkeyableError as error:
            return cls(value, None, str(error), encoder)


def is_settled(value: object) -> bool:
    """Whether a digest of `value` holds for good, and also after the project has moved."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_settled, value))
    if type(value) is str:
        return not value.startswith(os.sep)
    return type(value) in ATOMS or is_definition(value)
