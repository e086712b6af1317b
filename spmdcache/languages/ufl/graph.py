"""A UFL object as a graph without counters, from which its key and its canonical form follow.

Coefficients, constants, meshes and labels are numbered in order of creation, because form
compilers order kernel arguments that way. Indices have no names at all: a node says which of its
children's free indices are the same one. Commutative operands are in the order of their digests.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, permutations
from typing import Any, NamedTuple

from ufl import Measure, classes

from spmdcache.errors import UnkeyableError
from spmdcache.languages.ufl.elements import is_derived
from spmdcache.languages.ufl.structure import Serial, Structure, structure_of

Numbers = tuple[int, ...]
Found = list[tuple[Any, Structure]]

_BINDERS = (classes.IndexSum, classes.ComponentTensor)
_WITH_METADATA = (classes.Integral, Measure)
# Those of four indices. Beyond it, forms that name their indices differently may get two keys.
_MAX_SYMMETRIES = 24


@dataclass(slots=True, eq=False)
class Node:
    """All the subexpressions that differ only in their indices' names and operands' order.

    The indices that occur free in its children are numbered as slots, by first appearance.
    """

    digest: str
    kind: type
    sample: Any
    """One of the objects that it stands for; `None` for a conjugation that the graph added."""
    free: Numbers
    bound: Numbers = ()
    children: Sequence[tuple[Node, Numbers]] = ()
    """Each child, with the slots of its free indices."""
    ordinal: int | None = None
    extents: Numbers = ()
    """Of a zero's free indices."""
    symmetries: Sequence[Numbers] = ()
    """The permutations of its free indices that leave it as it is, if there are several."""


class Term(NamedTuple):
    """A node, with the counts of its free indices in one place where it is used."""

    node: Node
    indices: Numbers

    def index_orders(self) -> list[Numbers]:
        return [_pick(self.indices, turn) for turn in self.node.symmetries] or [self.indices]


class Graph:
    """The graph of several objects in one numbering; `roots` has a term for each."""

    def __init__(self, objects: Sequence[Any], found: Found | None = None) -> None:
        found = found or children_first(objects)
        serials = {structure.serial for _, structure in found if structure.serial}
        ordinals = _ordinals(serials)
        self.nodes: dict[str, Node] = {}
        self.metadata = [obj.metadata() for obj, _ in found if isinstance(obj, _WITH_METADATA)]
        terms: dict[int, Term] = {}
        for obj, (label, children, serial) in found:
            try:
                operands = [terms[id(child)] for child in children]
            except KeyError:
                raise UnkeyableError(
                    f"a UFL {type(obj).__name__} in it contains itself, as after abs(abs(x))"
                ) from None
            terms[id(obj)] = self._term(obj, label, operands, ordinals[serial] if serial else None)
        derived = [(terms[id(obj)].node.digest, obj) for obj, _ in found if is_derived(obj)]
        self.derived = sorted(derived, key=lambda pair: pair[0])
        roots = [terms[id(obj)] for obj in objects]
        self.roots = [Term(root.node, min(root.index_orders())) for root in roots]
        serials.update(("index", count) for root in self.roots for count in root.indices)
        self.serials = tuple(sorted(serials))

    def _term(self, obj: Any, label: str, operands: list[Term], ordinal: int | None) -> Term:
        kind = type(obj)
        if kind is classes.MultiIndex:
            counts = [index.count() for index in obj.indices() if isinstance(index, classes.Index)]
            return self._leaf(obj, label, tuple(dict.fromkeys(counts)), ())
        if kind is classes.Zero:
            pairs = sorted(zip(obj.ufl_index_dimensions, obj.ufl_free_indices, strict=True))
            return self._leaf(obj, label, tuple(i for _, i in pairs), (n for n, _ in pairs))
        orders = [operands]
        if kind is classes.Sum or kind is classes.Product:
            operands.sort(key=_order)
            if operands[0].node is operands[1].node:
                orders.append(operands[::-1])
        elif kind is classes.Inner and _order(operands[0]) > _order(operands[1]):
            # UFL itself writes inner(a, b) as conj(inner(b, a)) when b's repr sorts first.
            return self._conjugate(self._branch(kind, obj, label, [operands[::-1]], ordinal))
        elif kind is classes.Conj:
            return self._conjugate(operands[0])
        elif kind in (classes.Abs, classes.Real) and operands[0].node.kind is classes.Conj:
            orders = [[self._conjugate(operands[0])]]
        return self._branch(kind, obj, label, orders, ordinal)

    def _conjugate(self, term: Term) -> Term:
        if term.node.kind is classes.Conj:
            return Term(term.node.children[0][0], term.indices)
        return self._branch(classes.Conj, None, "conjugate", [[term]], None)

    def _leaf(self, obj: Any, label: str, indices: Numbers, extents: Iterable[int]) -> Term:
        sizes = tuple(map(int, extents))
        digest = _digest(f"{sizes};{label}")
        if digest not in self.nodes:
            free = tuple(range(len(indices)))
            node = self.nodes[digest] = Node(digest, type(obj), obj, free, extents=sizes)
            if sizes:  # a zero is the same whichever of its indices of one extent is which
                turns = islice(permutations(free), _MAX_SYMMETRIES)
                node.symmetries = [turn for turn in turns if _pick(sizes, turn) == sizes]
        return Term(self.nodes[digest], indices)

    def _branch(
        self, kind: type, obj: Any, label: str, orders: list[list[Term]], ordinal: int | None
    ) -> Term:
        children, namings = _link(orders)
        shape = [f"{node.digest}{slots}" if slots else node.digest for node, slots in children]
        digest = _digest(f"{ordinal} {' '.join(shape)};{label}")
        node = self.nodes.get(digest)
        if node is None:
            bound = children[1][1] if kind in _BINDERS else ()
            free = namings[0] and tuple([n for n in range(len(namings[0])) if n not in bound])
            node = self.nodes[digest] = Node(digest, kind, obj, free, bound, children, ordinal)
            if len(namings) > 1:
                ways = dict.fromkeys(_pick(naming, free) for naming in namings)
                node.symmetries = [tuple(map(_pick(namings[0], free).index, way)) for way in ways]
        return Term(node, node.free and _pick(namings[0], node.free))


