"""Reads a pragma inside a function, so that the variables it names can be renamed with it."""

from __future__ import annotations

import re

from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tokens import WORD, is_word
from spmdcache.languages.c.tree import Node, Place, sequence
from spmdcache.languages.c.vocabulary import OPENMP_EXPRESSIONS

_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|\w+|->|.')

#: Clauses in which keywords come first, up to a mark.
_KEYWORDS_UNTIL = {
    **dict.fromkeys(("depend", "if", "in_reduction", "lastprivate", "map", "reduction"), ":"),
    **dict.fromkeys(("schedule", "dist_schedule"), ","),
}


def read_pragma(text: str, scope: Scope) -> Node:
    """Read a pragma. A variable that we cannot tell from a keyword in it keeps its name."""
    scope.barrier()
    if not text.startswith("#pragma"):  # a condition around pragmas
        scope.reserved.update(WORD.findall(text))
        return sequence(text, "\n")
    pieces = _PIECE.findall(text)
    is_openmp = text.startswith("#pragma omp ")
    variables, keywords = _openmp_words(pieces) if is_openmp else (set(), {1, 3})
    parts: list[str | Node] = []
    for index, piece in enumerate(pieces):
        symbol = scope.lookup(piece) if index in variables else None
        if symbol is not None:
            scope.access(Place(symbol), write=False)
        elif index not in keywords:
            scope.pin_words(WORD.findall(piece))
        is_keyword = index <= 3 or (index in keywords and piece.islower())
        if is_word(piece) and not is_keyword and not scope.lookup(piece):
            scope.use_unknown(piece)
            if index in variables or not (piece.islower() or text.startswith("#pragma STDC")):
                scope.check_name(piece)
        scope.keeps_position |= piece in scope.macros.roles
        parts.append(symbol or piece)
    return sequence(*parts, "\n")


def _openmp_words(pieces: list[str]) -> tuple[set[int], set[int]]:
    """The indices of the words that are surely variables, and of those that surely are not."""
    variables: set[int] = set()
    keywords: set[int] = set()
    words: list[int] = []
    depth, clause, marked = 0, "", False
    for index, piece in enumerate(pieces):
        depth += (piece in "([") - (piece in ")]")
        if is_word(piece) and depth == 0:
            keywords.add(index)
            clause, marked = piece, False
        elif is_word(piece) and not {".", "->"} & set(pieces[index - 2 : index]):
            words.append(index)
        elif depth == 1 and not marked and piece == _KEYWORDS_UNTIL.get(clause):
            if all(pieces[word] not in ("iterator", "mapper") for word in words):
                keywords.update(words if "?" not in pieces else ())
                marked = True
            words.clear()
        elif depth == 0:
            if marked or clause in OPENMP_EXPRESSIONS:
                variables.update(words)
            elif clause in ("schedule", "default", "proc_bind"):
                keywords.update(words)
            words.clear()
    return variables, keywords
