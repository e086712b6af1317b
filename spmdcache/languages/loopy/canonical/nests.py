"""The inames whose alphabetical order matters.

Inames that enclose the same statements form a nest. Where priorities leave a nest's order open,
loopy goes by name: upwards in one scheduler and downwards in the other. So wherever exchanging
two such loops could change a result, their new names must compare as the old ones did.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from loopy.kernel.data import IlpBaseTag, VectorizeTag

from spmdcache.languages.loopy.key.cells import intersect, project_out, subtract
from spmdcache.languages.loopy.key.effects import OUTSIDE, Access, variables_in
from spmdcache.languages.loopy.key.hazards import Hazards, concurrent_inames
from spmdcache.languages.loopy.key.sets import PARAM, SET

Pair = tuple[str, str]
Nest = frozenset[str]
_STEPS = (1, -1)


class Nests:
    def __init__(self, kernel: Any, hazards: Hazards) -> None:
        self._kernel = kernel
        self._instructions = list(kernel.instructions)
        self._hazards = hazards
        self._cells = hazards.cells
        self._concurrent = concurrent_inames(kernel)
        self._breakable = {
            name
            for name in self._concurrent
            if kernel.iname_tags_of_type(name, (IlpBaseTag, VectorizeTag))
        }
        self._accesses: dict[str, list[tuple[int, Access]]] = defaultdict(list)
        self._reduced: set[Nest] = set()
        statements = {insn.within_inames for insn in self._instructions}
        for n, effects in enumerate(hazards.effects):
            fence = [Access(OUTSIDE, None, self._instructions[n].within_inames, writes=True)]
            for access in effects.accesses + fence * effects.is_fence:
                self._accesses[access.storage].append((n, access))
            self._reduced.update(inames for _, inames in effects.reductions)
            statements.update(outer | inames for outer, inames in effects.reductions)
        self._scopes: dict[str, set[Nest]] = defaultdict(set)
        for loops in statements:
            for name in loops - (self._concurrent - self._breakable):
                self._scopes[name].add(loops)

    def name_order(self) -> set[Pair] | None:
        """The pairs that must stay in order, or `None` if more than such pairs decide a result."""
        # The scheduler may split an ilp or vec loop wherever ids lead it.
        if any(self._carries(name) for name in self._breakable & self._scopes.keys()):
            return None
        priorities = set(self._priorities())
        prioritized = {name for pair in priorities for name in pair}
        pairs: set[Pair] = set()
        for nest in self._nests():
            decided = _closure({pair for pair in priorities if nest.issuperset(pair)})
            everything = set(itertools.combinations(sorted(nest), 2))
            critical = self._critical(nest, everything - decided - {(b, a) for a, b in decided})
            if critical and not nest.isdisjoint(prioritized):
                if any(self._are_siblings(*pair) for pair in priorities):
                    return None
                critical = everything  # a partial priority lets any name move any other
            pairs |= critical
        return pairs

    def _nests(self) -> list[Nest]:
        by_scope = defaultdict(set)
        for name, scope in self._scopes.items():
            by_scope[frozenset(scope)].add(name)
        return [frozenset(nest) for nest in by_scope.values() if len(nest) > 1]

    def _priorities(self) -> Iterator[Pair]:
        """Outer and inner inames. loopy honours neighbours in a priority, and nested domains."""
        for priority in self._kernel.loop_priority:
            yield from itertools.pairwise(priority)
        for domain in self._kernel.domains:
            outer = self._scopes.keys() & domain.get_var_names(PARAM)
            yield from itertools.product(outer, domain.get_var_names(SET))

    def _are_siblings(self, a: str, b: str) -> bool:
        return a in self._scopes and b in self._scopes and not self._scopes[a] & self._scopes[b]

    def _critical(self, nest: Nest, candidates: set[Pair]) -> set[Pair]:
        """The candidates whose exchange would reverse two iterations that share a cell."""
        if not candidates:
            return set()
        reduced = () if self._hazards.sums_commute else self._reduced
        found = {pair for pair in candidates if any(r.issuperset(pair) for r in reduced)}
        for collisions in self._collisions(nest):
            moves = {
                (name, step): self._moving(collisions, name, step)
                for name in nest
                for step in _STEPS
            }
            for (a, b), step in itertools.product(candidates - found, _STEPS):
                if not intersect(moves[a, step], moves[b, -step]).is_empty():
                    found.add((a, b))
            if found == candidates:
                break
        return found

    def _carries(self, name: str) -> bool:
        everywhere = itertools.product(self._collisions(frozenset([name])), _STEPS)
        return any(not self._moving(found, name, step).is_empty() for found, step in everywhere)

    def _moving(self, collisions: Any, name: str, step: int) -> Any:
        """The collisions in which the iname goes down (1) or up (-1) between iterations."""
        distance = self._cells.affine(p.Variable(name), frozenset([name]), less=_primed(name))
        return intersect(collisions, (distance if step > 0 else distance.neg()).pos_set())

    def _collisions(self, nest: Nest) -> Iterator[Any]:
        """Sets of two iterations, the second primed, of which the first writes a shared cell."""
        scope = self._scopes[next(iter(nest))]
        around = frozenset.intersection(*scope) - self._concurrent
        outer = {name for name in around if self._scopes[name] > scope}
        for storage, everywhere in self._accesses.items():
            inside = {access for _, access in everywhere if nest <= access.loops}
            if not any(access.writes for access in inside) or self._is_private(storage, nest):
                continue
            for first, second in itertools.product(inside, repeat=2):
                both_add = first.accumulates and second.accumulates
                if first.writes and not (both_add and self._hazards.sums_commute):
                    other = _with_primes(self._cells.touched(second)[0], second.loops - outer)
                    yield intersect(self._cells.touched(first)[0], other)

    def _is_private(self, storage: str, nest: Nest) -> bool:
        """Whether each iteration of `nest` sets this temporary anew before it reads it."""
        temporary = self._kernel.temporary_variables.get(storage)
        if temporary is None or temporary.address_space == lp.AddressSpace.GLOBAL:
            return False
        accesses = self._accesses[storage]
        if not all(nest <= access.loops for _, access in accesses):
            return False
        stores = [(n, a) for n, a in accesses if a.writes and self._is_assignment(n)]
        return all(
            self._is_covered(read, [s for m, s in stores if self._precedes(m, s, n, read)])
            for n, read in accesses
            if not (read.writes and self._is_assignment(n))
        )

    def _is_assignment(self, n: int) -> bool:
        return isinstance(self._instructions[n], lp.Assignment)

    def _precedes(self, m: int, store: Access, n: int, read: Access) -> bool:
        """Whether instruction `m` has run whenever `n` does."""
        ancestors = self._hazards.ancestors
        predicates = self._instructions[m].predicates
        if not ancestors[n] >> m & 1 or not predicates <= self._instructions[n].predicates:
            return False
        if not predicates:
            return True
        names = variables_in(tuple(predicates))
        aliases = {*self._kernel.substitutions, *self._kernel.get_temporary_to_base_storage_map()}
        writers = (k for name in names for k, a in self._accesses.get(name, ()) if a.writes)
        is_settled = names.isdisjoint(aliases) and all(ancestors[m] >> k & 1 for k in writers)
        return is_settled and store.loops <= read.loops

    def _is_covered(self, read: Access, stores: list[Access]) -> bool:
        if any(s.cell == () and s.loops <= read.loops for s in stores):
            return True
        unset = self._cells.touched(read)[0]
        for store in stores:
            cells, exact = self._cells.touched(store)
            if exact and self._cells.has_fixed_bounds(store.loops):
                unset = subtract(unset, project_out(cells, store.loops - read.loops))
        return bool(unset.is_empty())


def _primed(name: str) -> str:
    return name + "'"


def _with_primes(cells: Any, names: Iterable[str]) -> Any:
    for name in names:
        cells = cells.set_dim_name(PARAM, cells.find_dim_by_name(PARAM, name), _primed(name))
    return cells


def _closure(pairs: set[Pair]) -> set[Pair]:
    while more := {(a, d) for a, b in pairs for c, d in pairs if b == c} - pairs:
        pairs = pairs | more
    return pairs
