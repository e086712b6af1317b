"""Pickles a result so that it comes back as the generator made it.

Plain pickle evaluates a SymPy expression again, and loses what a `__reduce__` or `__getstate__`
leaves out. Here that travels too, but for memos and for handles, which do not pickle. No result
is rebuilt to find out: rebuilding may communicate, so all ranks must do it at one point.

Stored entries name `blank`, `expression` and `restore`, so these must keep their place.
"""

from __future__ import annotations

import collections
import copyreg
import enum
import functools
import io
import pickle
import types
from typing import Any

from spmdcache.keys import symbolic
from spmdcache.keys.attributes import (
    REDUCERS,
    Recipe,
    added_classes,
    assign,
    attributes,
    builtin_base,
    content,
    declared,
    is_library,
    is_plain_python,
    left_out,
    members,
    optional,
    overrides,
    pickles_its_own_way,
    recipe_of,
    slots,
)
from spmdcache.keys.memos import codes, uses
from spmdcache.keys.values import same

_PROTOCOL = 5
_KEPT = 1 << 24  # bytes
_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, enum.Enum)
_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_MUTABLE = (collections.OrderedDict, dict, list, set, collections.deque)
_ITEM_METHODS = (*REDUCERS, "__setitem__", "__iter__", "items", "append", "extend")


def dumps(value: object) -> bytes:
    if type(value) in _PLAIN:
        return pickle.dumps(value, _PROTOCOL)
    # Writing to a file takes one more copy of a long string, so a large result is only looked at.
    sink = _Sink(_KEPT)
    pickler = _Pickler(sink, _PROTOCOL)
    pickler.dump(value)
    if sink.room >= 0:
        return b"".join(sink.chunks)
    mended = pickler.mended
    del pickler
    if not mended:
        return pickle.dumps(value, _PROTOCOL)
    file = io.BytesIO()
    _Pickler(file, _PROTOCOL).dump(value)
    return file.getvalue()


