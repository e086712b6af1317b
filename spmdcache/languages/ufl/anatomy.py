"""What each kind of UFL object consists of, apart from the counters in it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ufl import classes
from ufl.core.base_form_operator import BaseFormOperator
from ufl.core.external_operator import ExternalOperator
from ufl.domain import MeshSequence
from ufl.equation import Equation
from ufl.functionspace import AbstractFunctionSpace, BaseFunctionSpace
from ufl.measure import Measure, MeasureProduct, MeasureSum
from ufl.utils.counted import Counted

from spmdcache.errors import UnkeyableError
from spmdcache.keys import fingerprint
from spmdcache.languages.ufl.elements import class_name, is_a

Age = tuple[str, int]
"""A per-process counter's name, and the number that an object drew from it."""


class Anatomy(NamedTuple):
    label: str
    children: Sequence[Any] = ()
    age: Age | None = None


def anatomy_of(obj: Any) -> Anatomy:
    return _reader(obj.__class__)(obj)


def is_symbolic(obj: Any) -> bool:
    """Whether `anatomy_of` knows this UFL object."""
    return _reader(obj.__class__) not in (_value, _unknown_form)


@functools.cache
def _reader(cls: type) -> Callable[[Any], Anatomy]:
    reader = next(reader for kinds, reader in _READERS if issubclass(cls, kinds))
    is_foreign = issubclass(cls, classes.Operator) and not cls.__module__.startswith("ufl.")
    return _foreign_operator if reader is _operator and is_foreign else reader


def _operator(obj: Any) -> Anatomy:
    return Anatomy(class_name(obj), obj.ufl_operands)


def _foreign_operator(obj: Any) -> Anatomy:
    """UFL's own operators follow from their operands. Another may have parameters as well."""
    state: Any = object.__getstate__(obj)
    halves = state if isinstance(state, tuple) else (state,)  # a __dict__, and slots
    attributes = {name: value for half in halves for name, value in (half or {}).items()}
    names = sorted(name for name in attributes if not _is_derived(type(obj), name))
    return Anatomy(f"{class_name(obj)} {names}", (*obj.ufl_operands, *map(attributes.get, names)))


def _is_derived(cls: type, name: str) -> bool:
    is_memo = isinstance(getattr(cls, name, None), functools.cached_property)
    return is_memo or name == "_hash" or name.startswith("ufl_")


def _base_form_operator(obj: Any) -> Anatomy:
    # External operators that look alike may hold different data: only their age tells them apart.
    age = ("operator", obj.count()) if isinstance(obj, ExternalOperator) else None
    label = f"{class_name(obj)} {len(obj.ufl_operands)} {obj.derivatives}"
    return Anatomy(label, (*obj.ufl_operands, *obj.argument_slots()), age)


def _coefficient(obj: Any) -> Anatomy:
    return Anatomy("coefficient", [obj.ufl_function_space()], ("coefficient", obj.count()))


def _argument(obj: Any) -> Anatomy:
    return Anatomy(f"argument {obj.number()} {obj.part()}", [obj.ufl_function_space()])


def _constant(obj: Any) -> Anatomy:
    return Anatomy(f"constant {_shape(obj)}", [obj.ufl_domain()], ("constant", obj.count()))


def _terminal(obj: Any) -> Anatomy:
    if is_a(obj, "firedrake.constant", "Constant"):
        return Anatomy(f"Firedrake constant {_shape(obj)}", (), ("Firedrake constant", obj.count()))
    # UFL's contract for any other terminal is that its repr identifies it.
    age = (class_name(obj), obj.count()) if isinstance(obj, Counted) else None
    return Anatomy(f"{class_name(obj)} {obj!r}", (), age)


def _shape(obj: Any) -> list[int]:
    return [int(extent) for extent in obj.ufl_shape]


def _multi_index(obj: Any) -> Anatomy:
    """Free indices go by the place where each first stands."""
    indices = obj.indices()
    places = [
        f"i{indices.index(index)}" if isinstance(index, classes.Index) else str(index)
        for index in indices
    ]
    return Anatomy(f"indices {places}")


