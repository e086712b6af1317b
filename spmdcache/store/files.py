"""Safe file operations, shared by cache folders and bundles."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from spmdcache.errors import SPMDError

# Without O_NONBLOCK, opening a pipe that sits where a file should would wait for ever.
READ = os.O_RDONLY | os.O_NONBLOCK
TEMPORARY_NAME = r"spmd-[0-9a-f]{16}\.tmp"


class File(NamedTuple):
    """An entry's time of last use, key and size. These sort least recently used first."""

    used: float
    key: str
    size: int


class Untrusted(SPMDError):
    """Anyone could have written these pickles, and loading a pickle runs code."""


def check_private(path: str, status: os.stat_result) -> None:
    if status.st_mode & stat.S_IWOTH:
        raise Untrusted(
            f"anyone may write to {path}, and loading a stored result can run code; "
            "use a private folder, or `chmod o-w` it if it is yours and you trust what it holds"
        )


def publish(
    path: str, chunks: Iterable[bytes | bytearray | memoryview], staging: str, mode: int = 0o600
) -> None:
    """Write a file in the folder `staging` and rename it, so `path` is never half written.

    There is no fsync: what a power cut tears fails its checksum.
    """
    temporary = f"{staging}/spmd-{os.urandom(8).hex()}.tmp"
    file = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        try:
            for chunk in chunks:
                rest = memoryview(chunk).cast("B")
                while rest:
                    rest = rest[os.write(file, rest) :]
            mark_used(file)
        finally:
            os.close(file)  # NFS reports a full disk only here
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def mark_used(file: int) -> None:
    """Set the modification time, which orders eviction: clusters mount with `noatime`.

    The time is explicit, since the file system's clock is too coarse to order a burst of calls.
    """
    now = time.time_ns()
    try:  # noqa: SIM105 - on the path of every disk hit
        os.utime(file, ns=(now, now))
    except OSError:  # a read-only cache still serves hits
        pass


def look_afresh(folder: str) -> None:
    """Have an NFS client forget that files were absent from it, which opening it does."""
    with contextlib.suppress(OSError):
        os.close(os.open(folder, READ))


def make_private_folder(path: str) -> None:
    """Make `path` and its parents private. `os.makedirs` would leave the parents to the umask."""
    parent = os.path.dirname(path)
    if parent and not os.path.exists(parent):
        make_private_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