class _Sink:
    """A file that forgets all once it is given more than it has room for."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.chunks: list[Any] = []

    def write(self, data: Any) -> None:
        chunk = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.room -= len(chunk)
        if self.room >= 0:
            self.chunks.append(chunk)
        else:
            self.chunks.clear()


class _Pickler(pickle.Pickler):
    mended = False

    def reducer_override(self, value: Any) -> Any:
        cls: type = type(value)
        mend = _mender(cls)
        if mend is None or (recipe := mend(value)) is None:
            return NotImplemented
        self.mended = True
        return tuple(recipe)


@functools.lru_cache(maxsize=4096)
def _mender(cls: Any) -> Any:
    if any(issubclass(cls, kind) for kind in _BY_NAME):
        return None
    if symbolic.is_expression(cls) and is_plain_python(cls) and not overrides(cls, REDUCERS[:3]):
        return None if symbolic.pickles_exactly(cls) else _unevaluated
    if not added_classes(cls):  # the program may still have given it an attribute
        return _completed if cls.__dictoffset__ and pickles_its_own_way(cls) else None
    getter: Any = getattr(cls.__getstate__, "__module__", None)
    if getter == "dataclasses" and not (cls.__dictoffset__ or overrides(cls, REDUCERS[:2])):
        return None  # a frozen one with slots, which pickles them all
    is_odd = _is_own_way(cls) or hasattr(cls, "__getattr__") or builtin_base(cls)
    return _completed if is_odd else None


def _unevaluated(value: Any) -> Recipe | None:
    cls: Any = type(value)
    state = attributes(value)
    arguments = state.pop("_args", ())
    state.pop("_mhash", None)
    facts = state.pop("_assumptions", None)
    if facts is not None and facts is not cls.default_assumptions:
        facts = dict(facts), facts._generator
    else:
        facts = None
    kept = _picklable(state, arguments)
    if not declared(cls, known=True).isdisjoint(state.keys() - kept.keys()):
        return _constructed(value)
    last = (None, None, cls, kept, None) if kept else None
    return Recipe(expression, (cls, facts, *arguments), last, set_state=restore)


def _constructed(value: Any) -> Recipe | None:
    """For a SymPy object that holds what does not pickle, so its constructor must make that."""
    if value.is_Poly and value.domain.is_FiniteField:
        options = {"modulus": value.domain.mod, "symmetric": value.domain.sym}
        cls: Any = type(value)
        return Recipe(functools.partial(cls, **options), value.args)
    if lost := symbolic.beyond_args(value, same):
        raise pickle.PicklingError(f"a {type(value).__name__} would lose its {', '.join(lost)}")
    return None


def expression(cls: Any, facts: Any, *arguments: object) -> Any:
    """A SymPy expression with exactly these arguments and assumptions."""
    value = object.__new__(cls)
    known = cls.default_assumptions
    if facts is not None:
        known = type(known)()
        known.update(facts[0])
        known._generator = facts[1]
    assign(value, {"_args": arguments, "_mhash": None, "_assumptions": known})
    return value


def _completed(value: Any) -> Recipe | None:
    """Pickle's recipe, with a last step that puts back what it loses. None: it loses nothing."""
    cls: type = type(value)
    base = builtin_base(cls)
    own_way = _is_own_way(cls)
    # Unpickling would ask a __getattr__ for __setstate__.
    invents = hasattr(cls, "__getattr__") and not hasattr(cls, "__setstate__")
    filters = base is not None and overrides(cls, _ITEM_METHODS) and "_fields" not in vars(cls)
    converts = base is not None and base not in _MUTABLE and _has_own_new(cls)
    is_own_dict = base is not None and optional(value, "__dict__") is value
    if not (own_way or invents or filters or converts or is_own_dict):
        return None
    if (
        not own_way
        and (converts or is_own_dict or (invents and slots(cls)))
        and is_plain_python(cls)
    ):
        return _from_memory(value)
    recipe = recipe_of(value, _PROTOCOL)
    if isinstance(recipe, str):
        return None
    if _builds_another(cls, recipe) and _pickles((cls, attributes(value), content(value))):
        return _from_memory(value)
    lost = _lost(value, recipe) if own_way else {}
    items = content(value) if filters or converts else None
    if items is not None and not _pickles(items):
        items = None
    if isinstance(value, BaseException) and added_classes(cls) and _pickles(value.args):
        items = value.args  # its __init__ may reword them
    is_checked = bool(added_classes(cls)) and not _builds(cls, recipe) and _pickles(cls)
    if not (lost or is_checked or items is not None or (invents and recipe.state is not None)):
        return None
    expected = cls if _builds(cls, recipe) or _pickles(cls) else None
    state = (recipe.state, recipe.set_state, expected, lost, items)
    return recipe._replace(state=state, set_state=restore)


def _is_own_way(cls: type) -> bool:
    return pickles_its_own_way(cls) or overrides(cls, ("__setstate__",))


def _lost(value: Any, recipe: Recipe) -> dict[str, Any]:
    """The attributes to put back after the class has set its state."""
    cls: type = type(value)
    if overrides(cls, ("__setstate__",)):  # it may change what it is given, too
        lost = left_out(value, recipe._replace(state=()))
        for use in map(uses, codes(cls.__setstate__)):  # type: ignore[attr-defined]
            # It is meant to fill in a blank, and to draw a new serial number or read the rank.
            own = {name for name in use.assigned if lost.get(name) is None}
            own |= {name for name in use.renewed if type(lost.get(name)) in _PLAIN}
            lost = {name: item for name, item in lost.items() if name not in own}
    else:
        lost = left_out(value, recipe)
    if symbolic.is_expression(cls):
        lost["_args"] = value._args
    if optional(value, "_hardmask") is True and hasattr(cls, "harden_mask"):
        lost["_hardmask"] = True
    return _picklable(lost, members(recipe))


def _builds(cls: type, recipe: Recipe) -> bool:
    makers = (copyreg.__newobj__, copyreg.__newobj_ex__)  # type: ignore[attr-defined]
    return recipe.build is cls or (recipe.build in makers and recipe.arguments[0] is cls)


