"""Writes a run's journal: each rank's cached calls and recorded values, in order.

A rank writes `rank-<rank>.<n>.jsonl`, one JSON object a line, and keeps texts and arrays in
the `.data` file beside it; `n` counts the runs that used the folder. Both are appended to
without buffering, data first, so whatever a killed job leaves is a true prefix. The format
is described in docs/internals/formats.md, and read by `spmdcache compare`.
"""

from __future__ import annotations

import atexit
import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from spmdcache import formats, locks

if TYPE_CHECKING:
    from spmdcache.keys import Part


_log = logging.getLogger("spmdcache")
_opening = locks.new()
_journals: dict[Path, Journal] = {}


class CallEvent(NamedTuple):
    """A cached call that returned. `comparable` turns `value` into the form to compare."""

    function: str
    arguments: str
    site: str
    key: str
    parts: Mapping[str, Part]
    outcome: str  # hit, disk, generated or received
    nested: bool
    value: object
    raw: object  # the producer's own output, if it ran on this rank
    comparable: Callable[[object], object]


class Journal:
    """One rank's journal. A fault in writing it costs one warning, never the job."""

    def __init__(self, folder: Path, rank: int, size: int) -> None:
        self._folder = folder
        self._lock = locks.new()
        self._files: tuple[BinaryIO, BinaryIO] | None = None
        self._results: dict[str, dict[str, Any]] = {}
        try:
            self._files = _create(folder, rank)
        except OSError as error:
            self._give_up(error)
        header = {"format": formats.JOURNAL, "rank": rank, "size": size, "started": time.time()}
        header["keys"] = formats.CALL_KEYS
        self._write(lambda: {"type": "start", **header, "environment": _environment()})
        atexit.register(self._write, lambda: {"type": "end", "environment": _environment()})
        os.register_at_fork(after_in_child=lambda: setattr(self, "_files", None))

    def call(self, event: CallEvent) -> None:
        if event.nested:  # happens only where and when the outer call misses: not a step of the job
            return

        def entry() -> dict[str, Any]:
            names = ("function", "arguments", "site", "key", "outcome")
            line = {"type": "call", **{name: getattr(event, name) for name in names}}
            first = {} if event.key in self._results else {"parts": dict(event.parts)}
            if first or event.outcome != "hit":
                self._results[event.key] = self._result(event.comparable(event.value))
            return {**line, **self._results[event.key], **first}

        self._write(entry)

    def value(self, label: str, value: object, site: str) -> None:
        """Note a number or an array. Anything else is a `TypeError`."""
        fields, data = _encode(label, value)
        line = {"type": "value", "label": label, "site": site, **fields}
        self._write(lambda: line if data is None else {**line, "data": self._keep(data)})

    def _result(self, value: object) -> dict[str, Any]:
        from spmdcache.keys import content_digest
        from spmdcache.report.render import as_text

        text = as_text(value)[0].encode(errors="backslashreplace")
        return {"code": content_digest(value), "data": self._keep(text)}

    def _keep(self, data: bytes) -> tuple[int, int]:
        assert self._files is not None
        file = self._files[1]
        offset = file.tell()
        file.write(data)
        file.flush()
        return offset, len(data)

    def _write(self, entry: Callable[[], Mapping[str, object]]) -> None:
        with self._lock:
            if self._files is None:
                return
            try:
                self._files[0].write(json.dumps(entry()).encode() + b"\n")
                self._files[0].flush()
            except Exception as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        # Going on after a gap would shift every later step; a cut-off journal still reads.
        self._files = None
        _log.warning("the journal in %s stops here: %r", self._folder, error)


def open_journal(folder: Path, world: Callable[[], tuple[int, int]]) -> Journal:
    """The journal of this process. `world` gives its rank and the job's size."""
    with _opening:
        if folder not in _journals:
            _journals[folder] = Journal(folder, *world())
        return _journals[folder]


def _create(folder: Path, rank: int) -> tuple[BinaryIO, BinaryIO]:
    """Files that no earlier or concurrent run has."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"rank-{rank}.{run}.jsonl" for run in itertools.count(1))
    while True:
        path = next(paths)
        try:
            return path.open("xb"), path.with_suffix(".data").open("wb")
        except FileExistsError:
            continue


def _environment() -> dict[str, str]:
    from spmdcache.report.environment import describe

    return describe()


def _encode(label: str, value: object) -> tuple[dict[str, object], bytes | None]:
    kind: Any
    for kind in (int, float, complex):
        if isinstance(value, kind):
            return {"number": repr(kind(value))}, None
    import numpy

    try:
        array = numpy.asarray(value)
    except ValueError:  # ragged
        array = numpy.asarray(None)
    if array.dtype.kind not in "biufc":
        raise TypeError(
            f"record({label!r}, ...) takes a number or a rectangular array of numbers, "
            f"not this {type(value).__name__}: record its parts one by one"
        )
    return {"dtype": array.dtype.str, "shape": array.shape}, array.tobytes()
