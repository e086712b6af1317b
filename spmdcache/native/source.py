"""Telling whether two sources are one program in different spellings."""

from __future__ import annotations

import hashlib
import re
from functools import cached_property

from spmdcache.engine.petsc import phase
from spmdcache.languages.canonical import canonicalize
from spmdcache.native.command import CompileCommand

# Literals and comments are matched only so that the digits in them are not.
_NUMBER = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|/\*.*?\*/|//[^\n]*|\b(\d[\w.]*)""", re.DOTALL
)
_ONE_TOKEN_MACRO = re.compile(r"(\w+)(?:=([\w.]*))?")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_digest(text: str) -> str:
    return hashlib.sha256(encode(text)).hexdigest()[:32]


class Source:
    """A text, and digests of it that are worked out when they are needed.

    The canonical form only identifies it. What is compiled is the text itself, so that the
    compiler's messages are about lines that the user wrote.
    """

    def __init__(self, text: str, recipe: CompileCommand, *, respell: bool) -> None:
        self.text = text
        self.recipe = recipe
        self.respell = respell

    @cached_property
    def keep(self) -> frozenset[str] | None:
        """The names that flags give a meaning to, or `None` if every letter may count.

        The canonical form knows only the macros that the source itself defines.
        """
        if not self.respell or self.recipe.suffix != ".c" or "__LINE__" in self.text:
            return None
        macros = [_ONE_TOKEN_MACRO.fullmatch(value) for value in self.recipe.values("-D")]
        if not all(macros) or self.recipe.values("-include", "-imacros", "-Wp,", "-x", "@"):
            return None
        return frozenset(name for macro in macros if macro for name in macro.groups() if name)

    @cached_property
    def digest(self) -> str:
        return text_digest(self.text)

    @cached_property
    def sketch(self) -> str:
        """Cheap, and equal wherever `meaning` is: the numbers in the code, in any order."""
        return text_digest(" ".join(sorted(filter(None, _NUMBER.findall(self.text)))))

    @cached_property
    def meaning(self) -> str:
        """Equal for the spellings of one program, and for nothing else. It costs a parse."""
        if self.keep is None:
            return self.digest
        with phase("canonicalize"):
            return text_digest(self.sketch + canonicalize(self.text, keep=self.keep))
