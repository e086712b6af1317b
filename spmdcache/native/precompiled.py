"""Precompiled headers, for the many builds whose sources start with the same heavy `#include`.

GCC only. A source's first lines are replaced by one `#include` of a header that holds them, so the
compiler sees the same tokens on the same lines, whether or not it accepts the precompiled form.

A precompiled header belongs to one process and is in no key. It is an open file without a name,
so nothing is left of it when the process ends, even by SIGKILL.
"""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from spmdcache import locks
from spmdcache.keys.contents import file_digest
from spmdcache.native.command import CompileCommand
from spmdcache.native.inputs import identify, names_in

HEADER = "spmdcache-prefix.h"

# Making one costs what two to four builds save. Each later attempt waits four times as long.
_PLAIN_BUILDS = 2
_HEAVY = 1 << 20  # bytes of headers
_MOST_HELD = 4  # each may take 30 MB
_MOST_COUNTED = 256

_DIRECTIVE = re.compile(r'#\s*(?:include\s*[<"]([^<>"\\]+)[>"]|define\s[^\\/?]*)')
_NO_TOKENS = re.compile(r"|//[^\\?]*|/\*[^*]*\*/")
_ISO_C = re.compile(
    r"(assert|complex|ctype|errno|fenv|float|inttypes|limits|math|std[a-z]+|string|tgmath|time)\.h"
)
# These put the headers' names in the object, or read or write more than the one source.
_UNSUITED = re.compile(
    r"@.*|-g(?!0$).*|-(x|M|include|imacros|Wp,|Xpre|save-temps|-).*|.*\.(c|cc|cpp|cxx|s|S)"
    r"|-f(lto|profile|sanitize|test-coverage|plugin|no-pch|pch).*"
)
# GCC does not save what other pragmas, such as `pack`, have left in force.
_HARMLESS = re.compile(r"GCC (diagnostic|push_options|pop_options|unroll|ivdep)\b.*|omp simd.*")
_OPTIONS = re.compile(r"GCC (target|optimize)\b.*")


class Prefix(NamedTuple):
    """The first lines of a source, and all else that decides what they mean."""

    setting: tuple[object, ...]
    text: str


class Precompiled:
    """`file`, made from `prefix` by reading `headers`, which were looked for in `folders`."""

    def __init__(self, prefix: Prefix, file: Path, headers: list[str], folders: list[str]) -> None:
        self.prefix, self.headers = prefix, headers
        self._folders = _searched(headers, folders)
        self._state = self._present()
        self._file = file.open("rb")

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def place(self, folder: Path) -> None:
        """Let a compiler find it as `HEADER` in this folder."""
        (folder / HEADER).write_text(self.prefix.text)
        link = f"/proc/{os.readlink('/proc/self')}/fd/{self._file.fileno()}"
        (folder / f"{HEADER}.gch").symlink_to(link)

    def is_current(self) -> bool:
        """Whether no header has changed, and no file has come that could hide one."""
        return self._present() == self._state

    def _present(self) -> list[object]:
        return [*map(file_digest, self.headers), *map(names_in, self._folders)]


def _searched(headers: list[str], folders: list[str]) -> list[str]:
    """Where a new file could hide a header. `<sub/a.h>` is looked for in each folder's `sub`."""
    found = {*map(os.path.dirname, headers)}
    roots = {*map(Path, (*folders, *found))}
    below = {
        Path(each).relative_to(root) for each in found for root in roots & {*Path(each).parents}
    }
    below.update(*(each.parents for each in below))
    places = {root / part for root in roots for part in below}
    return sorted(map(str, roots.union(filter(os.path.isdir, places))))


_lock = locks.new()
_held: dict[Prefix, Precompiled] = {}
_builds: collections.Counter[Prefix] = collections.Counter()  # that read heavy headers themselves
_attempts: collections.Counter[Prefix] = collections.Counter()


class Source:
    """A source, and the ways in which it could start with a precompiled header."""

    def __init__(self, text: str, command: CompileCommand) -> None:
        self._text = text
        self._ends: dict[Prefix, int] = {}  # longest first
        words = (*command.compiler[1:], *command.unkeyed_flags, *command.flags)
        words += () if command.linker else command.link_flags
        if command.suffix == ".c" and not any(map(_UNSUITED.fullmatch, words)):
            words = tuple(word for word in words if not word.startswith("-l"))
            compiler = (command.compiler[0], *map(identify, command.compiler))
            setting = (compiler, words, frozenset(os.environ.items()), _current_folder())
            for start, end in reversed([*_prefixes(text)]):
                self._ends[Prefix(setting, start)] = end

    def held(self) -> Precompiled | None:
        return next(filter(None, map(_held.get, self._ends)), None)

    def due(self) -> Prefix | None:
        """The prefix that has become worth precompiling. Only one thread is told."""
        with _lock:
            for prefix in self._ends:
                if _builds[prefix] >= _PLAIN_BUILDS * 4 ** _attempts[prefix]:
                    _attempts[prefix] += 1
                    for shorter in self._ends:
                        del _builds[shorter]
                    return prefix
        return None

    def count(self, headers: Iterable[str]) -> None:
        """Note a build that had to read these headers."""
        if self._ends and sum(map(os.path.getsize, headers)) >= _HEAVY:
            with _lock:
                if len(_builds) > _MOST_COUNTED:
                    _builds.clear()
                _builds.update(self._ends.keys())

    def after(self, prefix: Prefix) -> str:
        """The text to compile with the precompiled `prefix`."""
        end = self._ends[prefix]
        return f'#include "{HEADER}"' + "\n" * self._text.count("\n", 0, end) + self._text[end:]


def hold(made: Precompiled) -> None:
    with _lock:
        _held[made.prefix] = made
        if len(_held) > _MOST_HELD:
            del _held[next(iter(_held))]


def drop(made: Precompiled) -> None:
    with _lock:
        _held.pop(made.prefix, None)


def survives(preprocessed: str) -> bool:
    """Whether all that the pragmas of this text leave in force is saved in a precompiled header."""
    depth = 0
    for pragma in re.findall(r"^\s*#pragma +(.*)", preprocessed, re.MULTILINE):
        depth += pragma.startswith("GCC push_options") - pragma.startswith("GCC pop_options")
        if not (_HARMLESS.fullmatch(pragma) or (depth > 0 and _OPTIONS.fullmatch(pragma))):
            return False
    return depth == 0


def _prefixes(text: str) -> Iterator[tuple[str, int]]:
    """The leading directives up to each new header that is not ISO C's, and where they end."""
    lines: list[str] = []
    for found in re.finditer(r"([ -~\t]*)\n|(?s:.)", text):
        if found[1] is None:  # the last line, or one with a character that may be special
            return
        line = found[1].strip()
        if directive := _DIRECTIVE.fullmatch(line):
            is_new = directive[1] and not _ISO_C.fullmatch(directive[1]) and line not in lines
            lines.append(line)
            if is_new:
                yield "\n".join([*lines, ""]), found.end()
        elif not _NO_TOKENS.fullmatch(line):
            return


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return ""
