"""isl objects with their dimensions and constraints in one order.

isl matches parameters by name, but prints them, and the constraints on them, in the order
in which they arrived. In loopy that is often the order of a Python set.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import cachetools
import islpy as isl

from spmdcache import locks
from spmdcache.errors import UnkeyableError

PARAM, SET = isl.dim_type.param, isl.dim_type.set


def parameter_space(names: Iterable[str]) -> Any:
    return isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=list(names)).params()


def as_parameters(domain: Any) -> Any:
    """`domain` with its inames as parameters, which isl lines up by name."""
    if domain.is_params():
        return domain
    return domain.move_dims(PARAM, domain.dim(PARAM), SET, 0, domain.dim(SET)).params()


def normalized(domain: Any, names: Mapping[str, str], first: Container[str] = ()) -> Any:
    """A domain or the assumptions, renamed and sorted. The inames in `first`, by new name, lead."""
    params = sorted(names.get(name, name) for name in domain.get_var_names(PARAM))
    inames = sorted(names.get(name, name) for name in domain.get_var_names(SET))
    inames.sort(key=lambda name: name not in first)
    result = as_parameters(domain)
    for position, name in enumerate(result.get_var_names(PARAM)):
        result = result.set_dim_name(PARAM, position, names.get(name, name))
    result = result.align_params(parameter_space(params + inames))
    if not domain.is_params():
        result = isl.BasicSet.from_params(result).move_dims(SET, 0, PARAM, len(params), len(inames))
    return _minimal(result)


def domain_text(domain: Any) -> str:
    """The text of a kernel's domain, in which inames too are matched by name."""
    return _domain_text(str(domain), domain)


@cachetools.cached(cachetools.LRUCache(4096), key=lambda text, _: text, lock=locks.new())
def _domain_text(text: str, domain: Any) -> str:
    if not isinstance(domain, isl.BasicSet) or None in domain.get_var_names(SET):
        return isl_text(domain)
    return str(normalized(domain, {}))


def isl_text(obj: Any) -> str:
    """The text of any isl object. Dimensions other than parameters go by position."""
    if isinstance(obj, isl.Context):  # says where objects are kept, not what they are
        return ""
    if "__str__" not in vars(type(obj)):
        raise UnkeyableError(f"an isl {type(obj).__name__} has no content to make a key from")
    if isinstance(obj, isl.Id):  # prints its address
        return str(obj.get_name())
    if isinstance(obj, isl.Constraint):
        return f"{obj.is_equality()} {isl_text(obj.get_aff())}"
    if hasattr(obj, "align_params"):
        space = obj if isinstance(obj, isl.Space) else obj.get_space()
        obj = obj.align_params(parameter_space(sorted(space.get_var_names(PARAM))))
    if isinstance(obj, (isl.BasicSet, isl.BasicMap)):
        return str(_minimal(obj))
    pieces = _pieces(obj)
    if not pieces:
        return str(obj)
    return " ; ".join(sorted(map(isl_text, pieces)))


def _pieces(obj: Any) -> Sequence[Any]:
    """The parts of a union, which come in no particular order."""
    pieces: list[Any] = []
    for cls, method in (
        (isl.Set, "foreach_basic_set"),
        (isl.Map, "foreach_basic_map"),
        (isl.UnionSet, "foreach_set"),
        (isl.UnionMap, "foreach_map"),
    ):
        if isinstance(obj, cls):
            getattr(obj, method)(pieces.append)
    return pieces


def _minimal(basic: Any) -> Any:
    return _sorted(_sorted(basic).detect_equalities().remove_redundancies())


def _sorted(basic: Any) -> Any:
    if basic.dim(isl.dim_type.div):  # existential variables cannot be taken apart
        return basic
    result = type(basic).universe(basic.get_space())
    for constraint in sorted(basic.get_constraints(), key=str):
        result = result.add_constraint(constraint)
    return result
