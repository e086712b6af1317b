"""A cache folder: one file per entry, under a size cap. Faults are raised, for `Store` to absorb.

Any number of jobs share a folder without locks. Each file appears by a rename, and the index
is only advice: it can be lost or damaged, and is then rebuilt from the entries.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from spmdcache import formats
from spmdcache.errors import SPMDError
from spmdcache.store import claims, files, index
from spmdcache.store.entry import SMALL, Entry, Unusable, encode_head, read_entry
from spmdcache.store.files import File

_SHARDS = "0123456789abcdef"
_ABANDONED_AFTER = 3600  # seconds; a younger temporary file may have a live writer
_LEFTOVER = "|".join((files.TEMPORARY_NAME, claims.NAME, claims.KNOCK_NAME))
_UNKNOWN = index.summarize("", {})


def default_path() -> str:
    import platformdirs

    with contextlib.suppress(KeyError, RuntimeError):
        if os.path.isabs(path := platformdirs.user_cache_dir("spmdcache")):
            return path
    raise SPMDError("there is no home folder to keep the cache in: set SPMD_CACHE_DIR")


def footprint(size: int) -> int:
    """What an entry's file of `size` bytes counts towards the cap."""
    return size + index.RECORD.size


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._home = os.path.join(self.path, "entries")
        self._index = f"{self._home}/index-{formats.INDEX}"
        self._found = False
        self._tidied = False
        self.vanished = False

    def path_of(self, key: str) -> str:
        return f"{self._home}/{key[0]}/{key}.spmd"

    def exists(self) -> bool:
        """Whether a cache is here. Raises if what is here may not be used as one."""
        if not self._found:
            for path in self.path, self._home:
                try:
                    status = os.stat(path)
                except FileNotFoundError:
                    return False
                if not stat.S_ISDIR(status.st_mode):
                    raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
                files.check_private(path, status)
            self._found = True
        return True

    def read(self, key: str, *, whole: bool = True, touch: bool = False) -> Entry | None:
        if not self.exists():
            return None
        path = self.path_of(key)
        try:
            file = os.open(path, files.READ)
        except FileNotFoundError:
            return None
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise Unusable("it is not a regular file")
            self._check_above(path)
            files.check_private(path, status)
            entry = read_entry(file, 0, status.st_size, key, whole=whole)
            if touch:
                files.mark_used(file)
            return entry
        except FileNotFoundError:  # another job has just deleted the cache
            return None
        finally:
            os.close(file)

    def _check_above(self, path: str) -> None:
        """Whoever may write to a folder can replace the entries below it, at any time."""
        for folder in self.path, self._home, os.path.dirname(path):
            files.check_private(folder, os.stat(folder))

    def write(self, entry: Entry, cap: float = math.inf) -> None:
        head = encode_head(entry)
        size = footprint(len(head) + memoryview(entry.payload).nbytes)
        if size > cap:
            raise SPMDError(
                f"a result of {entry.function} takes {size} bytes, "
                f"and SPMD_CACHE_SIZE allows {cap} in all"
            )
        if not self._tidied:
            self._tidied = True
            self.remove_leftovers()  # first, since they may be what fills the disk
        path = self.path_of(entry.key)
        # Joining a small entry costs less than the system call that it saves.
        chunks = [head + entry.payload] if size < SMALL else [head, entry.payload]
        if not self.exists():
            self._create(path)
        try:
            self._check_above(path)
            files.publish(path, chunks, self._home)
        except FileNotFoundError:
            self._create(path)
            self._publish(path, chunks)
        summary = index.summarize(entry.function, entry.parts)
        total = index.append(self._index, entry.key, summary, size)
        if total is None or total > cap:
            # Freeing a tenth makes the walk that rare: about ten `stat`s a write, at any size.
            self.sweep(cap, down_to=max(size, 0.9 * cap))

    def _publish(self, path: str, chunks: Sequence[bytes | bytearray | memoryview]) -> None:
        """Write into a folder that exists. Losing the file to a `cache clear` is not a fault."""
        try:
            files.publish(path, chunks, self._home)
        except FileNotFoundError:
            if not os.path.isdir(os.path.dirname(path)):
                raise

    def _create(self, path: str) -> None:
        """Make the folders above an entry's `path`."""
        self.vanished |= self._found and not os.path.isdir(self._home)
        self._found = False
        self.exists()  # raises before anything is made in a place that is not ours to use
        files.make_private_folder(os.path.dirname(path))
        self.exists()

    def claim_for(self, key: str) -> claims.Claim:
        if not self.exists():
            self._create(f"{self._home}/")
        return claims.Claim(self._home, key)

    def look_afresh(self) -> None:
        """See the entries that other nodes have just written."""
        for name in ("", *_SHARDS):
            files.look_afresh(f"{self._home}/{name}")

    def remove(self, key: str) -> None:
        Path(self.path_of(key)).unlink(missing_ok=True)  # another job may have been first

    def table(self) -> bytes:
        """The index's records, oldest first. Some may be of entries since removed."""
        try:
            with open(os.open(self._index, files.READ), "rb") as stream:
                return stream.read() or b""
        except OSError:
            return b""

    def files(self) -> Iterator[File]:
        if self.exists():
            for shard in _SHARDS:
                for name, status in _matching_files(
                    f"{self._home}/{shard}", shard + r"[0-9a-f]{31}\.spmd"
                ):
                    yield File(status.st_mtime, name[:32], status.st_size)

    def remove_leftovers(self, older_than: float = _ABANDONED_AFTER) -> int:
        """Remove the temporary files and claims of processes that were killed, and count them."""
        found = _matching_files(self._home, _LEFTOVER) if self.exists() else ()
        limit = time.time() - older_than
        leftovers = [name for name, status in found if status.st_mtime < limit]
        for name in leftovers:
            Path(self._home, name).unlink(missing_ok=True)
        return len(leftovers)

    def sweep(
        self, cap: float = math.inf, *, down_to: float = math.inf, unused_since: float = -math.inf
    ) -> list[File]:
        """Count the entries anew, evict `down_to` a size if they exceed `cap`, rebuild the index.

        Returns the evicted files, which include all that were last used before `unused_since`.
        """
        present = sorted(self.files())
        total = sum(footprint(file.size) for file in present)
        goal = min(cap, down_to) if total > cap else cap
        evicted = []
        for file in present:
            if total <= goal and file.used >= unused_since:
                break
            self.remove(file.key)
            total -= footprint(file.size)
            evicted.append(file)
        self._rebuild_index(present[len(evicted) :])
        return evicted

    def _rebuild_index(self, kept: list[File]) -> None:
        if not kept:
            Path(self._index).unlink(missing_ok=True)
            return
        known = {record.key.hex(): record.summary for record in index.records(self.table())}
        table = index.pack(
            (file.key, known.get(file.key) or self._summary(file.key), footprint(file.size))
            for file in kept
        )
        self._publish(self._index, [table])

    def _summary(self, key: str) -> bytes:
        with contextlib.suppress(SPMDError, OSError):
            if entry := self.read(key, whole=False):
                return index.summarize(entry.function, entry.parts)
        return _UNKNOWN


def _matching_files(folder: str, pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files in `folder` whose name matches `pattern`."""
    matches = re.compile(pattern).fullmatch
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as items:
        for item in items:
            if matches(item.name):
                try:
                    status = item.stat(follow_symlinks=False)
                except OSError:  # another job has just removed it
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield item.name, status