def _link(orders: list[list[Term]]) -> tuple[list[tuple[Node, Numbers]], list[Numbers]]:
    """Number the operands' indices as slots; return the least pattern, and each way to get it.

    `orders` are the equivalent orders of the operands. With symmetric operands, such as
    `w[i] * w[j]`, only their use further up can say which index is the first.
    """
    if not any(term.indices for term in orders[0]):
        return list(orders[0]), [()]
    children: list[tuple[Node, Numbers]] = []
    ways: list[tuple[int, Numbers]] = [(order, ()) for order in range(len(orders))]
    for position, (node, indices) in enumerate(orders[0]):
        least: Numbers = ()
        if indices:
            options: dict[Numbers, dict[tuple[int, Numbers], None]] = {}
            for order, named in ways:
                for counts in orders[order][position].index_orders():
                    naming = tuple(dict.fromkeys(named + counts))
                    options.setdefault(tuple(map(naming.index, counts)), {})[order, naming] = None
            least = min(options)
            ways = list(options[least])[:_MAX_SYMMETRIES]
        children.append((node, least))
    return children, [naming for _, naming in ways]


def _pick(values: Numbers, places: Numbers) -> Numbers:
    return tuple([values[place] for place in places])


def _ordinals(serials: set[Serial]) -> dict[Serial, int]:
    """Renumber the objects of each counter from 0, oldest first."""
    by_counter = groupby(sorted(serials), lambda serial: serial[0])
    return {serial: n for _, group in by_counter for n, serial in enumerate(group)}


def _order(term: Term) -> tuple[str, Numbers]:
    return term.node.digest, term.indices


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def outline(found: Found) -> tuple[Hashable, tuple[Serial, ...], list[dict[str, Any]]] | None:
    """All that the digest of a graph follows from, with its serials and its metadata.

    It is far quicker to make than the graph, and the same whenever a loop builds its form anew.
    None for an object with a part of a user's class, or one that contains itself.
    """
    serials = {structure.serial for _, structure in found if structure.serial}
    ordinals, places, rows = _ordinals(serials), dict[int, int](), list[Hashable]()
    counts: list[int] = []  # of the indices, in the order of the rows
    metadata = []
    for obj, (label, children, serial) in found:
        kind = type(obj)
        if kind is classes.MultiIndex:
            counts += [index.count() for index in obj.indices() if isinstance(index, classes.Index)]
        elif kind is classes.Zero:
            counts += obj.ufl_free_indices
            label += str(obj.ufl_index_dimensions)
        elif is_derived(obj):
            return None
        elif isinstance(obj, _WITH_METADATA):
            metadata.append(obj.metadata())
        operands = tuple(map(places.get, map(id, children)))
        if None in operands:
            return None
        places[id(obj)] = len(rows)
        rows.append((label, ordinals.get(serial), operands))  # type: ignore[arg-type]
    order = {count: place for place, count in enumerate(sorted(set(counts)))}
    return (*rows, *map(order.get, counts)), tuple(sorted(serials)), metadata


def children_first(roots: Sequence[Any]) -> Found:
    """Each object once. By address, since `==` on UFL objects walks them or builds equations."""
    found = []
    seen: set[int] = set()
    stack: list[tuple[Any, Structure | None]] = [(root, None) for root in roots]
    while stack:
        obj, structure = stack.pop()
        if structure is not None:
            found.append((obj, structure))
        elif id(obj) not in seen:
            seen.add(id(obj))
            structure = structure_of(obj)
            stack.append((obj, structure))
            stack += [(child, None) for child in structure.children if id(child) not in seen]
    return found
