"""A key is a digest of named parts, so that a miss or a mismatch can say what changed."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import reprlib
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from spmdcache.keys.attributes import optional
from spmdcache.keys.extensions import extensions_for

_NAMED = (type, types.MethodType)


class Part(NamedTuple):
    """One input of a key. `shown` is for people and is not digested."""

    digest: str
    shown: str


class Input(NamedTuple):
    """Something that producing a result turned out to use, such as a header."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


# Inputs and their states. A state is a short text, which is empty if the input is absent.
Inputs = Mapping[Input, str]


def hexdigest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def text_part(text: str) -> Part:
    return Part(hexdigest(text.encode("utf-8", "surrogatepass")), text)


def combine(parts: Mapping[str, Part]) -> str:
    """The key made of `parts`, whatever their order."""
    lines = sorted([f"{part.digest} {len(name)} {name}" for name, part in parts.items()])
    return hexdigest("\n".join(lines).encode("utf-8", "surrogatepass"))


def changed_parts(old: Mapping[str, Part], new: Mapping[str, Part]) -> list[str]:
    """A phrase for each part that differs, such as `argument degree: 1 -> 2`."""
    phrases = []
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        if before is None or after is None:
            phrases.append(f"{name}: {'added' if before is None else 'removed'}")
        elif before.digest != after.digest:
            told = before.shown != after.shown
            phrases.append(f"{name}: {f'{before.shown} -> {after.shown}' if told else 'changed'}")
    return phrases


class _Brief(reprlib.Repr):
    """Never runs an unknown `repr`, which may hold an address or print a whole kernel."""

    _TRUSTED = frozenset({"decimal", "fractions", "pathlib", "pathlib._local"})

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxstring = self.maxother = 60

    def repr_instance(self, x: Any, level: int) -> str:
        cls = type(x)
        if x is None or cls in (bool, float, complex, range) or cls.__module__ in self._TRUSTED:
            return super().repr_instance(x, level)
        for extension in extensions_for(cls):
            if extension.describe and (text := extension.describe(x)) is not NotImplemented:
                return text
        if isinstance(x, enum.Enum):
            return f"{cls.__name__}.{x.name}"
        if cls.__module__ == "numpy" and hasattr(x, "shape"):
            small = getattr(x, "size", 0) <= self.maxlist
            return " ".join(repr(x).split()) if small else f"<{x.dtype} array of shape {x.shape}>"
        if isinstance(
            x.__qualname__ if isinstance(x, _NAMED) else optional(x, "__qualname__"), str
        ):
            return str(x.__qualname__)
        if dataclasses.is_dataclass(x) and level > 0:
            names = [field.name for field in dataclasses.fields(x)]
            if len(names) <= self.maxlist:
                fields = (f"{name}={self.repr1(getattr(x, name), level - 1)}" for name in names)
                return f"{cls.__name__}({', '.join(fields)})"
        return f"<{cls.__name__}>"


_BRIEF = _Brief()


def show(value: object) -> str:
    """A short description of `value` for messages."""
    try:
        if type(value) in (int, str) and len(text := repr(value)) <= _BRIEF.maxlong:
            return text
        return _BRIEF.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
