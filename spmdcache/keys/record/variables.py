"""Which variables code picks from the environment, when it goes through all of it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

_LIKE_A_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]{2,}")
_MOST_CHARACTERS = 1 << 20


def picked(values: Iterable[object], paths: Iterable[str], words: set[str]) -> set[str]:
    """Names and patterns, from the texts and files at hand and the `words` of the code.

    If nothing says what is picked, all of the environment counts.
    """
    texts = {*_texts(values)}
    found = set()
    for name in filter(_LIKE_A_VARIABLE.fullmatch, texts):
        found.add(f"*{name}*" if name[0] == "_" or "endswith" in words else f"{name}*")
    for path in paths:
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            texts.add(file.read(_MOST_CHARACTERS))
    for text in texts:
        found.update(os.environ.keys() & set(re.findall(r"\w\w+", text)))
        found.update(re.findall(r"\{([A-Z_][A-Z0-9_]+)", text))
        if "re" in words or "fnmatch" in words:
            found.update(f"*{name}*" for name in _LIKE_A_VARIABLE.findall(text))
    if "upper" in words or "lower" in words:  # a name is put together from these
        found.update(f"*{text.upper()}*" for text in texts if re.fullmatch(r"\w{2,}", text))
    if "startswith" in words:
        found.update(f"{text}*" for text in texts if re.fullmatch(r"\w+_", text))
    return found or {"*"}


def _texts(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if type(value) is str:
            yield value
        elif type(value) in (tuple, frozenset, list, set):
            yield from (each for each in value if type(each) is str)  # type: ignore[attr-defined]
