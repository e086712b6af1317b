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
from ufl.finiteelement import AbstractFiniteElement
from ufl.functionspace import AbstractFunctionSpace, BaseFunctionSpace
from ufl.measure import Measure, MeasureProduct, MeasureSum
from ufl.utils.counted import Counted

from spmdcache.errors import UnkeyableError
from spmdcache.keys import fingerprint, step_fingerprint
from spmdcache.languages.ufl import key
from spmdcache.languages.ufl.elements import class_name, is_a, is_derived
from spmdcache.languages.ufl.releases import other_measures, other_meshes

Serial = tuple[str, int]
"""A per-process counter's name, and the number that an object drew from it."""


class Structure(NamedTuple):
    """An object's own content as text, the objects in it, and its serial if it has one."""

    label: str
    children: Sequence[Any] = ()
    serial: Serial | None = None


_elements: dict[str, Structure] = {}


def structure_of(obj: Any) -> Structure:
    return _reader(obj.__class__)(obj)


def is_symbolic(obj: Any) -> bool:
    """Whether `structure_of` knows this UFL object."""
    return _reader(obj.__class__) not in (_element, _value, _unknown_form)


@functools.cache
def _reader(cls: type) -> Callable[[Any], Structure]:
    reader = next(reader for kinds, reader in _READERS if issubclass(cls, kinds))
    is_foreign = issubclass(cls, classes.Operator) and not cls.__module__.startswith("ufl.")
    return _foreign_operator if reader is _operator and is_foreign else reader


def _operator(obj: Any) -> Structure:
    return Structure(class_name(obj), obj.ufl_operands)


def _foreign_operator(obj: Any) -> Structure:
    """UFL's own operators follow from their operands. Another may have parameters as well."""
    state: Any = object.__getstate__(obj)
    halves = state if isinstance(state, tuple) else (state,)  # a __dict__, and slots
    attributes = {name: value for half in halves for name, value in (half or {}).items()}
    names = sorted(name for name in attributes if not _is_derived(type(obj), name))
    return Structure(f"{class_name(obj)} {names}", (*obj.ufl_operands, *map(attributes.get, names)))


def _is_derived(cls: type, name: str) -> bool:
    is_memo = isinstance(getattr(cls, name, None), functools.cached_property)
    return is_memo or name == "_hash" or name.startswith("ufl_")


def _base_form_operator(obj: Any) -> Structure:
    # External operators that look alike may hold different data: only their count tells them apart.
    serial = ("operator", obj.count()) if isinstance(obj, ExternalOperator) else None
    label = f"{class_name(obj)} {len(obj.ufl_operands)} {obj.derivatives}"
    return Structure(label, (*obj.ufl_operands, *obj.argument_slots()), serial)


def _coefficient(obj: Any) -> Structure:
    return Structure("coefficient", [obj.ufl_function_space()], ("coefficient", obj.count()))


def _argument(obj: Any) -> Structure:
    return Structure(f"argument {obj.number()} {obj.part()}", [obj.ufl_function_space()])


def _constant(obj: Any) -> Structure:
    return Structure(f"constant {_shape(obj)}", [obj.ufl_domain()], ("constant", obj.count()))


def _terminal(obj: Any) -> Structure:
    if is_a(obj, "firedrake.constant", "Constant"):
        return Structure(
            f"Firedrake constant {_shape(obj)}", (), ("Firedrake constant", obj.count())
        )
    # UFL's contract for any other terminal is that its repr identifies it.
    serial = (class_name(obj), obj.count()) if isinstance(obj, Counted) else None
    return Structure(f"{class_name(obj)} {obj!r}", (), serial)


def _shape(obj: Any) -> list[int]:
    return [int(extent) for extent in obj.ufl_shape]


def _multi_index(obj: Any) -> Structure:
    """Free indices go by the place where each first stands."""
    indices = obj.indices()
    places = [
        f"i{indices.index(index)}" if isinstance(index, classes.Index) else str(index)
        for index in indices
    ]
    return Structure(f"indices {places}")


