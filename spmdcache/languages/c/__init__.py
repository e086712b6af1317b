"""Canonical C.

The text is split into tokens and parsed by pycparser. From that we build a tree with dependences,
colour its nodes by structure, sort statements and operands, choose names, and print it.
"""

from __future__ import annotations

from spmdcache.languages.c.ordering import arrange
from spmdcache.languages.c.parser import parse
from spmdcache.languages.c.printer import choose_names, render
from spmdcache.languages.c.program import build
from spmdcache.languages.c.stack import deep_stack
from spmdcache.languages.c.tokens import NotUnderstood
from spmdcache.languages.c.tree import Rules

__all__ = ["canonicalize_c"]

_MAX_PASSES = 20


def canonicalize_c(
    text: str, *, keep: frozenset[str] = frozenset(), entry_points: frozenset[str] | None = None
) -> str:
    """The canonical form of a C file, or `text` itself if it is not C that we understand."""
    with deep_stack():
        try:
            return _fixed_point(text, Rules(keep, entry_points))
        except (NotUnderstood, RecursionError):
            return text


def _fixed_point(text: str, rules: Rules) -> str:
    """Repeat until the text recurs: a tie broken by position may go otherwise in the next pass."""
    seen = [text]
    for _ in range(_MAX_PASSES):
        result, tied = _one_pass(seen[-1], rules)
        if not tied:
            return result
        if result in seen:
            return min(seen[seen.index(result) :])
        seen.append(result)
    return text


def _one_pass(text: str, rules: Rules) -> tuple[str, bool]:
    program = build(parse(text), rules)
    tied = arrange(program.root)
    return render(program, choose_names(program)), tied
