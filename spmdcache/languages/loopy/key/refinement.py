"""An order on a graph's nodes that follows from its structure, not from how it was built.

This is colour refinement with individualization, as in graph isomorphism programs, without
their search. Callers write out the whole graph in the order found, so an unlucky tie can
keep two equal graphs apart, but can never make two different graphs equal.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass


class Graph:
    """Labelled nodes, numbered from 0, and labelled directed edges."""

    def __init__(self) -> None:
        self._labels: list[str] = []
        self._neighbours: list[list[tuple[str, int]]] = []

    def node(self, label: str) -> int:
        self._labels.append(label)
        self._neighbours.append([])
        return len(self._labels) - 1

    def edge(self, source: int, label: str, target: int) -> None:
        self._neighbours[source].append((">" + label, target))
        self._neighbours[target].append(("<" + label, source))

    def positions(self, first: Iterable[int] = ()) -> list[int]:
        """Each node's place in the order. Among tied nodes, the earliest in `first` leads."""
        partition = _Partition(self._labels, self._neighbours)
        partition.break_ties(first)
        partition.break_ties(range(len(self._labels)))
        return [cell.start for cell in partition.cell_of]


@dataclass(eq=False, slots=True)
class _Cell:
    """Nodes not yet told apart. They will take the places from `start` on."""

    start: int
    members: set[int]


class _Partition:
    def __init__(self, labels: list[str], neighbours: list[list[tuple[str, int]]]) -> None:
        self._neighbours = neighbours
        everything = _Cell(0, set(range(len(labels))))
        self.cell_of = [everything] * len(labels)
        self._pending = deque([everything])
        self._split(everything, {node: (label,) for node, label in enumerate(labels)})
        self._refine()

    def break_ties(self, nodes: Iterable[int]) -> None:
        """Single out tied nodes one by one, always in the first cell that has a tie."""
        waiting = list(nodes)
        while waiting := [node for node in waiting if len(self.cell_of[node].members) > 1]:
            by_cell = defaultdict(list)
            for node in waiting:
                by_cell[self.cell_of[node]].append(node)
            for cell in sorted(by_cell, key=lambda cell: cell.start):
                for node in by_cell[cell]:
                    if self.cell_of[node] is cell and len(cell.members) > 1:
                        self._split(cell, {node: ()})
                        self._refine()

    def _refine(self) -> None:
        """Split cells until the members of each have the same edges into every cell."""
        while self._pending:
            edges: dict[_Cell, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
            for source in self._pending.popleft().members:
                for label, node in self._neighbours[source]:
                    cell = self.cell_of[node]
                    if len(cell.members) > 1:
                        edges[cell][node].append(label)
            for cell in sorted(edges, key=lambda cell: cell.start):
                self._split(cell, {node: tuple(sorted(seen)) for node, seen in edges[cell].items()})

    def _split(self, cell: _Cell, marks: dict[int, tuple[str, ...]]) -> None:
        """Move the marked nodes to the front of `cell`, in one new cell for each mark."""
        groups = defaultdict(set)
        for node, mark in marks.items():
            groups[mark].add(node)
        order = sorted(groups)
        if order and len(marks) == len(cell.members):
            # One part stays, unqueued: what it would split, the others do.
            order.remove(max(order, key=lambda mark: len(groups[mark])))
        for mark in order:
            part = _Cell(cell.start, groups[mark])
            cell.start += len(part.members)
            cell.members -= part.members
            for node in part.members:
                self.cell_of[node] = part
            self._pending.append(part)
