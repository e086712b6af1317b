"""The second level of a key: a record of what a generation really used.

A `Walk` takes a `Snapshot` of the values that a function can reach.
A `Recorder` watches it run, for the code, files and variables that only show then.
`History` remembers what generations themselves changed, such as memos.
A `Generation` makes a record of all these, and a `Subject` checks one.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spmdcache.keys.record.generation import Change, Generation
    from spmdcache.keys.record.history import History, history_of
    from spmdcache.keys.record.recorder import inherit, inherit_files
    from spmdcache.keys.record.snapshot import Probe, Snapshot
    from spmdcache.keys.record.subject import Record, Subject, inputs_of, phrase
    from spmdcache.keys.record.walk import Walk

__all__ = ["Change", "Generation", "History", "Probe", "Record", "Snapshot", "Subject", "Walk"]
__all__ += ["history_of", "inherit", "inherit_files", "inputs_of", "phrase"]
_HOMES = ("generation", "history", "recorder", "snapshot", "subject", "walk")


def __getattr__(name: str) -> object:
    """All is loaded at the first use. A program that only runs hosts' steps never needs it."""
    if name not in __all__:
        raise AttributeError(name)
    for home in _HOMES:
        members = vars(importlib.import_module(f"{__name__}.{home}"))
        globals().update({each: members[each] for each in __all__ if each in members})
    return globals()[name]
