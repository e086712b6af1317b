"""Colours the nodes of a program by what they are and how they are used, never by their names.

The tree with its shared symbols is a graph. Its nodes start in cells of equal label, and a cell
splits whenever its members are linked differently to another cell (colour refinement). Taking all
parts of a split but the largest as the next splitters, as Hopcroft does, keeps this near linear.
Every choice goes by labels and by the order in which cells were made, so programs that differ
only in names and order get the same colours.
"""

from __future__ import annotations

import functools
from collections import deque

from spmdcache.languages.c.tree import Block, Commutative, Node, Statement, Symbol

Links = list[list[tuple[int, int]]]


def assign_colours(root: Block, *, operands: bool) -> bool:
    """Set each `colour`; equal colours mean equal text. True if position had to break a tie."""
    nodes, links = _graph(root, operands)
    partition = _Partition(list(map(_label, nodes)), links)
    first_cells = list(partition.cell_of)
    partition.refine()
    tied = partition.separate([type(node) is Symbol for node in nodes])
    for node, first, last in zip(nodes, first_cells, partition.cell_of, strict=True):
        node.colour = first * len(nodes) + last
    return tied


def _label(node: Node) -> tuple[int, tuple[str, ...], int]:
    if type(node) is Symbol:
        return 0, (node.name if node.pinned else "",), node.position
    return 1, node.form, node.level if type(node) is Statement else 0


@functools.cache
def _weights(slot: int) -> tuple[int, int]:
    """Weights for a link down and up, scattered so that a sum identifies its terms."""
    return pow(2 * slot + 3, 65537, 2**61 - 1), pow(2 * slot + 4, 65539, 2**61 - 1)


def _graph(root: Block, operands: bool) -> tuple[list[Node], Links]:
    nodes: list[Node] = [root]
    numbers: dict[Node, int] = {}
    links: Links = [[]]
    unordered = (Block, Commutative) if operands else (Block,)
    for number, node in enumerate(nodes):  # grows as we go
        step = type(node) not in unordered
        slot, own = 0, links[number]
        for kid in node.kids:
            slot += step
            down, up = _weights(slot)
            if other := numbers.get(kid):
                links[other].append((number, up))
            else:
                other = numbers[kid] = len(nodes)
                nodes.append(kid)
                links.append([(number, up)])
            own.append((other, down))
    return nodes, links


class _Partition:
    def __init__(self, labels: list[tuple[int, tuple[str, ...], int]], links: Links) -> None:
        numbers = {label: number for number, label in enumerate(sorted(set(labels)))}
        self.cell_of = [numbers[label] for label in labels]
        self._cells: list[set[int]] = [set() for _ in numbers]
        for node, cell in enumerate(self.cell_of):
            self._cells[cell].add(node)
        self._alone = [len(self._cells[cell]) == 1 for cell in self.cell_of]
        self._links = links
        self._queue = deque(range(len(self._cells)))
        self._queued = set(self._queue)

    def refine(self) -> None:
        links, alone, cell_of, queue = self._links, self._alone, self.cell_of, self._queue
        while queue:
            splitter = queue.popleft()
            self._queued.discard(splitter)
            sums: dict[int, int] = {}
            for node in self._cells[splitter]:
                for other, weight in links[node]:
                    if not alone[other]:
                        sums[other] = sums[other] + weight if other in sums else weight
            if len(sums) < 2:  # by far the most common case
                for node in sums:
                    self._isolate(node)
                continue
            touched: dict[int, dict[int, list[int]]] = {}
            for node, total in sums.items():
                touched.setdefault(cell_of[node], {}).setdefault(total, []).append(node)
            for cell in sorted(touched):
                parts = touched[cell]
                self._split(cell, [parts[total] for total in sorted(parts)])

    def _isolate(self, node: int) -> None:
        """Move one node out of a cell that has others."""
        rest, number = self._cells[self.cell_of[node]], len(self._cells)
        rest.remove(node)
        if len(rest) == 1:
            self._alone[next(iter(rest))] = True
        self._alone[node], self.cell_of[node] = True, number
        self._cells.append({node})
        self._queue.append(number)  # `_queued` is only asked about cells that can split

    def _split(self, cell: int, parts: list[list[int]]) -> None:
        """Move each part of a cell to a new one; what is left keeps the old number."""
        cells, rest = self._cells, self._cells[cell]
        if len(parts) == 1 and len(parts[0]) in (1, len(rest)):
            if len(parts[0]) == 1:
                self._isolate(parts[0][0])
            return
        if sum(map(len, parts)) == len(rest):
            parts.remove(max(parts, key=len))
        numbers = [cell]
        for part in parts:
            rest.difference_update(part)
            for node in part:
                self.cell_of[node] = len(cells)
            self._alone[part[0]] = len(part) == 1
            numbers.append(len(cells))
            cells.append(set(part))
        if len(rest) == 1:
            self._alone[next(iter(rest))] = True
        numbers.remove(cell if cell in self._queued else max(numbers, key=lambda n: len(cells[n])))
        self._queue += numbers
        self._queued.update(numbers)

    def separate(self, wanted: list[bool]) -> bool:
        """Give each wanted node a cell of its own, the earliest in the text first."""
        tied = False
        for cell in self._cells:  # grows as we go
            if len(cell) > 1 and wanted[next(iter(cell))]:
                tied = True
                for node in sorted(cell):
                    if node in cell and len(cell) > 1:
                        self._isolate(node)
                        self.refine()
        return tied
