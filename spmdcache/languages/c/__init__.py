"""Canonical C.

The text is split into tokens and parsed by pycparser. From that we build a tree with dependences,
colour its nodes by structure, sort statements and operands, choose names, and print it.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from spmdcache.languages.c.dialects import SCOPE, may_be_dialect
from spmdcache.languages.c.ordering import arrange
from spmdcache.languages.c.parser import File, parse
from spmdcache.languages.c.printer import choose_names, render
from spmdcache.languages.c.program import Program, build
from spmdcache.languages.c.stack import deep_stack
from spmdcache.languages.c.tokens import NotUnderstood
from spmdcache.languages.c.tree import RELEASED, Caution, Rules

__all__ = [
    "RELEASED",
    "Caution",
    "Form",
    "Rules",
    "canonicalize_c",
    "comparable_dialect",
    "dialect_form",
    "form_of",
]

_MAX_PASSES = 20


class Form(NamedTuple):
    """A canonical form, and what it rests on."""

    text: str
    cautions: frozenset[Caution] = frozenset()
    #: The names in all that was rewritten, which are taken not to be unruly macros.
    names: frozenset[str] = frozenset()

    @property
    def was_unsound(self) -> bool:
        """Whether the first release's rules may have changed what the text does."""
        return bool(self.cautions & {Caution.UNDECLARED, Caution.ARITHMETIC})


def canonicalize_c(
    text: str, *, keep: frozenset[str] = frozenset(), entry_points: frozenset[str] | None = None
) -> str:
    """The canonical form of a C file, or `text` itself if it is not C that we understand."""
    return form_of(text, Rules(keep, entry_points)).text


def comparable_dialect(text: str) -> str:
    """The form in which a C++, CUDA or OpenCL kernel is compared. Other text stays as it is."""
    return dialect_form(text, Rules(is_whole=True)).text


def dialect_form(text: str, rules: Rules) -> Form:
    """The form of such a kernel, or the text itself if it is none that we understand."""
    if may_be_dialect(text):
        with deep_stack(), contextlib.suppress(NotUnderstood, RecursionError):
            file = parse(text, rules, dialects=True)
            if file.tokens.dialect:
                # Its form may not be read again, so a tie is left to the position.
                form = _one_pass(file, rules)[0]
                return form._replace(text=form.text.replace(SCOPE, "::"))
    return Form(text)


def form_of(text: str, rules: Rules) -> Form:
    with deep_stack():
        try:
            return _fixed_point(text, rules)
        except (NotUnderstood, RecursionError):
            return Form(text)


def _fixed_point(text: str, rules: Rules) -> Form:
    """Repeat until the text recurs: a tie broken by position may go otherwise in the next pass."""
    form, tied = _one_pass(parse(text, rules), rules)
    seen, result = [text], form.text
    while tied and result not in seen:
        seen.append(result)
        if len(seen) > _MAX_PASSES:
            return Form(text)
        (result, *_), tied = _one_pass(parse(result, rules), rules)
    return form._replace(text=min(seen[seen.index(result) :]) if tied else result)


def _one_pass(file: File, rules: Rules) -> tuple[Form, bool]:
    program = build(file, rules)
    tied = arrange(program.root)
    result = render(program, choose_names(program))
    return Form(result, frozenset(program.cautions), _rewritten_names(program)), tied


def _rewritten_names(program: Program) -> frozenset[str]:
    texts, macros = program.file.tokens.texts, program.file.macros
    tokens = {token for item in program.rewritten for token in texts[item.start : item.end]}
    tokens.update(*map(macros.reach, tokens & macros.roles.keys()))
    return frozenset(filter(str.isidentifier, tokens))
