"""Finite elements and quadrature rules by content: their `repr` rounds and elides arrays."""

from __future__ import annotations

import functools
import sys
from typing import Any

from spmdcache.keys.attributes import is_library

# What a FInAT element, or any other that follows UFL's contract, may hide behind its repr.
_HELD = (
    "_element",
    "_elements",
    "_factor_elements",
    "_quad_scheme",
    "_sub_element",
    "_sub_elements",
    "wrapee",
)
_BASIX = ("family", "cell_type", "lagrange_variant", "dpc_variant", "map_type", "sobolev_space")


def is_a(obj: object, module: str, name: str) -> bool:
    """`isinstance`, for a class whose package may not be imported, or installed."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def is_derived(obj: object) -> bool:
    """Whether `obj` is of a class that the user derived from one of a form language's."""
    return _is_derived(type(obj))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _is_derived(cls: type) -> bool:
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    return not (is_library(cls) or packages.isdisjoint({"ufl", "basix", "finat", "dolfinx"}))


def class_name(obj: object) -> str:
    return f"{type(obj).__module__}.{type(obj).__qualname__}"


def exact_name(obj: Any) -> str | None:
    """The `repr` of an element that it says all about, as of a standard family."""
    match class_name(obj):
        case "finat.ufl.finiteelement.FiniteElement":
            return repr(obj) if obj._quad_scheme is None else None
        case "basix.ufl._BasixElement":
            return None if obj._is_custom else repr(obj)
        case "basix.ufl._BlockedElement":
            return exact_name(obj._sub_element) and repr(obj)
        case "basix.ufl._MixedElement":
            return repr(obj) if all(map(exact_name, obj._sub_elements)) else None
    return None


def describe_element(obj: Any) -> object:
    """Keyable data for an element, cell or quadrature rule, else `NotImplemented`."""
    if is_a(obj, "basix.finite_element", "FiniteElement"):
        return _basix_element(obj)
    if is_a(obj, "basix.ufl", "_ElementBase"):
        # A pullback refers back to its element, which determines all but its kind.
        fields = vars(obj) | {"_repr": None, "_pullback": class_name(obj.pullback)}
        return class_name(obj), sorted(fields.items())
    if is_a(obj, "ufl.finiteelement", "AbstractFiniteElement"):
        held = [_own(obj, name) for name in _HELD]
        if all(each is None for each in held):  # text is quicker: each interpolation makes two
            return f"{class_name(obj)} {[*map(int, obj.reference_value_shape)]} {obj!r}"
        return class_name(obj), repr(obj), obj.reference_value_shape, held
    if is_a(obj, "finat.quadrature", "TensorProductQuadratureRule"):
        return class_name(obj), obj.factors
    if is_a(obj, "finat.quadrature", "QuadratureRule"):
        return class_name(obj), repr(obj), obj.point_set.points, obj.weights
    if is_a(obj, "ufl.cell", "AbstractCell"):
        return class_name(obj), repr(obj)
    if is_a(obj, "ufl.sobolevspace", "SobolevSpace"):  # its repr lists a set, and omits orders
        return class_name(obj), str(obj), sorted(map(str, obj.parents))
    return NotImplemented


def _own(obj: object, name: str) -> object:
    """An attribute that is the object's own: some elements forward the rest to another."""
    try:
        return object.__getattribute__(obj, name)
    except AttributeError:
        return None


def _basix_element(element: Any) -> object:
    data = [getattr(element, name).name for name in _BASIX]
    data += [element.degree, element.discontinuous, str(element.dtype), list(element.dof_ordering)]
    if element.family.name == "custom":
        data += [element.polyset_type.name, list(element.value_shape)]
        data += [element.embedded_subdegree, element.embedded_superdegree]
        data += [element.interpolation_nderivs, element.wcoeffs, element.x, element.M]
    return "basix element", data
