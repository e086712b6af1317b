"""Keep loopy from opening its SQLite caches, on every rank, while it is imported."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any

from spmdcache import host


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Import loopy in this block, and it opens its disk caches only if it uses them."""
    if importlib.util.find_spec("pytools") is None:
        yield
        return
    from pytools import persistent_dict

    eager = persistent_dict.WriteOncePersistentDict
    if not issubclass(eager, _OpenedAtFirstUse):  # as it is inside a host's own block
        lazy = type(eager.__name__, (_OpenedAtFirstUse, eager), {})
        persistent_dict.WriteOncePersistentDict = lazy
    try:
        yield
    finally:
        persistent_dict.WriteOncePersistentDict = eager


class _OpenedAtFirstUse:
    """Puts off a persistent dict's `__init__` until one of its attributes is needed."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._pending = (args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_pending" not in vars(self):
            raise AttributeError(name)
        args, kwargs = vars(self).pop("_pending")
        super().__init__(*args, **kwargs)
        return getattr(self, name)

    def __del__(self) -> None:
        if "_pending" not in vars(self):
            super().__del__()  # type: ignore[misc]


integration = host.Integration(
    "loopy", "loopy", releases={}, seams={}, patch=lambda patches: None, importing=importing
)
