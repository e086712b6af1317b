"""Telling whether two sources are one program in different spellings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from spmdcache.engine.observers import phase
from spmdcache.keys.parts import Input, Inputs, hexdigest
from spmdcache.native.command import CompileCommand

if TYPE_CHECKING:
    from spmdcache.languages.c import Form

# Literals and comments are matched only so that the digits in them are not.
_NUMBER = re.compile(
    r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|/\*.*?\*/|//[^\n]*|\b(\d[\w.]*)""", re.DOTALL
)
_LINE_MARK = re.compile(r"^[ \t]*#[ \t]*(?:line[ \t]+)?\d+", re.MULTILINE)
_OWN_LINE = ("__LINE__", "__builtin_LINE", "__builtin_COLUMN")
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
        self._values = {macro[1]: macro[2] or "1" for macro in macros if macro}
        #: It is read as C++. That takes a sign in the text too, such as `extern "C"`.
        self.is_cxx = command.is_cxx
        #: With the text, this decides the canonical digest.
        self.macros = " ".join(sorted(macro[0] for macro in macros if macro) + ["++"] * self.is_cxx)
        # Whether every letter may count, so that the text is its own canonical form.
        self.is_literal = not (canonical and command.suffix == ".c" and all(macros)) or bool(
            any(word in text or word in self.keep for word in _OWN_LINE)
            or command.values("-include", "-imacros", "-Wp,", "-x", "@")
        )
        self._known = [self.text_digest]
        if not self.is_literal:
            self._known = _known(self.text_digest, self.macros)

    @cached_property
    def sketch(self) -> str:
        """Cheap, and equal wherever the canonical form is: the numbers in it, in any order."""
        return _numbers(_LINE_MARK.sub("", self.text))

    @property
    def is_parsed(self) -> bool:
        """Whether `canonical_digest` costs nothing."""
        return bool(self._known)

    @property
    def canonical_digest(self) -> str:
        """Equal for the spellings of one program, and for nothing else."""
        if not self._known:
            with phase("canonicalize"):
                self.learn(_digest(self._form(), self.sketch))
        return self._known[0]

    def former_digest(self) -> str:
        """The digest by fewer rules. It is the first release's, wherever that was surely sound."""
        return _digest(self._form(orders_sets=False), _numbers(self.text))

    def released_digest(self) -> str | None:
        """The first release's digest, or None if it stood for programs with other guards too."""
        from spmdcache.languages.c import Caution

        if self.is_literal:
            return self.text_digest
        form = self._form(released=True)
        is_sound = Caution.ARITHMETIC not in form.cautions
        return text_digest(_numbers(self.text) + form.text) if is_sound else None

    def hides_standard(self, inputs: Inputs) -> bool:
        """Whether one of the user's headers stands in for one that the canonical form knows."""
        from spmdcache.languages.c.vocabulary import STANDARD_HEADERS

        return any(inputs.get(Input("header", name)) for name in STANDARD_HEADERS)

    def is_told_apart(self, headers: Sequence[str], *, released: bool = False) -> bool:
        """Whether a macro in these texts can tell it from another source with its digest."""
        if self.is_literal or not headers:
            return False
        if self.is_cxx and not released:  # a header may overload what we take to be known
            return True
        from spmdcache.languages.c.headers import HeaderMacros

        macros = HeaderMacros(headers, self.text, self.keep)
        if macros.count_lines():
            return True
        unruly = macros.unruly()
        return bool(unruly and unruly & (self._form(released=released).names | self.keep))

    def _form(self, *, released: bool = False, orders_sets: bool = True) -> Form:
        from spmdcache.languages.c import Rules, dialect_form, form_of
        from spmdcache.languages.c.libraries import is_library_name

        values = self._values.items()
        plain = [name for name, v in values if v[0] in ".0123456789" or is_library_name(v)]
        is_new = orders_sets and not released
        rules = Rules(
            self.keep,
            defined=frozenset(plain),
            as_key=True,
            released=released,
            orders_sets=is_new,
            is_whole=is_new,
        )
        return (dialect_form if self.is_cxx and is_new else form_of)(self.text, rules)

    def learn(self, canonical_digest: str) -> None:
        """Take the digest from the store or from another rank, to avoid parsing."""
        self._known[:] = [canonical_digest]


def _numbers(text: str) -> str:
    return text_digest(" ".join(sorted(filter(None, _NUMBER.findall(text)))))


def _digest(form: Form, sketch: str) -> str:
    # The mark keeps it from the first release's key, under which other programs merged.
    return text_digest("!" * bool(form.cautions) + sketch + form.text)


source_of = lru_cache(maxsize=64)(Source)


@lru_cache(maxsize=1 << 16)
def _known(text_digest: str, macros: str) -> list[str]:
    """Holds a text's canonical digest, once there is one, for longer than the text is held."""
    return []
