"""Reads the files given to `diff` and `doctor`, within limits. Archives are never unpacked."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from spmdcache.errors import SPMDError
from spmdcache.languages.c.tokens import MAX_NESTING

MAX_FILE = 16 << 20
MAX_DISTINCT = 128 << 20  # all different texts together
MAX_TOTAL = 4 << 30  # a folder or an unpacked archive, equal files included
MAX_FILES = 200_000
MAX_FOLDER_DEPTH = 16

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,  # zipfile's word for a password or an unknown compression
    UnicodeError,
)
_STEPS = dict.fromkeys("({[", 1) | dict.fromkeys(")}]", -1)
_COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?(?:\*/|\Z)|//[^\n]*|"(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?""", re.DOTALL
)


class InputError(SPMDError):
    """A file that `diff` or `doctor` was given cannot be used."""


class _Member(NamedTuple):
    name: PurePosixPath
    size: int
    open: Callable[[], IO[Any]]


def read_file(path: Path) -> str:
    with path.open("rb") as file:
        return _decode(file.read(MAX_FILE + 1), str(path))


def read_tree(path: Path, wanted: Callable[[PurePosixPath], bool]) -> dict[PurePosixPath, str]:
    """The wanted files of a folder or archive, by relative name. Equal texts are one object."""
    if path.is_dir():
        return _read(_in_folder(path), path, wanted)
    with path.open("rb") as file:
        try:
            return _read(_in_archive(file, path), path, wanted)
        except _DAMAGE as error:
            reason = str(error).partition(":\n")[0]  # tarfile lists every method that it tried
            raise InputError(
                f"{path} is a damaged archive ({reason}): pack its folder again, with tar or zip"
            ) from None


def _read(
    members: Iterator[_Member], where: Path, wanted: Callable[[PurePosixPath], bool]
) -> dict[PurePosixPath, str]:
    texts: dict[PurePosixPath, str] = {}
    decoded: dict[bytes, str] = {}
    total = distinct = 0
    for count, member in enumerate(members, 1):
        total += member.size
        _require(count <= MAX_FILES, where, f"has more than {MAX_FILES:,} files")
        _require(total <= MAX_TOTAL, where, f"holds more than {MAX_TOTAL >> 30} GiB")
        deep = f"has folders nested more than {MAX_FOLDER_DEPTH} deep"
        _require(len(member.name.parts) <= MAX_FOLDER_DEPTH + 1, where, deep)
        if member.name.name.startswith(".") or not wanted(member.name):  # macOS adds `._*`
            continue
        with member.open() as file:
            content = file.read(MAX_FILE + 1)
        if content not in decoded:
            decoded[content] = _decode(content, f"{member.name} in {where}")
            distinct += len(content)
            many = f"holds more than {MAX_DISTINCT >> 20} MiB of different kernels"
            _require(distinct <= MAX_DISTINCT, where, many)
        texts[member.name] = decoded[content]
    return texts


def _require(within: bool, where: Path, complaint: str) -> None:
    if not within:
        raise InputError(f"{where} {complaint}, which is the limit: name one dump, or two files")


def _in_folder(root: Path) -> Iterator[_Member]:
    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(folder, name) for name in files):
            if path.is_file():  # reading a named pipe would wait for ever
                name = PurePosixPath(path.relative_to(root))
                yield _Member(name, path.stat().st_size, partial(open, path, "rb"))


def _in_archive(file: IO[bytes], path: Path) -> Iterator[_Member]:
    start = file.read(262)
    file.seek(0)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                if not info.is_dir():
                    name = PurePosixPath(info.filename.replace("\\", "/"))
                    yield _Member(name, info.file_size, partial(archive.open, info))
    elif start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or start.endswith(b"ustar"):
        with tarfile.open(fileobj=file) as tar:
            for entry in tar:
                if entry.isfile() or entry.islnk():
                    name = PurePosixPath(entry.name)
                    yield _Member(name, entry.size, partial(_open_entry, tar, entry))
            tar.fileobj.read(1 << 20)  # the compression's checksum comes after the last member
    else:
        raise InputError(
            f"{path} is not a folder, a tar archive or a zip archive; to compare kernels, name two"
        )


def _open_entry(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    with contextlib.suppress(KeyError):
        if file := tar.extractfile(entry):
            return file
    raise tarfile.ReadError(f"{entry.name} links to a file that is missing")


def _decode(content: bytes, name: str) -> str:
    """Decode text, undoing what editors and mail change: byte order marks and line ends."""
    if len(content) > MAX_FILE:
        raise InputError(f"{name} is larger than {MAX_FILE >> 20} MiB, the limit for one file")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bytes that are not UTF-8 stay apart from each other: they may be in a string literal.
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise InputError(f"{name} is not text: name two source files, or one folder or archive")
    if _bracket_depth(text) > MAX_NESTING:
        raise InputError(f"{name} nests brackets more than {MAX_NESTING:,} deep, the limit")
    text = re.sub(r"\r\n?", "\n", text)
    return text if not text or text.endswith("\n") else text + "\n"


def _bracket_depth(text: str) -> int:
    brackets = re.sub(r"[^(){}\[\]]+", "", _COMMENT_OR_LITERAL.sub("", text))
    return max(itertools.accumulate(map(_STEPS.__getitem__, brackets)), default=0)
