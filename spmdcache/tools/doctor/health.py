"""Whether the disk cache can do its job. Nothing in it is created or changed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spmdcache.errors import SPMDError
from spmdcache.settings import Settings
from spmdcache.store import open_layer
from spmdcache.store.files import File
from spmdcache.store.folder import Folder, default_path
from spmdcache.store.upkeep import scan
from spmdcache.tools.doctor import Fault
from spmdcache.wording import counted

_CHECKED_ENTRIES = 500
_CHECKED_BYTES = 128 << 20
_LOW_SPACE = 16 << 20
_ELSEWHERE = "set SPMD_CACHE_DIR to a private folder that you can write to"


def cache_health(settings: Settings) -> tuple[dict[str, Any], list[Fault]]:
    """A summary, which is empty if the cache is off or cannot be read, and the faults."""
    faults = list(_layer_faults(settings))
    if settings.cache_dir == "off":
        return {}, [*faults, *_frozen_faults(settings, [])]
    try:
        folder = Folder(settings.cache_dir or default_path())
        files = list(folder.files())
        newest = _newest(files)
        damaged = sum(item.damaged for item in scan(folder, lambda _: newest, whole=True))
        if settings.frozen is not True:
            faults += _write_faults(Path(folder.path))
    except (SPMDError, OSError) as error:
        return {}, [*faults, Fault("cache-unusable", f"the cache is unusable: {error}", _ELSEWHERE)]
    if damaged:
        problem = f"the cache has {counted(damaged, 'damaged file')}"
        fix = "jobs replace them as they go; `spmdcache cache verify` lists them"
        faults.append(Fault("cache-damaged", problem, fix))
    faults += _frozen_faults(settings, files)
    summary = {
        "path": folder.path,
        "entries": len(files),
        "bytes": sum(file.size for file in files),
        "cap": settings.cache_size,
        "checked": len(newest),
        "damaged": damaged,
    }
    return summary, faults


def _frozen_faults(settings: Settings, files: list[File]) -> Iterator[Fault]:
    if settings.frozen is True and not files and not settings.cache_layers:
        problem = "SPMD_FROZEN is set and the cache is empty, so every call will fail"
        fix = "run once without SPMD_FROZEN, or name a bundle in SPMD_CACHE_LAYERS"
        yield Fault("cache-frozen-empty", problem, fix)


def _newest(files: list[File]) -> list[File]:
    """The most recently used files, up to the limits on what is checked."""
    chosen, room = [], _CHECKED_BYTES
    for file in sorted(files, reverse=True)[:_CHECKED_ENTRIES]:
        if file.size <= room:
            chosen.append(file)
            room -= file.size
    return chosen


def _write_faults(path: Path) -> Iterator[Fault]:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK | os.X_OK):
        fix = f"{_ELSEWHERE}, and name this one in SPMD_CACHE_LAYERS to keep its hits"
        yield Fault("cache-read-only", f"nothing can be stored in {path}", fix)
    elif shutil.disk_usage(nearest).free < _LOW_SPACE:
        fix = f"run `spmdcache cache prune`, or {_ELSEWHERE}"
        yield Fault("cache-full", f"the file system of {path} is nearly full", fix)


def _layer_faults(settings: Settings) -> Iterator[Fault]:
    for layer in settings.cache_layers:
        try:
            open_layer(layer)
        except (SPMDError, OSError) as error:
            fix = "correct SPMD_CACHE_LAYERS; rank 0's node must be able to read each layer"
            yield Fault("cache-layer", f"the layer {layer} is unusable: {error}", fix)
