"""Any result as text that can be read and diffed, the same under every hash seed."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterator
from typing import Any

from spmdcache.languages import languages_with
from spmdcache.report.structure import any_members, brief, descend, is_array, members

MAX_CHARACTERS = 32 << 20
_MAX_ENTRIES = 100_000  # of one array, or bytes of one binary

_C_FUNCTION = re.compile(r"\)\s*+(?:/[/*].{0,200}+\s*+)?\{")
_PYTHON_FUNCTION = re.compile(r"^[ \t]*def \w+\(", re.MULTILINE)


def as_text(value: object) -> tuple[str, str]:
    """`value` as the content of a file, and that file's suffix. Source text stays as it is."""
    if found := _language_text(value):
        text, suffix = found
    elif type(value) is str:
        text, suffix = value, _suffix(value)
    else:
        text, suffix = _listing(value), ".txt"
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}\n... cut off after {MAX_CHARACTERS:,} characters\n"
    return text, suffix


def _suffix(text: str) -> str:
    if _PYTHON_FUNCTION.search(text):
        return ".py"
    return ".c" if _C_FUNCTION.search(text) else ".txt"


def _language_text(value: object) -> tuple[str, str] | None:
    for language in languages_with("text", value):
        if (text := language.call("text", value)) is not NotImplemented:
            return text, language.suffix
    return None


def _listing(value: object) -> str:
    lines, size = [], 0
    for line in _lines(value):
        lines.append(line + "\n")
        size += len(line) + 1
        if size > MAX_CHARACTERS:
            break
    return "".join(lines)


def _lines(root: object) -> Iterator[str]:
    pending = [("result", root)]
    seen: dict[int, tuple[str, object]] = {}  # holds the objects, so that no address is reused
    while pending:
        path, value = pending.pop()
        if id(value) in seen:
            yield f"{path} is {seen[id(value)][0]}"
        elif found := _language_text(value):
            yield from _block(path, found[0])
        elif (held := any_members(value)) is None:
            yield from _leaf(path, value)
        else:
            yield f"{path}: {type(value).__qualname__}"
            # Whether equal tuples of constants are one object is an accident.
            if type(value) is not tuple or any(members(item) for _, item in held):
                seen[id(value)] = path, value
            pending += [(descend(path, step), item) for step, item in reversed(held)]


def _block(path: str, text: str) -> tuple[str, str]:
    return f"{path} =", "    " + text[:MAX_CHARACTERS].replace("\n", "\n    ")


def _leaf(path: str, value: Any) -> Iterator[str]:
    if type(value) is str and "\n" in value:
        yield from _block(path, value)
    elif is_array(value) and value.ndim:
        yield f"{path} = {brief(value)}"
        entries = map(str, value.flat[:_MAX_ENTRIES])
        width = value.shape[-1] if 0 < value.shape[-1] <= 8 else 4
        while row := list(itertools.islice(entries, width)):
            yield "    " + ", ".join(row)
        if value.size > _MAX_ENTRIES:
            yield _rest(value.tobytes())
    elif type(value) in (bytes, bytearray) and len(value) > 32:
        yield f"{path} = {len(value):,} bytes"
        for start in range(0, min(len(value), _MAX_ENTRIES), 32):
            yield f"    {bytes(value[start : start + 32])!r}"
        if len(value) > _MAX_ENTRIES:
            yield _rest(value)
    else:
        yield f"{path} = {brief(value)}"


def _rest(content: bytes) -> str:
    return f"    ... and more; SHA-256 of the whole: {hashlib.sha256(content).hexdigest()}"
