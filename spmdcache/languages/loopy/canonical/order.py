"""Finds which of a kernel's dependencies, instruction order and names affect its results."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from loopy.schedule import sched_item_to_insn_id

from spmdcache.languages.loopy.canonical.nests import Nests, Pair
from spmdcache.languages.loopy.canonical.style import NotUnderstood, Style
from spmdcache.languages.loopy.key.effects import Functions
from spmdcache.languages.loopy.key.hazards import Hazards, members


@dataclass
class Order:
    """Instructions are listed by stage. Within a stage, their order is free."""

    dependencies: list[list[int]]
    stages: list[int]
    is_complete: bool = False  # `dependencies` has all that is needed, and nothing else
    goes_by_name: bool = False  # ids and inames must stay
    name_order: set[Pair] = field(default_factory=set)


def order_of(kernel: Any, functions: Functions, style: Style) -> Order:
    links = (how for insn in kernel.instructions for how in insn.happens_after.values())
    if any(how.variable_name or how.instances_rel is not None for how in links):
        raise NotUnderstood("a dependency between particular iterations")
    hazards = Hazards(kernel, functions, sums_commute=style.reassociate)
    places = list(range(len(hazards.dependencies)))
    if kernel.linearization is not None and not kernel.overridden_get_grid_sizes_for_insn_ids:
        return Order(hazards.dependencies, _places_in_schedule(kernel))
    name_order = Nests(kernel, hazards).name_order() if hazards.order_is_declared() else None
    if name_order is None:
        return Order(hazards.dependencies, places, goes_by_name=True)
    if not style.reorder or hazards.leans_on_barriers():
        return Order(hazards.dependencies, places, name_order=name_order)
    return Order(*_needed(hazards), is_complete=True, name_order=name_order)


def _places_in_schedule(kernel: Any) -> list[int]:
    scheduled = (name for item in kernel.linearization for name in sched_item_to_insn_id(item))
    place = {name: n for n, name in enumerate(scheduled)}
    return [place[insn.id] for insn in kernel.instructions]


def _needed(hazards: Hazards) -> tuple[list[list[int]], list[int]]:
    """The fewest dependencies that keep each conflict in its order, and each one's depth.

    `seq_dependencies` chains independent statements in whatever order they were written.
    """
    count = len(hazards.dependencies)
    needed: list[list[int]] = [[] for _ in range(count)]
    depths, reached = [0] * count, [0] * count
    for n in hazards.order:
        waiting = hazards.conflicts[n] & hazards.ancestors[n]
        direct = implied = 0
        while waiting:
            last = waiting.bit_length() - 1
            direct |= 1 << last
            implied |= reached[last]
            waiting &= ~(direct | implied)
        reached[n] = direct | implied
        needed[n] = list(members(direct & ~implied))
        depths[n] = 1 + max((depths[m] for m in needed[n]), default=0)
    return needed, depths
