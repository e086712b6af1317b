"""Decides which of a kernel's names may change, and makes new ones."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any

import loopy as lp
from loopy.symbolic import SubstitutionRuleExpander

from spmdcache.languages.loopy.canonical.nests import Pair
from spmdcache.languages.loopy.canonical.order import Order
from spmdcache.languages.loopy.key.effects import layout_variables, variables_in

WORD = re.compile(r"[^\W\d]\w*")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define\b(?:.*\\\r?\n)*.*", re.MULTILINE)


def words_in_c(kernel: Any, *, macros_only: bool = False) -> set[str]:
    """The words in a kernel's C instructions, and in its preambles or just their macros."""
    texts = [str(text) for _, text in kernel.preambles]
    if macros_only:
        texts = [macro for text in texts for macro in _MACRO.findall(text)]
    for insn in kernel.instructions:
        if isinstance(insn, lp.CInstruction):
            texts += [insn.code, *(name for name, _ in insn.iname_exprs)]
    return {word for text in texts for word in WORD.findall(text)}


def internal_names(kernel: Any, order: Order, outside: Iterable[str]) -> dict[str, str]:
    """Each name that may change, with the letter that its new name starts with."""
    temporaries = kernel.temporary_variables
    # Priorities go on naming inames that were removed.
    inames = kernel.all_inames().union(kernel.iname_slab_increments, *kernel.loop_priority)
    found = dict.fromkeys(sorted(inames), "i") | dict.fromkeys(kernel.substitutions, "r")
    found |= dict.fromkeys(
        [*kernel.get_temporary_to_base_storage_map().values(), *temporaries], "t"
    )

    fixed = {*outside, *kernel.arg_dict} | (inames if order.goes_by_name else set())
    for variable in (*kernel.args, *temporaries.values()):
        fixed |= layout_variables(variable)
        if getattr(variable, "address_space", None) == lp.AddressSpace.GLOBAL:
            # It is passed as an argument, or defined at file scope.
            fixed |= {variable.name, getattr(variable, "base_storage", None) or variable.name}
    for insn in kernel.instructions:
        fixed.update(atomic.var_name for atomic in getattr(insn, "atomicity", ()))
    fixed.update(name for name in found if is_mangled(kernel, name))
    while tied := [pair for pair in order.name_order if len(fixed.intersection(pair)) == 1]:
        fixed.update(*tied)
    return {name: letter for name, letter in found.items() if name not in fixed}


def arguments_leak(kernel: Any) -> bool:
    """Whether a rule's argument takes the place of a name outside that rule's own body.

    loopy puts a rule's arguments in after it has expanded the rules within it. With
    `f(i) := g(i)`, it turns `f(i + 1)` into `g(i + 2)`, and with `f(k) := g(k)` it does not.
    """
    rules = kernel.substitutions
    if all(variables_in(rule.expression).isdisjoint(rules) for rule in rules.values()):
        return False
    as_written = SubstitutionRuleExpander(rules)
    meant = [insn.with_transformed_expressions(as_written) for insn in kernel.instructions]
    return meant != list(lp.expand_subst(kernel).instructions)


def is_mangled(kernel: Any, name: str) -> bool:
    return any(mangler(kernel, name) is not None for mangler in kernel.symbol_manglers)


def fresh_names(letter: str, count: int, is_taken: Callable[[str], bool]) -> list[str]:
    """Names of one length, since loopy sorts them as strings."""
    width = 1
    while True:
        candidates = (f"{letter}{n:0{width}}" for n in range(10**width))
        names = list(itertools.islice(itertools.filterfalse(is_taken, candidates), count))
        if len(names) == count or width > len(str(count)) + 3:
            return names
        width += 1


def constrained(names: Sequence[str], pairs: Iterable[Pair]) -> Iterator[str]:
    """Yield `names` in order, except that the first of each pair comes before the second."""
    place = {name: n for n, name in enumerate(names)}
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(names)), ()))
    for first, later in pairs:
        if first in place:
            sorter.add(place[later], place[first])
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for n in sorter.get_ready():
            heapq.heappush(ready, n)
        n = heapq.heappop(ready)
        sorter.done(n)
        yield names[n]
