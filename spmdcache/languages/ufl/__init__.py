"""Keys for UFL objects, whatever else the process has made before them."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any

from spmdcache.keys import fingerprint
from spmdcache.keys.extensions import WithSubclasses
from spmdcache.languages.ufl.elements import describe_element, exact_name, is_a, is_derived
from spmdcache.languages.ufl.releases import other_meshes

_SLOT = "spmdcache.key"


class _Summary:
    """What is remembered of an object. It must not keep the object alive."""

    __slots__ = ("_content", "_copies", "_metadata", "derived", "digest", "owner", "serials")

    def __init__(
        self, digest: str, serials: tuple[tuple[str, int], ...], metadata: list[dict[str, Any]]
    ) -> None:
        self.digest = digest
        self.serials = serials
        self.owner: Any = None
        self.derived: list[tuple[str, Any]] = []  # the parts that are of the user's classes
        self._metadata = metadata
        self._copies = [dict(options) for options in metadata]
        values = (value for options in metadata for value in options.values())
        plain = all(value is None or isinstance(value, (int, float, str)) for value in values)
        self._content = None if plain else fingerprint(metadata)

    def is_current(self) -> bool:
        """An integral shares its metadata with the caller, who may have changed it since."""
        if self._content is not None:
            return self._content == fingerprint(self._metadata)
        try:
            return self._metadata == self._copies
        except ValueError:  # a number has become an array
            return False


# By address. An entry is removed as its object dies, before the address can be used again.
_remembered: dict[int, _Summary] = {}
_named: dict[str, str] = {}  # the digests of elements, by `exact_name`

# The digests of objects without free indices, for loops that build one form again and again.
_by_outline: dict[object, str] = {}
_MOST_OUTLINES, _MOST_OUTLINED = 128, 2000  # and the objects in one


def key(obj: Any) -> object:
    """A digest of a form, expression, space, mesh, measure or element, else `NotImplemented`."""
    summary = _summary(obj)
    if summary is None:
        return NotImplemented
    objects = [obj] * is_derived(obj) + [part for _, part in summary.derived]
    if not objects:
        return summary.digest
    return WithSubclasses(summary.digest, objects, [place for place, _ in summary.derived])


def counters(obj: Any) -> tuple[tuple[str, int], ...]:
    """UFL's own numbers for the coefficients, constants and meshes, which `key` leaves out."""
    summary = _summary(obj)
    return () if summary is None else summary.serials


def describe(obj: Any) -> object:
    """A few words on a form for messages, else `NotImplemented`."""
    if type(obj).__module__ != "ufl.form" or not hasattr(obj, "integrals"):
        return NotImplemented
    kinds = dict.fromkeys(integral.integral_type() for integral in obj.integrals())
    return f"<Form over {', '.join(kinds)}>"


def notation_of(obj: Any, names: Mapping[int, str]) -> object:
    if "ufl" not in sys.modules:
        return NotImplemented
    from spmdcache.languages.ufl.notation import notation

    return notation(obj, names)


def _summary(obj: Any) -> _Summary | None:
    summary = _remembered.get(id(obj))
    if summary is None and is_a(obj, "ufl.form", "Form"):
        # A form takes no weak reference. Firedrake lets forms share one `_cache`.
        summary = obj._cache.get(_SLOT)
        if summary is not None and not _same_integrals(summary.owner, obj._integrals):
            summary = None
    if summary is None or not summary.is_current():
        summary = _summarize(obj)
        if summary is not None:
            _remember(obj, summary)
    return summary


def _same_integrals(these: Any, those: Any) -> bool:
    """Firedrake wraps the same integrands in new integrals at each assembly."""
    return these is those or (len(these) == len(those) and all(map(_same_integral, these, those)))


def _same_integral(a: Any, b: Any) -> bool:
    return bool(
        a.integrand() is b.integrand()
        and a.ufl_domain() is b.ufl_domain()
        and (a.metadata() is b.metadata() or not (a.metadata() or b.metadata()))
        and (a.integral_type(), a.subdomain_id()) == (b.integral_type(), b.subdomain_id())
        and other_meshes(a) == other_meshes(b)
    )


def _summarize(obj: Any) -> _Summary | None:
    if is_a(obj, "dolfinx.mesh", "Mesh"):
        obj = obj.ufl_domain()
    if name := exact_name(obj):  # each new mesh and space has new elements, of a few kinds
        if name not in _named:
            _named[name] = fingerprint(describe_element(obj))
        return _Summary(_named[name], (), [])
    data = describe_element(obj)
    if data is not NotImplemented:
        return _Summary(fingerprint(data), (), [])
    if "ufl" not in sys.modules:  # Basix and FIAT work without it
        return None
    from spmdcache.languages.ufl.graph import Graph, children_first, outline
    from spmdcache.languages.ufl.structure import is_symbolic

    if not is_symbolic(obj):
        return None
    found = children_first([obj])
    known = outline(found) if len(found) <= _MOST_OUTLINED else None
    if known and (digest := _by_outline.get(known[0])):
        return _Summary(digest, *known[1:])
    graph = Graph([obj], found)
    ((node, indices),) = graph.roots
    if known and not indices:
        if len(_by_outline) >= _MOST_OUTLINES:
            _by_outline.clear()
        _by_outline[known[0]] = node.digest
    order = "".join(f" {sorted(indices).index(count)}" for count in indices)
    summary = _Summary(node.digest + order, graph.serials, graph.metadata)
    summary.derived = [(place, part) for place, part in graph.derived if part is not obj]
    return summary


def _remember(obj: Any, summary: _Summary) -> None:
    if is_a(obj, "ufl.form", "Form"):
        summary.owner = obj._integrals
        obj._cache[_SLOT] = summary
    elif type(obj).__weakrefoffset__ and not is_a(obj, "ufl.equation", "Equation"):
        address, forget = id(obj), _remembered.pop
        summary.owner = weakref.ref(obj, lambda _: forget(address, None))
        _remembered[address] = summary
