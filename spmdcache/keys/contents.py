"""The digest of a file's content."""

from __future__ import annotations

import hashlib
import os
import stat
import time

_SAMPLE = 1 << 18
_CLOCK_TICK_NS = 2_000_000_000  # the coarsest that file systems stamp files with

# By path: the file's stamp, and what was worked out from it.
_digests: dict[str, tuple[tuple[int, ...], str]] = {}


def file_digest(path: str, *, sampled: bool = False) -> str:
    """Of a regular file, or else nothing. The file is read again only if it has changed."""
    try:  # not `suppress`, which costs as much as the `stat`
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            stamp = (sampled, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            known, digest = _digests.get(path, ((), ""))
            if known != stamp:
                # A file this young can be written again without its stamp changing.
                settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
                digest = _sample(path, status.st_size) if sampled else hash_file(path)
                _digests[path] = (stamp if settled else (), digest)
            return digest
    except (OSError, ValueError):
        pass
    return ""


def hash_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _sample(path: str, size: int) -> str:
    """A compiler can be 100 MB. Its two ends hold the build id and the section table."""
    if size <= 2 * _SAMPLE:
        return hash_file(path)
    with open(path, "rb") as file:
        head = file.read(_SAMPLE)
        file.seek(-_SAMPLE, os.SEEK_END)
        return hashlib.sha256(b"%d:%b%b" % (size, head, file.read())).hexdigest()[:32]
