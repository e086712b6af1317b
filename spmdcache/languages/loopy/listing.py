"""A loopy kernel as lines of text, and the first line in which two really differ.

loopy's own listing has colours, follows the hash seed, and leaves out tables and priorities.
"""

from __future__ import annotations

import dataclasses
import enum
import itertools
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import StringifyMapper
from loopy.types import NumpyType

from spmdcache.languages.difference import Kind, first_extra
from spmdcache.languages.loopy.canonical.names import WORD
from spmdcache.languages.loopy.canonical.unit import kernels_of
from spmdcache.languages.loopy.key.encoding import Encoder, is_encoded, state
from spmdcache.languages.loopy.key.sets import domain_text

_NUMBERS_PER_LINE = 8
_TOKEN = re.compile(r"[\w.]+|\S")
_IN_STATEMENT = {"id", "assignee", "assignees", "expression", "code"}
_BOOKKEEPING = {"depends_on_is_final", "within_inames_is_final", "temp_var_type", "temp_var_types"}
_LISTED = {
    *("name", "args", "temporary_variables", "domains", "assumptions", "inames", "substitutions"),
    *("instructions", "preambles", "linearization", "applied_iname_rewrites"),
}


def listing(obj: Any) -> list[str]:
    lines = [line for kernel in kernels_of(obj).values() for line in _kernel(kernel)]
    if isinstance(obj, lp.TranslationUnit):
        others = obj.callables_table.keys() - kernels_of(obj).keys()
        lines += sorted(f"function {_show(n)}: {_show(obj.callables_table[n])}" for n in others)
        lines += [f"entry points: {_show(obj.entrypoints)}", f"target: {_show(obj.target)}"]
    return lines


def _kernel(kernel: Any) -> Iterator[str]:
    yield f"kernel {kernel.name}"
    for insn in kernel.instructions:
        yield from _instruction(insn)
    for name, rule in sorted(kernel.substitutions.items()):
        yield f"  rule {name}({', '.join(rule.arguments)}) := {_show(rule.expression)}"
    for arg in kernel.args:
        yield f"  argument {arg.name}: {_record(arg, {'name'})}"
    for name, temporary in sorted(kernel.temporary_variables.items()):
        yield f"  temporary {name}: {_record(temporary, {'name', 'initializer'})}"
        yield from _table(temporary.initializer)
    yield from sorted(f"  domain {domain_text(domain)}" for domain in kernel.domains)
    yield f"  assumptions {domain_text(kernel.assumptions)}"
    yield from sorted(f"  tags of {n}: {_show(i.tags)}" for n, i in kernel.inames.items() if i.tags)
    for tag, text in kernel.preambles:
        yield from (f"  preamble {tag}: {line}" for line in str(text).split("\n"))
    yield from (f"  scheduled {_show(item)}" for item in kernel.linearization or ())
    for name, value in state(kernel).items():
        if name not in _LISTED and not _is_blank(value):
            yield f"  {name}: {_show(value)}"


def _instruction(insn: Any) -> Iterator[str]:
    assignees = ", ".join(map(_show, getattr(insn, "assignees", ())))
    if hasattr(insn, "expression"):
        statement = f"{assignees} = {_show(insn.expression)}".removeprefix(" = ")
    else:
        statement = f"{type(insn).__name__}({assignees})"
    details = _attributes(insn, _IN_STATEMENT | _BOOKKEEPING | {"happens_after"})
    yield f"  {insn.id}: {statement}" + (f"  [{details}]" if details else "")
    if insn.depends_on:
        yield f"    after {', '.join(sorted(insn.depends_on))}"
    yield from (f"    | {line}" for line in getattr(insn, "code", "").splitlines())


def _table(values: Any) -> Iterator[str]:
    numbers = [] if values is None else np.ravel(values).tolist()
    for start in range(0, len(numbers), _NUMBERS_PER_LINE):
        yield "    " + ", ".join(map(repr, numbers[start : start + _NUMBERS_PER_LINE]))