def _integral(obj: Any) -> Anatomy:
    others = obj.extra_domain_integral_type_map()
    label = f"integral {_region(obj)} {list(others.values())}"
    return Anatomy(label, (obj.integrand(), obj.ufl_domain(), *others))


def _measure(obj: Any) -> Anatomy:
    return Anatomy(f"measure {_region(obj)}", (obj.ufl_domain(), *obj.intersect_measures()))


def _region(obj: Any) -> str:
    """Subdomain data is left out: it says where a kernel runs, not what it computes."""
    ids = obj.subdomain_id()
    ids = tuple(map(_subdomain, ids)) if isinstance(ids, tuple) else _subdomain(ids)
    metadata = obj.metadata()
    options = fingerprint(sorted(metadata.items())) if metadata else ""
    return f"{obj.integral_type()} {ids!r} {options}"


def _subdomain(name: Any) -> int | str:
    return str(name) if isinstance(name, str) else int(name)


def _mesh(obj: Any) -> Anatomy:
    return Anatomy(class_name(obj), [obj.ufl_coordinate_element()], ("mesh", obj.ufl_id()))


def _space(obj: Any) -> Anatomy:
    component = getattr(obj, "component", None)  # which part of a vector, in Firedrake
    label = f"space {obj._dual} {obj.label()!r} {component if isinstance(component, int) else ''}"
    return Anatomy(label, (obj.ufl_domain(), obj.ufl_element()))


def _unknown_form(obj: Any) -> Anatomy:
    raise UnkeyableError(
        f"a {class_name(obj)} inside a UFL object has no known identity: "
        "describe it with key=, or with spmdcache.register_key for the object that holds it"
    )


def _value(obj: Any) -> Anatomy:
    return Anatomy(fingerprint(obj))


# The first that matches: many UFL classes are of several kinds.
_READERS: list[tuple[Any, Callable[[Any], Anatomy]]] = [
    (classes.Derivative, _operator),
    (BaseFormOperator, _base_form_operator),
    (classes.Operator, _operator),
    ((classes.Coefficient, classes.Cofunction), _coefficient),
    ((classes.Argument, classes.Coargument), _argument),
    (classes.Constant, _constant),
    (classes.MultiIndex, _multi_index),
    (classes.Zero, lambda obj: Anatomy(f"zero {_shape(obj)}")),
    (classes.ScalarValue, lambda obj: Anatomy(f"literal {obj.value()!r}")),
    (classes.Label, lambda obj: Anatomy("label", (), ("label", obj.count()))),
    (classes.Index, lambda obj: Anatomy("index", (), ("index", obj.count()))),
    (classes.FixedIndex, lambda obj: Anatomy(f"index {int(obj)}")),
    (classes.GeometricQuantity, lambda obj: Anatomy(class_name(obj), obj.ufl_domains())),
    (classes.Terminal, _terminal),
    (classes.Form, lambda obj: Anatomy("form", obj.integrals())),
    (classes.Integral, _integral),
    (classes.FormSum, lambda obj: Anatomy("form sum", (*obj.components(), *obj.weights()))),
    ((classes.Action, classes.Adjoint, classes.ZeroBaseForm), _operator),
    (
        classes.Matrix,
        lambda obj: Anatomy("matrix", obj.ufl_function_spaces(), ("matrix", obj.count())),
    ),
    (classes.BaseForm, _unknown_form),
    (Equation, lambda obj: Anatomy("equation", (obj.lhs, obj.rhs))),
    (Measure, _measure),
    ((MeasureSum, MeasureProduct), lambda obj: Anatomy(class_name(obj), obj._measures)),
    (MeshSequence, lambda obj: Anatomy("meshes", obj.meshes)),
    (classes.Mesh, _mesh),
    (BaseFunctionSpace, _space),
    (AbstractFunctionSpace, lambda obj: Anatomy(class_name(obj), obj.ufl_sub_spaces())),
    (object, _value),
]
