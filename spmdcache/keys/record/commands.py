"""What the command line of a subprocess names. What the program opens for itself is not seen."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh"})
_OPERATORS = r"[\s;&|<>()`]+"
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


def named(command: Sequence[Any], folder: Any) -> Iterator[tuple[str, str]]:
    """The kinds and names of the inputs of a command that starts in `folder`."""
    words = [os.fsdecode(each) for each in command]
    folders = [os.fsdecode(folder or "")]
    patterns: list[str] = []
    for script in [*_scripts(words)]:
        yield from (("variable", name) for name in re.findall(r"\$\{?([A-Za-z_]\w*)", script))
        script = os.path.expandvars(script)
        with contextlib.suppress(ValueError):  # the shell reports an open quote
            lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words += map(os.path.expanduser, lexer)
        words += re.split(_OPERATORS, script)
        patterns += filter(glob.has_magic, re.split(_OPERATORS, _QUOTED.sub(" ", script)))
    for word, following in itertools.pairwise(words[:]):
        if word in ("cd", "pushd", "-C") and os.path.isdir(os.path.join(folders[-1], following)):
            folders.append(os.path.join(folders[-1], following))
        elif word == "-m":  # a module of the user's, for Python
            module = following.replace(".", os.sep)
            words += f"{module}.py", os.path.join(module, "__main__.py")
    # An option may hold a file: --file=a, -fa, -Wl,a or @a.
    words += [word[2:] for word in words if word.startswith("-")]
    words += [part for word in words for part in re.split("[=,@]", word)]
    for start in folders:
        paths = [os.path.join(start, word) for word in dict.fromkeys(words)]
        for pattern in patterns:
            pattern = os.path.join(glob.escape(start), re.sub(r"\*+", "*", pattern))
            yield "glob", pattern
            paths += glob.glob(pattern)
        yield from (("file", path) for path in paths if os.path.isfile(path))


def _scripts(words: list[str]) -> Iterator[str]:
    """The texts that are given to a shell to run."""
    if not _SHELLS.isdisjoint(map(os.path.basename, words)):
        for option, script in itertools.pairwise(words):
            if re.fullmatch("-[a-z]*c", option):
                yield script
