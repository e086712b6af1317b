"""Annotations, which from Python 3.14 on are worked out by a function when they are first read.

That may happen on one rank only, in a generation, or fail for a name that is not defined. So they
are read on all ranks when their owner is met. If that fails, the function stands for them, and is
keyed as any helper is.
"""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from spmdcache.keys.bytecode import scan

ARE_LAZY = sys.version_info >= (3, 14)
# Where a class keeps the function, and its result.
_FUNCTION, _RESULT = "__annotate_func__", "__annotations_cache__"
KEPT_BY_CLASSES = frozenset({_FUNCTION, _RESULT})
VALUES = frozenset({"__annotations__", _RESULT})
_MEANING = ("value", "type_params", "bound", "constraints", "default", "supertype")
# Code that mentions one of these may read them.
READERS = frozenset(
    {"__annotations__", "__annotate__", "get_annotations", "get_type_hints"}
    | {"getfullargspec", "signature"}
)


def signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, also while the annotations name what is not yet defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options = {"follow_wrapped": follow_wrapped}
        try:  # as text, they stay unread
            return inspect.signature(function, annotation_format=Format.STRING, **options)
        except Exception:  # not every expression has a text
            return inspect.signature(function, annotation_format=Format.FORWARDREF, **options)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def attribute_of(function: types.FunctionType) -> str:
    """The one that holds its annotations, or else the function that fails to give them."""
    try:
        _ = function.__annotations__
    except Exception:
        return "__annotate__"
    return "__annotations__"


def settle(owner: object) -> None:
    """Have a class hold its annotations among its members, as it will once anyone reads them."""
    if ARE_LAZY and isinstance(owner, type) and _RESULT not in vars(owner):
        with contextlib.suppress(Exception):
            vars(type)["__annotations__"].__get__(owner)


def is_redundant(owner: object, name: str) -> bool:
    """Whether another member stands for this one.

    A module goes by the function: reading a script's annotations would lose those further down.
    """
    if isinstance(owner, types.ModuleType):
        return name == "__annotations__" and "__annotate__" in vars(owner)
    return name == _FUNCTION and _RESULT in vars(owner)


def as_written(owner: Any) -> tuple[str, ...]:
    """Digests of their text, which code may ask for: `real` is not `double`, if both are float."""
    if not ARE_LAZY:
        return ()
    found = [vars(owner).get(_FUNCTION) if isinstance(owner, type) else owner.__annotate__]
    for cell in getattr(found[0], "__closure__", None) or ():  # a named tuple wraps its own
        with contextlib.suppress(ValueError):
            found.append(cell.cell_contents)
    codes = (each.__code__ for each in found if type(each) is types.FunctionType)
    return tuple(scan(code).digest for code in codes if code.co_name == "__annotate__")


def beyond_members(cls: type) -> tuple[object, ...]:
    """Their text, the types that a dataclass took from them when it was made, and fields' docs."""
    fields = vars(cls).get("__dataclass_fields__", {}) if ARE_LAZY else {}
    docs = [(name, each.doc) for name, each in fields.items() if each.doc is not None]
    return (*as_written(cls), *(each.type for each in fields.values()), *docs)


def meaning(value: object) -> dict[str, Any]:
    """What a type alias, a type variable or a `NewType` stands for. Each pickles as its name."""
    found: dict[str, Any] = {}
    is_typing = type(value).__module__ in ("typing", "typing_extensions")
    for name in _MEANING if is_typing else ():
        try:
            found[name] = getattr(value, f"__{name}__", None)
        except Exception:  # it names what is not defined
            found[name] = getattr(value, f"evaluate_{name}", None)
    return {f"its {name}": each for name, each in found.items() if each is not None}


def as_far_as_defined(owner: Any) -> dict[str, Any]:
    """Those of a class or a function, with a `ForwardRef` for each name that is not defined."""
    options: dict[str, Any] = {"format": 3} if ARE_LAZY else {}  # `Format.FORWARDREF`
    return inspect.get_annotations(owner, **options)


def texts(owner: Any) -> Iterator[str]:
    """The annotations that are texts, and the texts inside such as `list["Vector"]`."""
    try:
        found = as_far_as_defined(owner)
    except Exception:  # nor can the generator read them
        return
    for each in found.values():
        yield from [each] if type(each) is str else re.findall("'(.*?)'", ascii(each))