def _builds_another(cls: type, recipe: Recipe) -> bool:
    """Whether `recipe` names another class by mistake, as an inherited `__reduce__` does."""
    if not isinstance(recipe.build, type) or recipe.build is cls or not is_plain_python(cls):
        return False
    return not is_library(cls) or issubclass(cls, recipe.build)


def _has_own_new(cls: type) -> bool:
    """Whether pickle would pass the content to a `__new__` that may convert it once more."""
    return any(
        "__new__" in vars(base) and "_fields" not in vars(base) for base in added_classes(cls)
    )


def _from_memory(value: Any) -> Recipe:
    cls: type = type(value)
    is_mutable = builtin_base(cls) in _MUTABLE
    is_own_dict = optional(value, "__dict__") is value
    arguments = (cls, None if is_mutable else content(value), is_own_dict)
    items = content(value) if is_mutable else None
    return Recipe(blank, arguments, (None, None, cls, attributes(value), items), set_state=restore)


def blank(cls: Any, fixed: object, is_own_dict: bool) -> Any:
    """An instance that none of its class's code has touched."""
    base: Any = builtin_base(cls) or object
    value = base.__new__(cls) if fixed is None else base.__new__(cls, fixed)
    if is_own_dict:
        object.__setattr__(value, "__dict__", value)
    return value


def restore(value: Any, parts: tuple[Any, ...]) -> None:
    """Set the state as pickle would, and then what that has left out."""
    state, set_state, cls, lost, items = parts
    if state is not None:
        (set_state or getattr(type(value), "__setstate__", _set_state))(value, state)
    if cls is None or (
        type(value) is not cls and is_library(cls) and not issubclass(cls, type(value))
    ):
        return  # a stand-in, which is meant to become something else
    if type(value) is not cls:
        raise _changed(cls, f"into a {type(value).__name__}")
    assign(value, lost)
    if "_args" in lost and symbolic.is_expression(cls):
        assign(value, {"_mhash": None})
    if items is None:
        return
    if isinstance(value, BaseException):
        value.args = items
        return
    base: Any = builtin_base(type(value))  # type: ignore[arg-type]
    if base in _MUTABLE:
        base.clear(value)
        if issubclass(base, dict):
            for key, item in items:
                base.__setitem__(value, key, item)
        else:
            (base.update if base is set else base.extend)(value, items)
    elif not _equal(content(value), items):
        raise _changed(cls, f"in its {base.__name__} value")


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other) or repr(one) == repr(other)  # NaN
    except ValueError:  # arrays inside
        return repr(one) == repr(other)


def _changed(cls: type, how: str) -> Exception:
    return pickle.UnpicklingError(
        f"pickle changes a {cls.__qualname__} {how}: give the class a __reduce__ that rebuilds "
        "it as it is, or return plain data"
    )


def _set_state(value: object, state: Any) -> None:
    for half in state if type(state) is tuple else (state,):
        assign(value, half or {})


def _picklable(state: dict[str, Any], carried: Any) -> dict[str, Any]:
    """`state` without its handles, and without the flags that may say that those are open."""
    sure = set(map(id, carried))
    kept = {name: item for name, item in state.items() if id(item) in sure or _pickles(item)}
    if len(kept) == len(state):
        return kept
    return {name: item for name, item in kept.items() if not _says_open(name, item)}


def _says_open(name: str, item: object) -> bool:
    words = ("open", "load", "ready", "connect", "init", "compiled", "built", "closed")
    return type(item) is bool and any(word in name for word in words)


class _Trial(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        """Expressions answer for themselves, and following each would take quadratic time."""
        return "" if symbolic.is_expression(type(value)) else None


def _pickles(value: object) -> bool:
    if type(value) in _PLAIN:
        return True
    try:
        _Trial(_Sink(0), _PROTOCOL).dump(value)
    except Exception:
        return False
    return True
