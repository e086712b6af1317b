"""The disk tier: one writable folder over read-only layers. No MPI, and no unpickling.

A fault here costs time and one warning, never the job.
"""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from spmdcache.errors import SPMDError
from spmdcache.store.bundle import Bundle
from spmdcache.store.entry import Entry, NewerFormat, Unusable
from spmdcache.store.folder import Folder, default_path

if TYPE_CHECKING:
    from pathlib import Path

    from spmdcache.keys import Part
    from spmdcache.settings import Settings
    from spmdcache.store.claims import Claim

__all__ = ["Entry", "Store", "open_layer", "open_store"]

_log = logging.getLogger("spmdcache")
_FAULTS = (OSError, SPMDError)


def open_store(settings: Settings) -> Store:
    """The process's one store for these settings, so that each fault is reported once."""
    return _shared(settings.cache_dir, settings.cache_layers, settings.cache_size)


def open_layer(path: str | os.PathLike[str]) -> Folder | Bundle:
    """The folder or bundle at `path`, to read. Raises if it is neither."""
    if not os.path.isdir(path):
        return Bundle(path)
    folder = Folder(path)
    if not folder.exists():
        raise Unusable("it holds no spmdcache entries")
    return folder


class Store:
    """Loads and saves entries for a job. It turns every fault into a miss and a warning."""

    def __init__(
        self, path: Path | Literal["off"] | None, layers: tuple[Path, ...], cap: int
    ) -> None:
        self._cap = cap
        self._faults: dict[str, str] = {}  # the first of each place
        self._refused: dict[str, Unusable] = {}  # by key, until it is saved again
        self._folder: Folder | None = None
        self._layers: list[Folder | Bundle] = []
        try:
            self._folder = None if path == "off" else Folder(path or default_path())
        except SPMDError as error:
            self._warn("the cache", error)
        for layer in layers:
            try:
                self._layers.append(open_layer(layer))
            except _FAULTS as error:
                self._warn(f"the layer {layer} (SPMD_CACHE_LAYERS)", error)
        self._places = [self._folder, *self._layers] if self._folder else self._layers

    def load(self, key: str, *, layers_only: bool = False) -> Entry | None:
        """The first valid entry for `key`: the folder's, else a layer's."""
        if not layers_only and (folder := self._folder):
            try:
                if entry := folder.read(key, touch=True):
                    return entry
            except Unusable as error:
                self._refused[key] = error.with_traceback(None)  # its frames hold the payload
                _log.info("not using %s: %s", folder.path_of(key), error)
            except _FAULTS as error:
                self._warn(self._name(folder), error)
        for layer in self._layers:
            try:
                if entry := layer.read(key):
                    return entry
            except Unusable as error:
                self._refused.setdefault(key, Unusable(str(error)))
                self._warn(self._name(layer), f"the entry {key} is passed over, as {error}")
            except _FAULTS as error:
                self._warn(self._name(layer), error)
        return None

    def save(self, entry: Entry) -> None:
        folder = self._folder
        if not folder or not self._cap or isinstance(self._refused.get(entry.key), NewerFormat):
            return
        try:
            folder.write(entry, self._cap)
        except _FAULTS as error:
            self._warn(self._name(folder), error)
            return
        self._refused.pop(entry.key, None)
        if folder.vanished:
            self._warn(self._name(folder), "it was deleted during the run, and is made anew")

    def claim_for(self, key: str) -> Claim | None:
        """The claim on producing `key`, unless what this process produces may not reach others."""
        folder = self._folder
        if not folder or not self._cap or self._name(folder) in self._faults:
            return None
        try:
            return folder.claim_for(key)
        except _FAULTS:  # loading or saving reports it
            return None

    def discard(self, key: str) -> bool:
        """Remove an entry. False if it can still be loaded, from a place that is read-only."""
        if folder := self._folder:
            try:
                if folder.read(key, whole=False):
                    folder.remove(key)
            except Unusable:
                pass  # never served, and perhaps a newer release's
            except _FAULTS as error:
                self._warn(self._name(folder), error)
        return self.load(key) is None

    def explain_miss(self, function: str, parts: Mapping[str, Part]) -> str:
        """Why nothing was found: how this call differs from the nearest that is stored."""
        from spmdcache.store.explain import explain

        reason = explain(function, parts, self._places, self._refused)
        faults = (f"{place}: {fault}" for place, fault in list(self._faults.items()))
        return "; ".join([reason, *faults])

    def _name(self, place: Folder | Bundle) -> str:
        if place is self._folder:
            return f"the cache {place.path} (SPMD_CACHE_DIR)"
        return f"the layer {place.path} (SPMD_CACHE_LAYERS)"

    def _warn(self, place: str, fault: object) -> None:
        if place not in self._faults:
            self._faults[place] = text = getattr(fault, "strerror", None) or str(fault)
            _log.warning("%s is not fully usable: %s. The job goes on.", place, text)


_shared = functools.lru_cache(maxsize=32)(Store)