def _integral(obj: Any) -> Structure:
    others = other_meshes(obj)
    label = f"integral {_region(obj)} {list(others.values())}"
    return Structure(label, (obj.integrand(), obj.ufl_domain(), *others))


def _measure(obj: Any) -> Structure:
    return Structure(f"measure {_region(obj)}", (obj.ufl_domain(), *other_measures(obj)))


def _region(obj: Any) -> str:
    """Subdomain data is left out: it says where a kernel runs, not what it computes."""
    ids = obj.subdomain_id()
    ids = tuple(map(_subdomain, ids)) if isinstance(ids, tuple) else _subdomain(ids)
    metadata = obj.metadata()
    options = fingerprint(sorted(metadata.items())) if metadata else ""
    return f"{obj.integral_type()} {ids!r} {options}"


def _subdomain(name: Any) -> int | str:
    return str(name) if isinstance(name, str) else int(name)


def _mesh(obj: Any) -> Structure:
    return Structure(class_name(obj), [obj.ufl_coordinate_element()], ("mesh", obj.ufl_id()))


def _space(obj: Any) -> Structure:
    component = getattr(obj, "component", None)  # which part of a vector, in Firedrake
    label = f"space {obj._dual} {obj.label()!r} {component if isinstance(component, int) else ''}"
    return Structure(label, (obj.ufl_domain(), obj.ufl_element()))


def _unknown_form(obj: Any) -> Structure:
    raise UnkeyableError(
        f"a {class_name(obj)} inside a UFL object has no known identity: "
        "describe it with key=, or with spmdcache.register_key for the object that holds it"
    )


def _element(obj: Any) -> Structure:
    """`_value`, remembered by the element's own key: each new form would digest that again."""
    if is_derived(obj) or type(digest := key(obj)) is not str:
        return _value(obj)
    return _elements.get(digest) or _elements.setdefault(digest, _value(obj))


def _value(obj: Any) -> Structure:
    return Structure(step_fingerprint(obj) if is_derived(obj) else fingerprint(obj))


# The first that matches: many UFL classes are of several kinds.
_READERS: list[tuple[Any, Callable[[Any], Structure]]] = [
    (classes.Derivative, _operator),
    (BaseFormOperator, _base_form_operator),
    (classes.Operator, _operator),
    ((classes.Coefficient, classes.Cofunction), _coefficient),
    ((classes.Argument, classes.Coargument), _argument),
    (classes.Constant, _constant),
    (classes.MultiIndex, _multi_index),
    (classes.Zero, lambda obj: Structure(f"zero {_shape(obj)}")),
    (classes.ScalarValue, lambda obj: Structure(f"literal {obj.value()!r}")),
    (classes.Label, lambda obj: Structure("label", (), ("label", obj.count()))),
    (classes.Index, lambda obj: Structure("index", (), ("index", obj.count()))),
    (classes.FixedIndex, lambda obj: Structure(f"index {int(obj)}")),
    (classes.GeometricQuantity, lambda obj: Structure(class_name(obj), obj.ufl_domains())),
    (classes.Terminal, _terminal),
    (classes.Form, lambda obj: Structure("form", obj.integrals())),
    (classes.Integral, _integral),
    (classes.FormSum, lambda obj: Structure("form sum", (*obj.components(), *obj.weights()))),
    ((classes.Action, classes.Adjoint, classes.ZeroBaseForm), _operator),
    (
        classes.Matrix,
        lambda obj: Structure("matrix", obj.ufl_function_spaces(), ("matrix", obj.count())),
    ),
    (classes.BaseForm, _unknown_form),
    (Equation, lambda obj: Structure("equation", (obj.lhs, obj.rhs))),
    (Measure, _measure),
    ((MeasureSum, MeasureProduct), lambda obj: Structure(class_name(obj), obj._measures)),
    (MeshSequence, lambda obj: Structure("meshes", obj.meshes)),
    (classes.Mesh, _mesh),
    (BaseFunctionSpace, _space),
    (AbstractFunctionSpace, lambda obj: Structure(class_name(obj), obj.ufl_sub_spaces())),
    (AbstractFiniteElement, _element),
    (object, _value),
]
