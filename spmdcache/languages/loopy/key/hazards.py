"""Which instructions must keep their order, and whether their dependencies fix it.

loopy runs instructions that no dependency orders by their ids and their inames' names, and its
older scheduler by their place in the list. That changes a result only if two of them touch one
cell. Sets of instructions are integers here, with bit `n` for the instruction in place `n`.
"""

from __future__ import annotations

import functools
import graphlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import islpy as isl
from loopy.diagnostic import LoopyError
from loopy.kernel.data import ConcurrentTag, LocalInameTagBase

from spmdcache.languages.loopy.key.cells import Cells, intersect, is_integer, project_out
from spmdcache.languages.loopy.key.effects import Access, Effects, Functions, effects_of

# What loopy and isl raise about a kernel that is unfinished, invalid or of an unforeseen shape.
INVALID = (
    LoopyError,
    isl.Error,
    ValueError,
    TypeError,
    LookupError,
    NotImplementedError,
    AssertionError,
)


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def concurrent_inames(kernel: Any) -> set[str]:
    return {name for name in kernel.inames if kernel.iname_tags_of_type(name, ConcurrentTag)}


def _dependencies(kernel: Any) -> list[list[int]]:
    instructions = list(kernel.instructions)
    place = {insn.id: n for n, insn in enumerate(instructions)}
    if len(place) < len(instructions):
        raise ValueError("an instruction id is repeated")
    return [[place[name] for name in insn.depends_on] for insn in instructions]


@dataclass
class _Users:
    """The instructions that touch one set of cells."""

    access: Access
    readers: int = 0
    adders: int = 0
    writers: int = 0


class Hazards:
    """Conflicts between instructions. With `sums_commute`, additions to a cell have none."""

    def __init__(self, kernel: Any, functions: Functions, *, sums_commute: bool = False) -> None:
        self._kernel = kernel
        self._functions = functions
        self.sums_commute = sums_commute
        self.dependencies = _dependencies(kernel)
        self.cells = Cells(kernel)

    @functools.cached_property
    def effects(self) -> list[Effects]:
        return effects_of(self._kernel, self._functions)

    @functools.cached_property
    def ancestors(self) -> list[int]:
        """For each instruction, those that come before it in every schedule."""
        before = self._precedence()
        found: dict[Any, int] = {}
        for node in graphlib.TopologicalSorter(before).static_order():
            found[node] = 0
            for earlier in before.get(node, ()):
                found[node] |= found[earlier] | (1 << earlier if isinstance(earlier, int) else 0)
        return [found[n] for n in range(len(self.dependencies))]

    @functools.cached_property
    def order(self) -> list[int]:
        """One order in which the instructions can run."""
        return sorted(range(len(self.ancestors)), key=lambda n: self.ancestors[n].bit_count())

    @functools.cached_property
    def conflicts(self) -> list[int]:
        """For each instruction, the others whose order relative to it may show."""
        everything = (1 << len(self.effects)) - 1
        fences = sum(1 << n for n, effects in enumerate(self.effects) if effects.is_fence)
        found = [everything if effects.is_fence else fences for effects in self.effects]
        for groups in self._users().values():
            for own, other in self._overlaps(groups):
                for mine, theirs in (
                    (own.writers, other.writers | other.adders | other.readers),
                    (own.adders, other.writers | other.readers),
                    (own.readers, other.writers | other.adders),
                ):
                    for n in members(mine if theirs else 0):
                        found[n] |= theirs
        return [bits & ~(1 << n) for n, bits in enumerate(found)]

    def order_is_declared(self) -> bool:
        """Whether dependencies order every conflict, so that ids and places do not matter."""
        kernel = self._kernel
        if kernel.linearization is not None or kernel.overridden_get_grid_sizes_for_insn_ids:
            return False  # these refer to instructions by id
        chain = graphlib.TopologicalSorter(dict(enumerate(self.dependencies))).static_order()
        if all(a in self.dependencies[b] for a, b in itertools.pairwise(chain)):
            return True
        if self.leans_on_barriers():
            return False
        seen = 0
        for n in self.order:
            if self.conflicts[n] & seen & ~self.ancestors[n]:
                return False
            seen |= 1 << n
        return True

    def leans_on_barriers(self) -> bool:
        """Whether a `no_sync_with` may rely on a barrier that other instructions cause."""
        kernel = self._kernel
        return any(insn.no_sync_with for insn in kernel.instructions) and any(
            kernel.iname_tags_of_type(name, LocalInameTagBase) for name in kernel.inames
        )

    def _precedence(self) -> dict[Any, set[Any]]:
        """Map each node to its predecessors. A sequential loop is ordered as a whole."""
        # An instruction that reduces over a loop is partly inside it, and partly after it.
        reduced = (inames for effects in self.effects for _, inames in effects.reductions)
        open_loops = concurrent_inames(self._kernel).union(*reduced)
        loops = [insn.within_inames - open_loops for insn in self._kernel.instructions]
        before: dict[Any, set[Any]] = defaultdict(set)
        for n, direct in enumerate(self.dependencies):
            before[n].update(("enter", iname) for iname in loops[n])
            for iname in loops[n]:
                before["leave", iname].add(n)
            for earlier in direct:
                ends = [earlier, *(("leave", iname) for iname in loops[earlier] - loops[n])]
                for start in (n, *(("enter", iname) for iname in loops[n] - loops[earlier])):
                    before[start].update(ends)
        return before

    def _users(self) -> dict[str, list[_Users]]:
        by_storage: dict[str, dict[Any, _Users]] = defaultdict(dict)
        for n, effects in enumerate(self.effects):
            for access in effects.accesses:
                key = access.cell if _is_one_cell(access) else (access.cell, access.loops)
                users = by_storage[access.storage].setdefault(key, _Users(access))
                if access.accumulates and self.sums_commute:
                    users.adders |= 1 << n
                elif access.writes:
                    users.writers |= 1 << n
                else:
                    users.readers |= 1 << n
        return {storage: list(groups.values()) for storage, groups in by_storage.items()}

    def _overlaps(self, groups: list[_Users]) -> Iterator[tuple[_Users, _Users]]:
        """The pairs that may share a cell, both ways round."""
        yield from zip(groups, groups, strict=True)
        if len(groups) == 1:
            return
        single = [users for users in groups if _is_one_cell(users.access)]
        ranges = [users for users in groups if not _is_one_cell(users.access)]
        reach = functools.cache(self._reach)
        for a, b in itertools.chain(
            itertools.combinations(ranges, 2), itertools.product(ranges, single)
        ):
            if a.writers | a.adders | b.writers | b.adders:
                first, second = reach(a.access), reach(b.access)
                if first is None or second is None or not intersect(first, second).is_empty():
                    yield from ((a, b), (b, a))

    def _reach(self, access: Access) -> Any:
        """All the cells of an access. Never fewer than loopy's own check finds."""
        if access.cell is None:
            return None
        try:
            cells, exact = self.cells.touched(access)
        except LoopyError:  # its inames have no common domain
            return None
        return project_out(cells, access.loops) if exact else None


def _is_one_cell(access: Access) -> bool:
    return access.cell is not None and all(map(is_integer, access.cell))