def _record(obj: Any, hidden: Set[str] = frozenset()) -> str:
    return f"{type(obj).__name__}({_attributes(obj, hidden)})"


def _attributes(obj: Any, hidden: Set[str]) -> str:
    shown = ((k, v) for k, v in state(obj).items() if k not in hidden and not _is_blank(v))
    return ", ".join(f"{name}={_show(value)}" for name, value in shown)


def _is_blank(value: Any) -> bool:
    is_plain = value is None or type(value) in (bool, int, str)
    return (is_plain or isinstance(value, (tuple, list, Set, Mapping))) and not value


def _show(value: Any) -> str:
    if isinstance(value, p.ExpressionNode):
        return _expression(value)
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(_show, value))})"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(map(_show, value))) + "}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{_show(k)}: {_show(v)}" for k, v in value.items())) + "}"
    if isinstance(value, enum.Enum):
        return value.name
    if type(value) is NumpyType:
        return str(value.dtype)
    if value is None or isinstance(value, (str, int, float, complex, np.generic)):
        return str(value)
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if is_encoded(type(value)) or dataclasses.is_dataclass(value):
        return _record(value)
    return f"<{type(value).__name__}>"


def _expression(expr: Any) -> str:
    try:
        return str(_Printer()(expr))
    except (NotImplementedError, ValueError):  # a node of the user's own
        return Encoder().text(expr)


class _Printer(StringifyMapper):  # type: ignore[misc]
    def map_tagged_variable(self, expr: Any, *_: Any) -> str:
        return f"{expr.name}${_show(expr.tags)}"


def first_difference(a: Any, b: Any, kind: Kind) -> tuple[str, str] | None:
    """The first lines that differ in more than the milder kinds explain."""
    left, right = listing(a), listing(b)
    views = [(left, right)]
    if kind not in (Kind.FORMATTING, Kind.RENAME):
        views = list(zip(_views(a, left), _views(b, right), strict=True))
    if kind is Kind.STATEMENT_ORDER:
        views = [views[-1], (left, right)]
    for number, (x, y) in enumerate(views, 1):
        by_place = number == len(views) or kind is Kind.STATEMENT_ORDER
        places = _misplaced(x, y) if by_place else _unmatched(x, y)
        if places is not None:
            return _line(left, places[0]), _line(right, places[1])
    return None


def _views(obj: Any, lines: list[str]) -> list[list[str]]:
    """The lines as bags of words, with internal names hidden, and with those names numbered."""
    internal: set[str] = set()
    for kernel in kernels_of(obj).values():
        internal |= kernel.all_variable_names() - kernel.arg_dict.keys()
        internal |= {insn.id for insn in kernel.instructions}
    numbers: dict[str, int] = {}

    def hidden(word: re.Match[str]) -> str:
        return "_" if word[0] in internal else word[0]

    def numbered(word: re.Match[str]) -> str:
        return f"_{numbers.setdefault(word[0], len(numbers))}" if word[0] in internal else word[0]

    blank = ["" if line.startswith("    after ") else WORD.sub(hidden, line) for line in lines]
    bags = [" ".join(sorted(_TOKEN.findall(line))) for line in blank]
    return [bags, blank, [WORD.sub(numbered, line) for line in lines]]


def _unmatched(left: list[str], right: list[str]) -> tuple[int | None, int | None] | None:
    """The first line of each side that the other has nowhere."""
    first, second = first_extra(left, right), first_extra(right, left)
    return None if first is None and second is None else (first, second)


def _misplaced(left: list[str], right: list[str]) -> tuple[int, int] | None:
    pairs = enumerate(itertools.zip_longest(left, right))
    return next(((place, place) for place, (x, y) in pairs if x != y), None)


def _line(lines: list[str], place: int | None) -> str:
    return "" if place is None or place >= len(lines) else lines[place].strip()
