"""Reads the journal of one run out of a folder that `spmdcache.report.journal` wrote."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spmdcache import formats
from spmdcache.errors import SPMDError
from spmdcache.ranks import named

Line = dict[str, Any]

_NAME = re.compile(r"rank-(\d+)\.(\d+)\.jsonl")
_FIELDS: dict[str, dict[str, type]] = {
    "start": {"size": int, "started": float, "environment": dict},
    "call": {"function": str, "arguments": str, "site": str, "key": str, "code": str, "data": list},
    "value": {"label": str, "site": str},
    "end": {"environment": dict},
}


class JournalError(SPMDError):
    """A folder holds no journal that can be trusted to be one run's."""


class RankJournal:
    """One rank's file. `ended` and `environment` are final once `steps` is exhausted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = next(self._entries(), None)
        if self.header is not None and self.header["type"] != "start":
            raise JournalError(f"{path} is not a journal: it lacks its first line")
        self.environment: dict[str, str] = self.header["environment"] if self.header else {}
        self.keys = self.header.get("keys", 1) if self.header else None  # the key scheme
        self.ended = False
        self.parts: dict[str, dict[str, list[str]]] = {}

    def steps(self) -> Iterator[Line]:
        data = self.path.with_suffix(".data")
        available = data.stat().st_size if data.exists() else 0
        for entry in self._entries():
            if sum(entry.get("data", ())) > available:  # cut off in the data file
                return
            if "parts" in entry:
                self.parts[entry["key"]] = entry["parts"]
            if entry["type"] == "end":
                self.ended, self.environment = True, entry["environment"]
            elif entry["type"] != "start":
                yield entry

    def data(self, entry: Line) -> bytes:
        offset, length = entry["data"]
        with self.path.with_suffix(".data").open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def _entries(self) -> Iterator[Line]:
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):  # otherwise the job was killed while writing it
                    yield self._parse(line, number)

    def _parse(self, line: bytes, number: int) -> Line:
        try:
            entry: Line = json.loads(line)
            if entry["type"] == "start" and entry["format"] != formats.JOURNAL:
                raise JournalError(
                    f"{self.path} has format {entry['format']}, and this spmdcache reads format"
                    f" {formats.JOURNAL}: compare it with the version that wrote it"
                )
            if all(isinstance(entry[name], cls) for name, cls in _FIELDS[entry["type"]].items()):
                return entry
        except (ValueError, KeyError, TypeError):
            pass
        raise JournalError(f"{self.path} is damaged at line {number}")


class RunJournal:
    """The latest run in `folder`. A rank that had nothing to write is not in `ranks`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        files = _files(folder)
        if not files:
            raise JournalError(f"{folder} holds no journal: run the job with SPMD_JOURNAL={folder}")
        self.size = _latest_size(files)
        files = {rank: journals for rank, journals in files.items() if rank < self.size}
        self._require_one_run(files)
        self.ranks = {rank: journals[-1] for rank, journals in files.items()}
        self.runs = max(map(len, files.values()))

    def _require_one_run(self, files: dict[int, list[RankJournal]]) -> None:
        """The newest files are one run's if every rank has written in each run of this size."""
        counts = defaultdict(list)
        for rank, journals in files.items():
            sizes = [each.header["size"] if each.header else self.size for each in journals]
            counts[sizes.count(self.size) if sizes[-1] == self.size else 0].append(rank)
        if len(counts) > 1:
            raise JournalError(
                f"{self.folder} was used by several runs, and the newest files of"
                f" {named(sorted(counts[min(counts)]))} may be an earlier run's:"
                " give each run a folder of its own"
            )


def _latest_size(files: dict[int, list[RankJournal]]) -> int:
    headers = {rank: header for rank in files if (header := files[rank][-1].header)}
    if not headers:  # killed before any first line was complete
        return max(files) + 1
    # Every run has a rank 0, whose files are numbered in order, whatever the clocks say.
    latest = headers.get(0) or max(headers.values(), key=lambda header: header["started"])
    return int(latest["size"])


def _files(folder: Path) -> dict[int, list[RankJournal]]:
    """Each rank's journals, oldest first."""
    matches = filter(None, (_NAME.fullmatch(path.name) for path in folder.iterdir()))
    files = defaultdict(list)
    for rank, _, name in sorted((int(each[1]), int(each[2]), each[0]) for each in matches):
        files[rank].append(RankJournal(folder / name))
    return dict(files)
