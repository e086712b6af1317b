"""Claims: files that say "this result is being produced", so that other processes can wait for it.

A claim is advice and never a lock. It names its owner, and counts while the owner shows that it is
alive: a waiter makes a file, a knock, and the owner keeps removing that file. So a waiter needs no
clock but its own, and an owner's effort does not grow with the number of its claims.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from spmdcache import locks
from spmdcache.store import files

NAME = r"spmd-[0-9a-f]{32}\.claim"
KNOCK_NAME = r"spmd-[0-9a-f]{16}\.knock"

ANSWER_EVERY = 0.5  # seconds
DEAD_AFTER = 4.0
_NAMED_WITHIN = 1.0
_LONGEST_NAP = 0.1
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_OWNER = re.compile(rb"([0-9a-f]{16}) (\S+) ([1-9]\d{0,8})\n")


class Owner(NamedTuple):
    token: str
    machine: str  # within which `pid` means something
    pid: int


_UNNAMED = Owner("0" * 16, "", 0)  # of a claim that is half written or damaged; it never answers


class Claim(NamedTuple):
    folder: str
    key: str

    @property
    def path(self) -> str:
        return f"{self.folder}/spmd-{self.key}.claim"

    def owner(self) -> Owner | None:
        """None if nobody holds it, or if it cannot be read."""
        text = _read(self.path)
        found = _OWNER.fullmatch(text or b"")
        if found is None:
            return None if text is None else _UNNAMED
        return Owner(found[1].decode(), found[2].decode(errors="replace"), int(found[3]))


class _Process:
    """The claims that this process holds, and its answers to knocks."""

    def __init__(self, *, parent_holds: bool = False) -> None:
        self.token = os.urandom(8).hex()
        self.held: dict[object, Claim] = {}  # by what each was taken for
        self.parent_holds = parent_holds  # and may be waiting for this process
        self.timers: dict[str, _Timer] = {}  # by folder
        self.is_answering = False


_lock = locks.new()
_process = _Process()


def _forked() -> None:
    global _process
    _process = _Process(parent_holds=any_held())


os.register_at_fork(after_in_child=_forked)


def any_held() -> bool:
    return bool(_process.held) or _process.parent_holds


def take(claim: Claim, purpose: object) -> bool:
    """Claim it until `release(purpose)`. False if another process has; `OSError` if none can."""
    with _lock:
        try:
            file = os.open(claim.path, _NEW, 0o600)
        except FileExistsError:
            return claim in _process.held.values()
        _process.held[purpose] = claim
        try:
            os.write(file, f"{_process.token} {_machine()} {os.getpid()}\n".encode())
        finally:
            os.close(file)
        if claim.folder not in _process.timers:
            _process.timers[claim.folder] = _Timer(_knock(claim.folder, _process.token))
        if not _process.is_answering:
            with contextlib.suppress(RuntimeError):  # no more threads
                _thread.start_new_thread(_answer, (_process,))
                _process.is_answering = True
        return True


def purposes() -> list[Any]:
    return [*_process.held]


def release(purpose: object) -> None:
    with _lock:
        if claim := _process.held.get(purpose):
            _remove(claim.path)
            del _process.held[purpose]


def wait(claim: Claim, at_most: float, despite: Callable[[Any], bool] = lambda _: False) -> None:
    """Return when its present owner has released it, or has stopped answering.

    Or at once, if this process holds a claim: then no waits can form a cycle. The caller answers
    for those whose purposes it says to wait `despite`.
    """

    def is_free() -> bool:
        return not _process.parent_holds and all(map(despite, purposes()))

    start = answered = time.monotonic()
    first, knocked = claim.owner(), None
    while first and is_free() and not _is_ancestor(first):
        owner, now = claim.owner(), time.monotonic()
        if owner != first:
            _remove(_knock(claim.folder, first.token))
            if first != _UNNAMED:
                break
            first = owner
            continue
        knock = _knock(claim.folder, first.token)
        with contextlib.suppress(OSError), open(os.open(knock, _NEW, 0o600), "wb") as file:
            file.write(os.urandom(8).hex().encode())
        # Another waiter may have knocked again since the answer, but then the content is new.
        if (content := _read(knock)) != knocked:
            knocked, answered = content, now
        elif content is None or now - start > at_most:  # a folder that cannot be written
            break
        if now - answered > (_NAMED_WITHIN if first == _UNNAMED else DEAD_AFTER) or _has_ended(
            first
        ):
            _remove_all_of(first, claim.folder)
            break
        time.sleep(min(max((now - start) / 16, 1e-3), _LONGEST_NAP))


def _remove_all_of(owner: Owner, folder: str) -> None:
    """So that a dead process is waited for once, however many claims it had."""
    with contextlib.suppress(OSError):
        for name in filter(re.compile(NAME).fullmatch, os.listdir(folder)):
            if (claim := Claim(folder, name[5:37])).owner() == owner:
                _remove(claim.path)
    _remove(_knock(folder, owner.token))


def _answer(process: _Process) -> None:
    """In a thread, which ends when there is nothing to answer for."""
    while True:
        time.sleep(ANSWER_EVERY)
        with _lock:
            folders = {claim.folder for claim in process.held.values()}
            for folder in process.timers.keys() - folders:
                process.timers.pop(folder).delete()
            if not folders:
                process.is_answering = False
                return
        for folder in folders:
            files.look_afresh(folder)
            _remove(_knock(folder, process.token))


class _Timer:
    """Answers knocks while C code holds the GIL: Linux calls `unlink` on a thread of its own."""

    def __init__(self, knock: str) -> None:
        self._id = ctypes.c_void_p()
        self._libc, event = _unlinking(knock)
        if self._libc and self._libc.timer_create(1, event, ctypes.byref(self._id)):  # monotonic
            self._libc = None
        if self._libc:
            period = divmod(int(ANSWER_EVERY * 1e9), 10**9)
            self._libc.timer_settime(self._id, 0, struct.pack("4l", *period, *period), None)

    def delete(self) -> None:
        if self._libc:
            self._libc.timer_delete(self._id)


_paths: list[object] = []  # never freed: a timer's thread may outlast the timer


@functools.cache
def _unlinking(path: str) -> tuple[Any, bytes]:
    """The library of timers, and a `sigevent` of the kind `SIGEV_THREAD` that unlinks `path`."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            unlink = ctypes.cast(ctypes.CDLL(None).unlink, ctypes.c_void_p).value
            _paths.append(text := ctypes.create_string_buffer(os.fsencode(path)))
            event = struct.pack("PiiP", ctypes.addressof(text), 0, 2, unlink)
            return ctypes.PyDLL("librt.so.1"), event.ljust(64, b"\0")
    return None, b""


@functools.cache
def _machine() -> str:
    """What is equal for processes that see the same process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return os.urandom(8).hex()


def _has_ended(owner: Owner) -> bool:
    """Whether it is known for certain, which spares the wait after a job was killed here."""
    if owner.machine == _machine():
        with contextlib.suppress(PermissionError):
            try:
                os.kill(owner.pid, 0)
            except ProcessLookupError:
                return True
    return False


def _is_ancestor(owner: Owner) -> bool:
    """Its generator may have started this process, and be waiting for it."""
    pid = os.getpid() if owner.machine == _machine() else 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        while pid not in (0, owner.pid):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return 0 != pid == owner.pid


def _knock(folder: str, token: str) -> str:
    return f"{folder}/spmd-{token}.knock"


def _read(path: str) -> bytes | None:
    try:
        with open(os.open(path, files.READ), "rb", buffering=0) as file:
            return file.read(256)
    except OSError:
        return None


def _remove(path: str) -> None:
    try:  # noqa: SIM105 - on the path of every miss
        os.unlink(path)
    except OSError:
        pass
