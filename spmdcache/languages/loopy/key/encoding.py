"""loopy, pymbolic and isl objects as text that no hash seed or pickle round trip changes.

Each object is written as its class and all of its state, so a field that a later loopy adds,
or a user's subclass, is in the key without being listed here. Imports none of the three.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from spmdcache.keys import fingerprint
from spmdcache.keys.attributes import added, is_library
from spmdcache.languages.loopy.key.text import shortened, unordered

_PACKAGES = frozenset({"loopy", "pymbolic", "islpy"})
_KERNEL = "loopy.kernel.LoopKernel"
_UNIT = "loopy.translation_unit.TranslationUnit"
_EXPRESSION = "pymbolic.primitives.ExpressionNode"
_ATOMS = frozenset({str, int, bool, float, complex, bytes, type(None)})  # repr tells them apart
_NUMPY_SCALARS = frozenset({"float64", "float32", "int64", "int32", "complex128"})  # a short cut

_MEMOS = ("_memoize_", "_cached_", "_hash_value", "_pytools_")
_INCIDENTAL = {
    "loopy.options.Options": {"allow_terminal_colors"},  # follows NO_COLOR and colorama
    "loopy.target.c.c_execution.CCompiler": {"tempdir"},  # a new folder for each instance
}


class Encoder:
    """Writes objects as text. A subtree that is shared is written once."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[object, str]] = {}  # holds the object, so its id stays
        self._classes: dict[type, str] = {}

    def text(self, obj: Any) -> str:
        cls: type = type(obj)
        if cls in _ATOMS:
            return repr(obj)
        known = self._written.get(id(obj))
        if known is None:
            known = self._written[id(obj)] = (obj, shortened(_writer(cls)(self, obj)))
        return known[1]

    def record(self, obj: Any, replaced: Mapping[str, str] = types.MappingProxyType({})) -> str:
        """`obj`'s class and state, with the given texts in place of some attributes."""
        texts = (
            f"{name}={replaced[name] if name in replaced else self.text(value)}"
            for name, value in state(obj).items()
        )
        return shortened(f"{self.class_text(type(obj))}({','.join(texts)})")

    def class_text(self, cls: type) -> str:
        """A class from outside, such as a target or a callable, also counts by its code."""
        if cls not in self._classes:
            self._classes[cls] = _path(cls) if _is_own(cls) else _foreign(self, cls)
        return self._classes[cls]


def state(obj: Any) -> dict[str, Any]:
    """The attributes that say what `obj` is, without those that only remember a result."""
    cls: type = type(obj)
    declared, is_record, left_out = _layout(cls)
    values = {name: getattr(obj, name) for name in declared if hasattr(obj, name)}
    for name, value in sorted(getattr(obj, "__dict__", {}).items()):
        if name in left_out or name.startswith(_MEMOS):
            continue
        # A pytools record copies and pickles its `fields` alone.
        if not is_record or name in obj.fields or _is_added(obj, name):
            values[name] = value
    return values


def _is_added(obj: Any, name: str) -> bool:
    return not is_library(type(obj)) and name in added(obj)


def is_encoded(cls: type) -> bool:
    return _writer(cls) is not _foreign


def is_immutable(cls: type) -> bool:
    """Whether loopy itself remembers hashes of such objects, so that we may too."""
    return is_library(cls) and not _ancestry(cls).isdisjoint({_KERNEL, _UNIT, _EXPRESSION})


def _is_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _PACKAGES


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


@functools.lru_cache(maxsize=1024)
def _ancestry(cls: type) -> frozenset[str]:
    return frozenset(map(_path, cls.__mro__))


@functools.lru_cache(maxsize=1024)
def _layout(cls: type) -> tuple[list[str], bool, set[str]]:
    declared = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    left_out = {"_cache_manager"}
    for base in cls.__mro__:
        members = vars(base)
        declared += [name for name, m in members.items() if type(m) is types.MemberDescriptorType]
        left_out |= {name for name, m in members.items() if type(m) is functools.cached_property}
        left_out |= _INCIDENTAL.get(_path(base), set())
    declared = [name for name in declared if not name.startswith(_MEMOS)]
    return declared, "pytools.RecordWithoutPickling" in _ancestry(cls), left_out


@functools.lru_cache(maxsize=1024)
def _writer(cls: type) -> Callable[[Encoder, Any], str]:
    ancestry = _ancestry(cls)
    packages = {path.partition(".")[0] for path in ancestry}
    if cls in (tuple, list) or "loopy.tools.LazilyUnpicklingList" in ancestry:
        return _sequence
    if cls in (set, frozenset):
        return _set
    if cls is dict or not packages.isdisjoint({"constantdict", "immutabledict"}):
        return _mapping if is_library(cls) else _foreign
    if cls.__module__ == "numpy" and cls.__name__ in _NUMPY_SCALARS:
        return _numpy_scalar
    if issubclass(cls, type):
        return Encoder.class_text
    if packages.isdisjoint(_PACKAGES) or issubclass(cls, (tuple, BaseException)):
        return _foreign
    if issubclass(cls, enum.Enum):
        return _member
    if "islpy" in packages:
        return _isl
    if _KERNEL in ancestry or _UNIT in ancestry:
        return _kernels
    is_node = _EXPRESSION in ancestry and dataclasses.is_dataclass(cls)
    return _expression if is_node and _is_own(cls) else Encoder.record


def _sequence(encoder: Encoder, items: Sequence[Any]) -> str:
    return "[" + ",".join(map(encoder.text, items)) + "]"


def _set(encoder: Encoder, items: Set[Any]) -> str:
    return unordered(map(encoder.text, items))


def _mapping(encoder: Encoder, items: Mapping[Any, Any]) -> str:
    # loopy fills its tables from sets, and sorts them before it generates code.
    return "map" + unordered(f"{encoder.text(k)}:{encoder.text(v)}" for k, v in items.items())


def _numpy_scalar(_: Encoder, value: Any) -> str:
    return f"{type(value).__name__}({value.item()!r})"


def _member(encoder: Encoder, member: enum.Enum) -> str:
    return f"{encoder.class_text(type(member))}.{member.name}"


def _expression(encoder: Encoder, node: Any) -> str:
    """What `record` does, at half the cost: most of a kernel is expression nodes."""
    cls: type = type(node)
    text = cls.__name__ + "("
    for name in _layout(cls)[0]:
        text += encoder.text(getattr(node, name)) + ","
    return text + ")"


def _isl(_: Encoder, obj: Any) -> str:
    from spmdcache.languages.loopy.key.sets import isl_text

    return f"isl.{type(obj).__name__}({isl_text(obj)!r})"


def _kernels(encoder: Encoder, obj: Any) -> str:
    from spmdcache.languages.loopy.key.kernels import kernel_text, unit_text

    is_unit = _UNIT in _ancestry(obj.__class__)
    return unit_text(encoder, obj) if is_unit else kernel_text(encoder, obj, {})


def _foreign(_: Encoder, obj: Any) -> str:
    return "@" + fingerprint(obj)
