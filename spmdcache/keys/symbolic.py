"""SymPy pickles an expression as a call of its class on its `args`. This finds what that loses."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from spmdcache.keys.attributes import added_classes, attributes, declared, is_known, optional, slots
from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.memos import is_memo

CACHES = ("_mhash", "_assumptions")  # the second also holds the facts that were deduced so far
_DERIVED = frozenset({*CACHES, "_args", "_argset", "_args_set", "is_commutative", "nargs"})
_EXACT = ("Symbol", "Dummy", "Integer", "Rational", "Float")


def is_expression(cls: type) -> bool:
    basic = sys.modules.get("sympy.core.basic")
    return basic is not None and issubclass(cls, basic.Basic)


def forget_results_of_added_classes() -> None:
    """SymPy's cache would keep a user's `eval` from running, and so from being recorded."""
    sympy: Any = sys.modules.get("sympy")
    bases = (getattr(sympy, name, None) for name in ("Basic", "Expr", "Function", "Symbol"))
    derived: list[Any] = [cls for base in bases if base for cls in type.__subclasses__(base)]
    if any(map(added_classes, derived)):
        sympy.core.cache.clear_cache()


@cache_by_class
def pickles_exactly(cls: type) -> bool:
    """Whether an expression of this class is a singleton, or is given by its arguments."""
    sympy = sys.modules["sympy"]
    singleton = isinstance(cls, sympy.core.singleton.Singleton)
    return singleton or any(cls is getattr(sympy, name) for name in _EXACT)


def beyond_args(value: Any, same: Callable[[object, object], bool]) -> dict[str, Any]:
    """What SymPy's own class keeps in `value` and would not get from its `args`."""
    cls: type = type(value)
    base = _own_base(cls)
    if pickles_exactly(base):
        return {}
    found = _assumed(value)
    if not (names := _own_attributes(base)):
        return found
    kept = {
        name: item
        for name, item in attributes(value).items()
        if name in names and not is_memo(base, name, item)
    }
    if not kept or {*map(id, kept.values())} <= {*map(id, value.args)}:
        return found
    if (plain := _rebuilt(base, value)) is None:
        return found | kept
    lost = [name for name in kept if name in plain and not same(kept[name], plain[name])]
    again = _rebuilt(base, value) or {} if lost else {}  # a new Dummy differs each time
    return found | {name: kept[name] for name in lost if same(plain[name], again.get(name))}


@cache_by_class
def _own_base(cls: type) -> type:
    return next(base for base in cls.__mro__ if is_known(base) and is_expression(base))


@functools.lru_cache(maxsize=4096)
def _own_attributes(base: type) -> frozenset[str]:
    return (
        declared(base, known=True) if base.__dictoffset__ else frozenset(slots(base))
    ) - _DERIVED


def _rebuilt(base: Any, value: Any) -> dict[str, Any] | None:
    try:
        if hasattr(base, "__getnewargs_ex__"):
            arguments, keywords = base.__getnewargs_ex__(value)
        else:
            arguments, keywords = base.__getnewargs__(value), {}
        return attributes(base.__new__(base, *arguments, **keywords))
    except Exception:
        return None


def _assumed(value: Any) -> dict[str, Any]:
    """The assumptions that were stated for `value`, and not for its class or its label."""
    facts, usual = optional(value, "_assumptions"), type(value).default_assumptions
    if facts is usual:
        return {}
    stated = optional(facts, "_generator")
    if not stated or stated == usual._generator or value.is_Symbol or value.is_Indexed:
        return {}
    if isinstance(value, sys.modules["sympy"].IndexedBase):
        usual = value.label.assumptions0
    new = sorted((fact, truth) for fact, truth in stated.items() if usual.get(fact) != truth)
    return {"_assumptions": new} if new else {}
