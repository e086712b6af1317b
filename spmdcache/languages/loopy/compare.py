"""How two loopy kernels or translation units differ.

Both are rewritten in ever freer styles. The first style in which they are equal names the kind,
so the kinds that promise the same bits rest on the soundness of the canonical form alone.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

import loopy as lp
import numpy as np

from spmdcache.languages.data import compare_arrays
from spmdcache.languages.difference import Difference, Kind, show_renames
from spmdcache.languages.loopy.canonical.style import Style
from spmdcache.languages.loopy.canonical.unit import Rewritten, kernels_of, rewrite
from spmdcache.languages.loopy.key.effects import Functions, effects_of, variables_in
from spmdcache.languages.loopy.key.encoding import Encoder, state
from spmdcache.languages.loopy.key.hazards import INVALID
from spmdcache.languages.loopy.key.kernels import AUTOMATIC_ID
from spmdcache.languages.loopy.listing import first_difference, listing
from spmdcache.wording import excerpts

_SAME_BITS = {
    Kind.RENAME: Style(reorder=False, commute=False),
    Kind.STATEMENT_ORDER: Style(commute=False),
    Kind.OPERAND_ORDER: Style(),
}
_EXPLANATIONS = {
    Kind.STATEMENT_ORDER: "independent instructions come in another order",
    Kind.OPERAND_ORDER: "operands that commute come in another order",
    Kind.SUMMATION_ORDER: "a sum or a product is taken in another order",
    Kind.LAST_DIGITS: "numbers differ in their last digits",
}
_C_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_C_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<=include) *<[^>\n]*>"""
_C_LAYOUT = re.compile(rf"{_C_QUOTED}|((?:\s|{_C_COMMENT.pattern})+)", re.S)


def loopy_text(obj: Any) -> str:
    """A listing of a kernel or translation unit that does not depend on the hash seed."""
    return "\n".join(listing(obj)) + "\n"


def compare_loopy(a: Any, b: Any) -> Difference:
    if isinstance(a, lp.LoopKernel) != isinstance(b, lp.LoopKernel):
        return Difference(Kind.DIFFERENT, f"a {type(a).__name__} against a {type(b).__name__}")
    if _equal(a, b) and listing(a) == listing(b):
        return Difference(Kind.IDENTICAL)
    kind, renames = _classify(_each_kernel(a, _without_layout), _each_kernel(b, _without_layout))
    if kind is Kind.RENAME and not renames:
        kind = Kind.FORMATTING
    lines = first_difference(a, b, kind)
    return Difference(kind, _evidence(kind, renames, lines) or _hidden_cause(a, b), renames, lines)


def _classify(a: Any, b: Any) -> tuple[Kind, dict[str, str]]:
    for kind, style, x, y in _attempts(a, b):
        # Callees are `static`, so their names are as internal as those of temporaries.
        private = frozenset[str]() if getattr(a, "entrypoints", None) else None
        style = dataclasses.replace(style, entry_points=private)
        first, second = rewrite(x, style), rewrite(y, style)
        if _equal(first.result, second.result):
            return kind, _renames(first, second, all_ids=kind is Kind.RENAME)
        if kind is Kind.STATEMENT_ORDER and _equal(a, b):  # in a kernel that is not understood
            return kind, {}
    return Kind.DIFFERENT, {}


def _attempts(a: Any, b: Any) -> Iterator[tuple[Kind, Style, Any, Any]]:
    for kind, style in _SAME_BITS.items():
        yield kind, style, a, b
    a, b = _each_kernel(a, _without_sum_priorities), _each_kernel(b, _without_sum_priorities)
    numbers = _Numbers()
    yield Kind.SUMMATION_ORDER, Style(reassociate=True, number=numbers.note), a, b
    a, b = _each_kernel(a, numbers.merge_tables), _each_kernel(b, numbers.merge_tables)
    yield Kind.LAST_DIGITS, Style(reassociate=True, number=numbers.merger()), a, b


def _equal(a: Any, b: Any) -> bool:
    return Encoder().text(a) == Encoder().text(b)


