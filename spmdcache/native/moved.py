"""Libraries that were built when the host's environment lay at another path.

Their keys leave that path out, and their inputs record it. Installers rewrite it inside headers
and programs, so a file counts as unchanged if it is as recorded once the old path is put back.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from spmdcache.keys.contents import file_digest
from spmdcache.keys.parts import Input, Inputs
from spmdcache.native.command import CompileCommand, with_folders

INSTALLED = "installed in"  # the kind of input; its name is a place in `installed_in`


class Move:
    """From the folders that a build recorded to those of today's command."""

    def __init__(self, command: CompileCommand, recorded: Inputs) -> None:
        pairs = (
            (recorded.get(Input(INSTALLED, str(place)), now), now)
            for place, now in enumerate(command.installed_in)
        )
        self._forth = {then: now for then, now in pairs if then != now}
        self._back = {now: then for then, now in self._forth.items()}

    def __bool__(self) -> bool:
        return bool(self._forth)

    def path_now(self, path: str) -> str:
        return with_folders(path, self._forth)

    def text_then(self, text: str) -> str:
        return with_folders(text, self._back)

    def digest_then(self, path: str, *, sampled: bool = False) -> str:
        digest = file_digest(path, sampled=sampled)
        return digest and _digest_then(path, digest, sampled, tuple(self._back.items()))


@functools.lru_cache(maxsize=4096)
def _digest_then(path: str, digest: str, sampled: bool, back: tuple[tuple[str, str], ...]) -> str:
    with contextlib.suppress(OSError):
        text = os.fsdecode(Path(path).read_bytes())
        if (then := _rewritten(text, dict(back))) != text:
            with tempfile.NamedTemporaryFile(prefix="spmdcache-") as file:
                file.write(os.fsencode(then))
                file.flush()
                return file_digest(file.name, sampled=sampled)
    return digest


def _rewritten(text: str, folders: Mapping[str, str]) -> str:
    """In a binary file each string keeps its room, which the NULs behind it fill."""
    if "\0" not in text:
        return with_folders(text, folders)
    string = rf"(?:{'|'.join(map(re.escape, folders))})[^\0]*\0+"

    def rewrite(found: re.Match[str]) -> str:
        content = os.fsencode(with_folders(found[0].rstrip("\0"), folders))
        return os.fsdecode(content.ljust(len(os.fsencode(found[0])), b"\0"))

    return re.sub(string, rewrite, text)


def load_dependencies(data: bytes, command: CompileCommand) -> None:
    """If `data` looks for its libraries at the old path, load them from the new one first."""
    for path in _libraries(data, command):
        with contextlib.suppress(OSError):  # if `data` needs it, its own loading will say so
            ctypes.CDLL(path)


def _libraries(data: bytes, command: CompileCommand) -> Iterator[str]:
    roots = [os.path.join(root, "") for root in command.installed_in]
    if moved := tuple(root for root in roots if os.fsencode(root) not in data):
        for name in command.values("-l"):
            file = name[1:] if name.startswith(":") else f"lib{name}.so"
            paths = (os.path.join(folder, file) for folder in command.values("-L"))
            if (path := next(filter(os.path.exists, paths), "")).startswith(moved):
                yield path
