"""Inside a trial: listens to the cached calls, and streams them to the runner."""

from __future__ import annotations

import contextlib
import os
import pickle
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from spmdcache.keys import Part
from spmdcache.report.journal import CallEvent
from spmdcache.tools.trials.samples import Sample, sample


class Step(NamedTuple):
    """A cached call that was not made by another one's generator."""

    function: str
    site: str
    key: str


class Result(NamedTuple):
    """What a key stood for, and what was generated for it. Binaries have no samples."""

    function: str
    arguments: str
    site: str
    key: str
    parts: Mapping[str, Part]
    code: Sample | None
    raw: Sample | None


class Unrecorded(NamedTuple):
    """A call could not be recorded, so the trial proves nothing."""

    reason: str


class Recorder:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.origin = ""  # the line that asked for this trial, if any did
        self._keys: set[str] = set()
        self._latest: list[object] = []

    def emit(self, event: object) -> None:
        # One write for each event: threads and forked workers share the file.
        os.write(self._file, pickle.dumps(event))

    def call(self, event: CallEvent) -> None:
        function, arguments, site, key, parts, outcome, nested, value, raw, comparable = event
        if site.startswith("<string>"):  # the trial itself made the call
            site = self.origin or site
        if not nested:
            self.emit(Step(function, site, key))
            self._latest = [value]
        if key in self._keys:
            return
        self._keys.add(key)
        try:
            compared = comparable(value)
            is_binary = compared is None and value is not None
            code = original = None if is_binary else sample(compared)
            if code is not None and outcome == "generated" and raw is not compared:
                original = sample(raw)
            self.emit(Result(function, arguments, site, key, dict(parts), code, original))
        except Exception:
            self.emit(Unrecorded(f"{function}:\n{traceback.format_exc()}"))

    def just_returned(self, value: object) -> bool:
        return any(value is latest for latest in self._latest)


def read_events(path: Path) -> Iterator[Any]:
    """Every whole event that a trial emitted before it ended."""
    ended = contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError)
    with ended, path.open("rb") as file:
        while True:
            yield pickle.load(file)