def _each_kernel(obj: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(obj, lp.LoopKernel):
        return change(obj)
    for kernel in kernels_of(obj).values():
        obj = obj.with_kernel(change(kernel))
    return obj


def _without_layout(kernel: Any) -> Any:
    instructions = [
        insn.copy(code=_plain_c(insn.code)) if isinstance(insn, lp.CInstruction) else insn
        for insn in kernel.instructions
    ]
    preambles = [(tag, _plain_c(text)) for tag, text in kernel.preambles]
    return kernel.copy(instructions=instructions, preambles=preambles)


def _plain_c(text: str) -> str:
    """C with each run of blanks and comments as one blank, or as one line break."""
    if re.search(r'\\\s*\n|__LINE__|R"|\?\?/', text):
        return text

    def shrink(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return "\n" if "\n" in _C_COMMENT.sub("", found[1]) else " "

    return _C_LAYOUT.sub(shrink, text).strip()


def _without_sum_priorities(kernel: Any) -> Any:
    """Drop the priorities that say in which order two loops add to one cell."""
    try:
        found = effects_of(kernel, Functions(kernel.target, {}))
    except INVALID:
        return kernel
    sums = [inames for effects in found for _, inames in effects.reductions]
    sums += [a.loops - variables_in(a.cell) for e in found for a in e.accesses if a.accumulates]
    kept = (p for p in kernel.loop_priority if all(len(s.intersection(p)) < 2 for s in sums))
    return kernel.copy(loop_priority=frozenset(kept))


class _Numbers:
    """Gives numbers and tables that differ only in their last digits one value."""

    def __init__(self) -> None:
        self._literals: dict[tuple[type, str], Any] = {}
        self._tables: list[Any] = []

    def note(self, value: Any) -> Any:
        if isinstance(value, (float, complex, np.inexact)):
            self._literals[type(value), repr(value)] = value
        return value

    def merger(self) -> Callable[[Any], Any]:
        merged, leader = {}, None
        ordered = sorted(self._literals.values(), key=lambda v: (str(type(v)), v.real, v.imag))
        for value in ordered:
            if type(value) is not type(leader) or not _are_close(value, leader):
                leader = value
            merged[type(value), repr(value)] = leader
        return lambda value: merged.get((type(value), repr(value)), value)

    def merge_tables(self, kernel: Any) -> Any:
        temporaries = dict(kernel.temporary_variables)
        for name, temporary in sorted(temporaries.items()):
            if (table := temporary.initializer) is not None:
                leader = next((seen for seen in self._tables if _are_close(seen, table)), None)
                if leader is None:
                    self._tables.append(table)
                else:
                    temporaries[name] = temporary.copy(initializer=leader)
        return kernel.copy(temporary_variables=temporaries)


def _are_close(a: Any, b: Any) -> bool:
    return compare_arrays(np.asarray(a), np.asarray(b)).kind is not Kind.DIFFERENT


def _renames(first: Rewritten, second: Rewritten, *, all_ids: bool) -> dict[str, str]:
    """Names in the first that are others in the second. Automatic ids are a last resort."""
    callees = _through(first.callees, second.callees)
    names, ids = dict(callees), dict[str, str]()
    for kernel, own in sorted(first.kernels.items()):
        if (other := second.kernels.get(callees.get(kernel, kernel))) is None:
            continue
        changed = _through(own.variables, other.variables) | _through(own.formals, other.formals)
        for old, new in (*changed.items(), *_through(own.ids, other.ids).items()):
            is_automatic = (
                old not in changed and AUTOMATIC_ID.match(old) and AUTOMATIC_ID.match(new)
            )
            found = ids if is_automatic else names
            found[old if found.get(old, new) == new else f"{kernel}.{old}"] = new
    return dict(sorted((ids if all_ids and not names else names).items()))


def _through(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Join two maps from old names to canonical ones."""
    back = {canonical: old for old, canonical in second.items()}
    pairs = ((old, back.get(new, old)) for old, new in first.items() if second.get(old) != new)
    return {old: new for old, new in pairs if old != new}


def _evidence(kind: Kind, renames: dict[str, str], lines: tuple[str, str] | None) -> str:
    if kind is Kind.FORMATTING:
        return "only blanks, comments or the order of declarations differ"
    if kind is Kind.RENAME:
        return show_renames(renames)
    parts = [_EXPLANATIONS[kind]] if kind in _EXPLANATIONS else []
    if lines is not None:
        parts.append(" against ".join(f"`{x}`" if x else "nothing" for x in excerpts(*lines)))
    return ": ".join(parts)


def _hidden_cause(a: Any, b: Any) -> str:
    """For what the listing does not show, such as the code of a preamble generator."""
    for x, y in zip(kernels_of(a).values(), kernels_of(b).values(), strict=False):
        for name, value in state(x).items():
            if not _equal(value, getattr(y, name, None)):
                return f"the {name} of kernel {x.name} differ"
    return "their targets or registered functions differ"
