"""Reads a pragma, so that the variables it names can be renamed with it, and put in order."""

from __future__ import annotations

import itertools
import re

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tokens import WORD, is_word
from spmdcache.languages.c.tree import COMMA, Commutative, Node, Place, sequence

_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|\w+|->|.')
#: Calls, side effects, strings, a dot with no field, and the vector in `depend(sink: i - 1, j)`.
_NOT_ONLY_VARIABLES = re.compile(r'[(="]|\+\+|--|\bsink\b|(?:\.|->) ?[:,]')
Parts = list[str | Node]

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
    parts: Parts = []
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
    if is_openmp and scope.rules.orders_sets:
        parts = _with_free_lists(pieces, parts, scope)
    return sequence(*parts, "\n")


def unread_pragma(text: str, scope: Scope) -> Node:
    """An OpenMP pragma whose words all keep their names."""
    pieces = _PIECE.findall(text)
    return sequence(*_with_free_lists(pieces, [*pieces], scope), "\n")


def _with_free_lists(pieces: list[str], parts: Parts, scope: Scope) -> Parts:
    """Let the variables of a clause change places, and so the clauses that share data."""
    if (closer := _closers(pieces)) is None:
        return parts
    # A macro is harmless only where it stands within square brackets, as a size.
    macros = scope.macros.roles.keys() & {pieces[index] for index in _outside_subscripts(pieces)}
    clauses: list[tuple[bool, Parts]] = []
    index = 0
    while index < len(pieces):
        name, opening = pieces[index], index + 1 + (pieces[index + 1 : index + 2] == [" "])
        end = closer[opening] if pieces[opening : opening + 1] == ["("] else None
        if end is None or not is_word(name):
            clauses.append((False, [parts[index]]))
            index += 1
            continue
        inner = _free_list(name, pieces[opening + 1 : end], parts[opening + 1 : end])
        if inner is None or not macros.isdisjoint(pieces[index:end]):
            clauses.append((False, parts[index : end + 1]))
        else:
            clauses.append((name in vocabulary.OPENMP_SHARING, [parts[index], "(", *inner, ")"]))
        index = end + 1
    result: Parts = []
    run: list[Node] = []
    for number, (is_free, clause) in enumerate([*clauses, (False, [])]):
        if is_free:
            run.append(sequence(*clause))
        elif not (run and clause == [" "] and clauses[number + 1][0]):
            result += [_in_any_order(run, " "), *clause] if run else clause
            run = []
    return result


def _closers(pieces: list[str]) -> dict[int, int] | None:
    """Where each bracket closes, or None if they do not nest."""
    closer, opened = {}, []
    for index, piece in enumerate(pieces):
        if piece in ("(", "["):
            opened.append(index)
        elif piece in (")", "]"):
            if not opened or pieces[opened[-1]] + piece not in ("()", "[]"):
                return None
            closer[opened.pop()] = index
    return None if opened else closer


def _outside_subscripts(pieces: list[str]) -> list[int]:
    depths = itertools.accumulate((piece == "[") - (piece == "]") for piece in pieces)
    return [index for index, depth in enumerate(depths) if not depth]


def _free_list(clause: str, pieces: list[str], parts: Parts) -> Parts | None:
    """The inside of a clause's parentheses, if it has a list whose order means nothing."""
    text = "".join(pieces)
    marks = [(n, pieces[n]) for n in _outside_subscripts(pieces) if pieces[n] in ",:"]
    colons = [index for index, mark in marks if mark == ":"]
    if len(colons) > 1 or _NOT_ONLY_VARIABLES.search(text):
        return None
    if colons and clause in vocabulary.OPENMP_LISTS_AFTER_COLON:
        start, end = colons[0] + 1, len(pieces)
    elif clause in vocabulary.OPENMP_LISTS_BEFORE_COLON:
        start, end = 0, colons[0] if colons else len(pieces)
    elif not colons and (clause in vocabulary.OPENMP_LISTS or clause in ("map", "to", "from")):
        start, end = 0, len(pieces)
    else:
        return None
    cuts = [start - 1, *(index for index, _ in marks if start <= index < end), end]
    items = [sequence(*_trimmed(parts[a + 1 : b])) for a, b in itertools.pairwise(cuts)]
    before = [*_trimmed(parts[: start - 1]), ":"] if start else []
    after = [":", *_trimmed(parts[end + 1 :])] if end < len(parts) else []
    return [*before, _in_any_order(items, ", "), *after]


def _trimmed(parts: Parts) -> Parts:
    return parts[parts[:1] == [" "] : len(parts) - (parts[-1:] == [" "])]


def _in_any_order(nodes: list[Node], separator: str) -> Node:
    node = Commutative((separator,), nodes, precedence=COMMA)
    node.height = 1
    return node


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
            if marked or clause in vocabulary.OPENMP_EXPRESSIONS:
                variables.update(words)
            elif clause in ("schedule", "default", "proc_bind"):
                keywords.update(words)
            words.clear()
    return variables, keywords
