"""Telling whether two sources are one program in different spellings."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache

from spmdcache.engine.observers import phase
from spmdcache.keys.parts import hexdigest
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
    return hexdigest(encode(text))


class Source:
    """A text, and digests of it that are worked out when they are needed.

    The canonical form only identifies it. What is compiled is the text itself, so that the
    compiler's messages are about lines that the user wrote.
    """

    def __init__(self, text: str, command: CompileCommand, canonical: bool) -> None:
        self.text = text
        self.command = command
        self.canonical = canonical
        self.text_digest = text_digest(text)
        # The canonical form knows only the macros that the source itself defines.
        macros = [_ONE_TOKEN_MACRO.fullmatch(value) for value in command.values("-D")]
        self.keep = frozenset(name for macro in macros if macro for name in macro.groups() if name)
        # Whether every letter may count, so that the text is its own canonical form.
        self.is_literal = not (canonical and command.suffix == ".c" and all(macros)) or bool(
            "__LINE__" in text or command.values("-include", "-imacros", "-Wp,", "-x", "@")
        )
        self._known = [self.text_digest] if self.is_literal else _known(self.text_digest, self.keep)

    @cached_property
    def sketch(self) -> str:
        """Cheap, and equal wherever the canonical form is: the numbers in it, in any order."""
        return text_digest(" ".join(sorted(filter(None, _NUMBER.findall(self.text)))))

    @property
    def is_parsed(self) -> bool:
        """Whether `canonical_digest` costs nothing."""
        return bool(self._known)

    @property
    def canonical_digest(self) -> str:
        """Equal for the spellings of one program, and for nothing else."""
        if not self._known:
            with phase("canonicalize"):
                self.learn(text_digest(self.sketch + canonicalize(self.text, keep=self.keep)))
        return self._known[0]

    def learn(self, canonical_digest: str) -> None:
        """Take the digest from the store or from another rank, to avoid parsing."""
        self._known[:] = [canonical_digest]


source_of = lru_cache(maxsize=64)(Source)


@lru_cache(maxsize=1 << 16)
def _known(text_digest: str, keep: frozenset[str]) -> list[str]:
    """Holds a text's canonical digest, once there is one, for longer than the text is held."""
    return []
