"""Converts an instruction's expressions and names to one term, and back."""

from __future__ import annotations

from typing import Any

import loopy as lp

from spmdcache.languages.loopy.canonical.style import NotUnderstood
from spmdcache.languages.loopy.canonical.terms import Reader, Term, group
from spmdcache.languages.loopy.key.encoding import Encoder

_EXPRESSIONS = {
    lp.Assignment: ("assignee", "expression"),
    lp.CallInstruction: ("assignees", "expression"),
    lp.CInstruction: ("assignees", "iname_exprs"),
    lp.NoOpInstruction: (),
    lp.BarrierInstruction: (),
}
_SETS = ("predicates", "within_inames", "read_variables")
_LINKS = ("id", "happens_after", "depends_on_is_final", "no_sync_with")


def read(insn: Any, reader: Reader) -> Term:
    if type(insn) not in _EXPRESSIONS:
        raise NotUnderstood(type(insn).__name__)
    parts = [reader.read(getattr(insn, name)) for name in _EXPRESSIONS[type(insn)]]
    parts.append(group(map(reader.read, insn.predicates), ordered=False))
    parts.append(reader.names(insn.within_inames))
    parts.append(reader.names(getattr(insn, "read_variables", ())))
    return group(parts)


def merge_predicates(body: Term, encoder: Encoder) -> None:
    """Merge predicates such as `i < 2` and `2 > i`, which will be one member of a set."""
    predicates = (body.parts or [])[-len(_SETS)]
    if predicates.parts and len(predicates.parts) > 1:
        predicates.parts = list({_text(each, encoder): each for each in predicates.parts}.values())
        predicates.free = len(predicates.parts)


def _text(term: Term, encoder: Encoder) -> str:
    if term.parts is None:
        return encoder.text(term.expr)
    texts, free = [_text(part, encoder) for part in term.parts], term.free or 0
    return f"{type(term.expr).__name__}({','.join(sorted(texts[:free]) + texts[free:])})"


def label(insn: Any, encoder: Encoder) -> str:
    """All of `insn` that is neither in its term nor a link to another instruction."""
    return encoder.record(insn, dict.fromkeys((*_EXPRESSIONS[type(insn)], *_SETS, *_LINKS), ""))


def fields(insn: Any, rebuilt: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments for `insn.copy` that hold its rebuilt term."""
    *expressions, predicates, inames, reads = rebuilt
    found = dict(zip(_EXPRESSIONS[type(insn)], expressions, strict=True))
    found["predicates"] = frozenset(predicates)
    found["within_inames"] = frozenset(iname.name for iname in inames)
    if type(insn) is lp.CInstruction:
        found["read_variables"] = frozenset(variable.name for variable in reads)
    return found
