"""Work on a whole cache, for the `cache` commands. Unlike a job's store, this raises faults."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from spmdcache.errors import SPMDError
from spmdcache.store.bundle import Bundle, write_bundle
from spmdcache.store.entry import Entry, NewerFormat, Unusable
from spmdcache.store.files import File
from spmdcache.store.folder import Folder, footprint

# Given the files about to be worked through, yields them, and may show how far it is.
Progress = Callable[[Sequence[File]], Iterable[File]]


class Scanned(NamedTuple):
    """A stored file with its entry, or with the reason why it has none."""

    file: File
    entry: Entry | None
    fault: SPMDError | OSError | None

    @property
    def damaged(self) -> bool:
        """Whether the file is faulty. A newer release's entry is unusable, but not damaged."""
        return self.fault is not None and not isinstance(self.fault, NewerFormat)

    def matches(self, globs: Sequence[str]) -> bool:
        """Whether its function has one of these names; with no globs, everything matches."""
        if not globs or self.entry is None:
            return not globs
        name = self.entry.function
        return any(name == glob or fnmatch.fnmatchcase(name, glob) for glob in globs)


def scan(place: Folder | Bundle, progress: Progress, *, whole: bool = False) -> Iterator[Scanned]:
    """Read every entry in the order of the keys, without marking any as used."""
    for file in progress(sorted(place.files(), key=lambda file: file.key)):
        try:
            if entry := place.read(file.key, whole=whole):
                yield Scanned(file, entry, None)
        except (SPMDError, OSError) as fault:
            yield Scanned(file, None, fault.with_traceback(None))


def remove(folder: Folder, files: Sequence[File]) -> None:
    for file in files:
        folder.remove(file.key)
    folder.sweep()


def export(
    folder: Folder, path: str, globs: Sequence[str], progress: Progress
) -> tuple[list[File], int]:
    """Write the valid entries to a bundle. Returns them, and how many were unusable."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise SPMDError(f"{path} is not a regular file: name the bundle's file, as in warm.spmd")
    if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise SPMDError(f"cannot write {path}: its folder does not exist")
    exported: list[File] = []
    unusable: list[File] = []

    def entries() -> Iterator[Entry]:
        for item in scan(folder, progress, whole=True):
            if item.entry is None:
                unusable.append(item.file)
            elif item.matches(globs):
                exported.append(item.file)
                yield item.entry

    write_bundle(os.path.realpath(path), entries())
    return exported, len(unusable)


def import_(folder: Folder, bundle: Bundle, cap: int, progress: Progress) -> list[File]:
    """Copy a bundle's entries into `folder`, once all of them have passed their checksum."""
    needed = sum(footprint(file.size) for file in bundle.files())
    if needed > cap:
        raise SPMDError(
            f"{bundle.path} holds {needed} bytes, and SPMD_CACHE_SIZE allows {cap}: "
            "raise it, or read the bundle in place by naming it in SPMD_CACHE_LAYERS"
        )
    for _ in _verified(bundle, progress):
        pass
    imported = []
    for file, entry in _verified(bundle, progress):
        if not _holds_newer(folder, file.key):
            folder.write(entry)  # the cap waits, or it could evict the bundle's own
            imported.append(file)
    folder.sweep(cap)
    return imported


def _verified(bundle: Bundle, progress: Progress) -> Iterator[tuple[File, Entry]]:
    for file, entry, fault in scan(bundle, progress, whole=True):
        if entry is None:
            raise Unusable(
                f"cannot use {bundle.path}: its entry {file.key} is unusable, as {fault}"
            )
        yield file, entry


def _holds_newer(folder: Folder, key: str) -> bool:
    try:
        folder.read(key, whole=False)
    except SPMDError as fault:
        return isinstance(fault, NewerFormat)
    return False
