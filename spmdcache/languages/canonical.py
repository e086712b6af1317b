"""The canonical form of a result: each value inside it is rewritten by its language."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

from spmdcache.keys import attributes
from spmdcache.languages import languages_with

T = TypeVar("T")

_registered: dict[type, Callable[[Any], Any]] = {}


def register_canonicalizer(cls: type[T], fn: Callable[[T], T]) -> None:
    """Have `fn` return the canonical form of instances of `cls` and of its subclasses."""
    if not isinstance(cls, type) or not callable(fn):
        raise TypeError("register_canonicalizer takes a class and a function of one instance")
    _registered[cls] = fn


def canonicalize(
    obj: T, *, keep: Iterable[str] = (), entry_points: Iterable[str] | None = None
) -> T:
    """The canonical form of C source or a loopy kernel, also inside containers.

    Names in `keep` are not renamed. With `entry_points`, `static` names other than these
    are renamed too. Anything that is not understood is returned as it is.
    """
    entries = None if entry_points is None else _names(entry_points)
    result: T = _Walk(_names(keep), entries).visit(obj)
    return result


def for_caller(obj: T) -> T:
    """What a cached call returns: canonical, but for the languages marked `compare_only`."""
    result: T = _Walk(compare_only=[False]).visit(obj)
    return result


def for_comparison(obj: T, *, as_generated: bool = False) -> T:
    """The form in which a result is compared, from what `for_caller` made of it or `as_generated`.

    Here alone, kernels in C++, CUDA and OpenCL get a canonical form too.
    """
    result: T = _Comparable(compare_only=[True, not as_generated]).visit(obj)
    return result


def may_be_unsound(obj: object) -> bool:
    """Whether the first release, in rewriting the C in this result, may have changed its values."""
    audit = _Audit()
    audit.visit(obj)
    return audit.found


def is_loopy(obj: object) -> bool:
    """Whether `obj` is a loopy kernel or translation unit. Never imports loopy."""
    loopy = sys.modules.get("loopy")
    return loopy is not None and isinstance(obj, (loopy.LoopKernel, loopy.TranslationUnit))


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _like(original: Any, duplicate: Any) -> Any:
    """`duplicate` with the attributes that copying left out, or `original` if it is no copy."""
    if (
        type(duplicate) is not type(original)
        or attributes.optional(original, "__dict__") is original
    ):
        return original
    has = attributes.attributes(duplicate)
    for name, item in attributes.added(original).items():
        # A container may be the duplicate's own index of its items, which must not be shared.
        is_container = type(item) in (list, dict, set)
        if has.get(name) is not item:
            attributes.assign(duplicate, {name: item.copy() if is_container else item})
    return duplicate


class _Walk:
    """Canonicalizes the values whose language's `compare_only` is among those given.

    Only the containers in which something changed are rebuilt.
    """

    MAX_DEPTH = 100

    def __init__(
        self,
        keep: frozenset[str] = frozenset(),
        entry_points: frozenset[str] | None = None,
        *,
        compare_only: Container[bool] = (False, True),
    ) -> None:
        self._options = {"keep": keep, "entry_points": entry_points}
        self._compare_only = compare_only
        self._depth = 0
        self._seen: dict[int, tuple[Any, Any]] = {}

    def visit(self, obj: Any) -> Any:
        if type(obj) in (int, float, bytes) or self._depth > self.MAX_DEPTH:
            return obj
        if id(obj) not in self._seen:
            self._seen[id(obj)] = (obj, obj)  # a cycle leads back to the original
            self._depth += 1
            self._seen[id(obj)] = (obj, self._convert(obj))
            self._depth -= 1
        return self._seen[id(obj)][1]

    def _convert(self, obj: Any) -> Any:
        for base in type(obj).__mro__:
            if base in _registered:
                return _registered[base](obj) if False in self._compare_only else obj
        for language in languages_with("canonical", obj):
            if language.compare_only not in self._compare_only:
                return obj
            if (result := language.call("canonical", obj, **self._options)) is not NotImplemented:
                return result
        return self._container(obj)

    def _container(self, obj: Any) -> Any:
        if type(obj) is tuple or (isinstance(obj, tuple) and hasattr(type(obj), "_make")):
            changed = self._changes(enumerate(obj))
            items = (changed.get(index, item) for index, item in enumerate(obj))
            return _like(obj, tuple.__new__(type(obj), items)) if changed else obj
        assign: Callable[[Any, Any, Any], None]
        if isinstance(obj, (list, dict)):
            changed = self._changes(
                type(obj).items(obj) if isinstance(obj, dict) else enumerate(obj)
            )
            assign = type(obj).__setitem__
        elif dataclasses.is_dataclass(obj) and not isinstance(obj, type):
            names = (field.name for field in dataclasses.fields(obj))
            changed = self._changes((name, attributes.optional(obj, name)) for name in names)
            assign = object.__setattr__  # works on frozen ones, and skips __post_init__
        else:
            return obj
        try:
            result = _like(obj, copy.copy(obj)) if changed else obj
            if result is not obj:  # a container that cannot change may be its own copy
                for place, item in changed.items():
                    assign(result, place, item)
        except Exception:  # it refuses to be copied or assigned to
            return obj
        return result

    def _changes(self, items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        return {place: new for place, old in items if (new := self.visit(old)) is not old}


class _Comparable(_Walk):
    def _convert(self, obj: Any) -> Any:
        result = super()._convert(obj)
        if result is not obj or type(obj) is not str or "{" not in obj:
            return result
        from spmdcache.languages.c import comparable_dialect

        return comparable_dialect(obj)


class _Audit(_Walk):
    found = False

    def _convert(self, obj: Any) -> Any:
        if type(obj) is not str or "{" not in obj:
            return self._container(obj)
        from spmdcache.languages.c import RELEASED, form_of

        self.found = self.found or form_of(obj, RELEASED).was_unsound
        return obj
