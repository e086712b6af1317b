"""What `spmdcache doctor` looks at: each process's facts, known bad set-ups, and the cache."""

from __future__ import annotations

from typing import NamedTuple


class Fault(NamedTuple):
    """A problem and its fix. `id` is for scripts, and stays when the wording changes."""

    id: str
    problem: str
    fix: str
