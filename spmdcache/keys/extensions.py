"""How higher layers add keys for classes that this package does not know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Extension(NamedTuple):
    """The hooks for one class, as `Language` documents them, and the package that it is from."""

    package: str
    key: Callable[[Any], object] | None
    counters: Callable[[Any], Sequence[tuple[str, int]]] | None
    describe: Callable[[Any], str] | None


providers: list[Callable[[type], list[Extension]]] = []


def extensions_for(cls: type) -> list[Extension]:
    """The extensions that apply to `cls`, in the order in which to try them."""
    return [extension for provider in providers for extension in provider(cls)]


class WithSubclasses(NamedTuple):
    """A language's key, and the objects in the value whose classes the user derived."""

    key: object
    objects: Sequence[object]
    places: Sequence[str]  # where in the value they stand
