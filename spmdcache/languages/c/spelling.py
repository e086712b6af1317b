"""Tells, with no tree and in one pass, whether two C files differ only in layout and local names.

It is for files that are too large to parse. Whatever it is unsure of is not a renaming.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from spmdcache.languages.c.tokens import WORD, NotUnderstood, stream
from spmdcache.languages.c.vocabulary import KEYWORDS, NUMBER_TYPES

_TYPES = NUMBER_TYPES | {"void", "char", "short", "int", "long", "float", "double", "unsigned"}
_AFTER_TYPE = frozenset({"*", "const", "restrict", "__restrict", "__restrict__"})
_NEVER_RENAMED = KEYWORDS | _TYPES | _AFTER_TYPE


def local_renames(a: str, b: str) -> dict[str, str] | None:
    """The locals of `a` that have another name in `b`, if nothing else tells the two apart."""
    renames: dict[str, str] = {}
    forth: dict[str, str] = {}  # one to one within a function, so that no name captures another
    back: dict[str, str] = {}
    in_macros: set[str] = set()
    try:
        for (old, is_local, depth), new in zip(_marked(a), stream(b), strict=True):
            if depth == 0 and forth and old in ";}":
                forth, back = {}, {}
            if old != new:
                if not (is_local and new.isidentifier()) or new in _NEVER_RENAMED:
                    return None
                if old in in_macros or new in in_macros:
                    return None
                renames.setdefault(old, new)
            elif old[0] == "#":
                words = WORD.findall(old)
                if any(names.get(word, word) != word for word in words for names in (forth, back)):
                    return None
                in_macros.update(words)
            if old.isidentifier() and (
                forth.setdefault(old, new) != new or back.setdefault(new, old) != old
            ):
                return None
    except (NotUnderstood, ValueError):  # the second: one has ended before the other
        return None
    return renames


def _marked(text: str) -> Iterator[tuple[str, bool, int]]:
    """Each token, whether it is surely a local, and the depth of the brackets that remain open.

    A scope may be taken to end too early, and a declaration may be missed.
    """
    scopes: list[set[str]] = []
    live: set[str] = set()
    header: set[str] = set()  # declared in the parentheses that have just closed
    last = ""
    is_typed = is_external = quotes = False
    for token, following in itertools.pairwise(itertools.chain(stream(text), [""])):
        is_local = False
        if token in ("(", "{"):
            scopes.append(header if last == ")" and token == "{" else set())
            live |= scopes[-1]
        elif token in (")", "}"):
            if not scopes:
                raise NotUnderstood("unbalanced brackets")
            header = scopes.pop()
            live -= header
        elif token == ";":
            is_external = False
        elif token == "extern":
            is_external = True
        elif token[0] == "#":
            quotes = quotes or "#" in token[1:]  # a macro may make a string of a name
        elif scopes and token.isidentifier() and token not in _NEVER_RENAMED:
            if is_typed and not is_external and following != "(" and token not in live:
                scopes[-1].add(token)
                live.add(token)
            is_local = token in live and last not in (".", "->") and not quotes
        is_typed = token in _TYPES or (is_typed and token in _AFTER_TYPE)
        last = token
        yield token, is_local, len(scopes)
