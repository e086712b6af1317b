"""The ways in which Python lets a running generator be watched. All are off between generations.

The audit hook sees files that are opened and folders that are listed. It is not told of `stat`,
of the environment or of modules that are already loaded, so those functions are wrapped.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import inspect
import linecache
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from spmdcache import locks

_TOOL = 4  # of sys.monitoring: debuggers, coverage and profilers have 0 to 2
_AUDITED = frozenset(
    {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "exec", "subprocess.Popen"}
    | {"os.system", "os.fork", "_thread.start_new_thread", "ctypes.dlopen", "sqlite3.connect"}
    | {"glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"}
)
# Before 3.12 each call costs, so only a small generation is followed call by call.
_MOST_EVENTS = 5000
_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")


class Listener(Protocol):
    def hears(self, thread: int) -> bool: ...
    def event(self, name: str, arguments: tuple[Any, ...], frame: types.FrameType) -> None: ...
    def started(self, frame: types.FrameType) -> bool:
        """Code has begun to run. Returns whether that need not be told again."""


listeners: list[Listener] = []

_lock = locks.new()
_busy = threading.local()
_monitoring: Any = getattr(sys, "monitoring", None)
_environment_keys: dict[int, str] = {}  # those that iterating it gave out, by id

# An audit hook is for good, and is called for each `id()`. Between generations this one is a C
# function that does nothing, which costs the rest of the program least.
_audit_hook = functools.partial(operator.is_)
_is_audited = False
# Without the GIL, another thread may be calling it while it is changed: nothing may be freed.
_NO_KEYWORDS: dict[str, object] = {}


def add(listener: Listener) -> bool:
    """Start telling `listener` what happens. Returns whether it hears of all code that runs."""
    with _lock:
        if not listeners:
            _install()
        listeners.append(listener)
        return _follow_calls()


def remove(listener: Listener) -> None:
    with _lock:
        listeners[:] = [each for each in listeners if each is not listener]  # a signal may end add
        is_nested = any(each.hears(threading.get_ident()) for each in listeners)
        if type(profile := sys.getprofile()) is _Profile:
            if not is_nested:
                sys.setprofile(None)
            profile.ours = profile.outer.pop() if profile.outer else None
        if not listeners:
            _uninstall()


def tell(name: str, *arguments: Any, depth: int = 2) -> None:
    """Pass an event on, unless a listener's own work caused it."""
    if listeners and not getattr(_busy, "now", False):
        _busy.now = True
        try:
            thread, frame = threading.get_ident(), sys._getframe(depth)
            for listener in listeners[:]:
                if listener.hears(thread):
                    listener.event(name, arguments, frame)
        finally:
            _busy.now = False


def _audit(name: str, arguments: tuple[Any, ...]) -> None:
    if name in _AUDITED and sys._getframe().f_back is not None:
        tell(name, *arguments)


def _started(frame: types.FrameType) -> bool:
    if getattr(_busy, "now", False):
        return False
    _busy.now = True
    try:
        thread = threading.get_ident()
        return all([each.hears(thread) and each.started(frame) for each in listeners[:]])  # noqa: C419
    finally:
        _busy.now = False


def _monitor(code: types.CodeType, offset: int) -> object:
    known = listeners[:]  # one that another thread adds meanwhile has yet to hear of this code
    return _monitoring.DISABLE if _started(sys._getframe(1)) and listeners == known else None


class _Profile:
    def __init__(self) -> None:
        self._left: float = _MOST_EVENTS
        self.told: dict[int, types.CodeType] = {}
        # The frame in which the generator has called us. That work counts for a tenth.
        self.ours: types.FrameType | None = None
        self.outer: list[types.FrameType | None] = []  # the same, of the generators around it

    def __call__(self, frame: types.FrameType, event: str, argument: object) -> None:
        self._left -= 1 if self.ours is None else 0.1
        if self._left < 0 and not getattr(_busy, "now", False):  # or nobody would hear of it
            sys.setprofile(None)
            tell("untraced")
        elif event == "call":
            if self.ours is None and _is_ours(frame) and not _is_ours(frame.f_back):
                self.ours = frame
            if id(code := frame.f_code) not in self.told and _started(frame):
                self.told[id(code)] = code
        elif frame is self.ours and event == "return":
            self.ours = None


def _is_ours(frame: types.FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_filename.startswith(_PACKAGE)


def _follow_calls() -> bool:
    if _monitoring is not None:
        if _monitoring.get_tool(_TOOL) is None:
            _monitoring.use_tool_id(_TOOL, "spmdcache")
            _monitoring.register_callback(_TOOL, _monitoring.events.PY_START, _monitor)
        if _monitoring.get_tool(_TOOL) != "spmdcache":
            return False
        _monitoring.restart_events()
        _monitoring.set_events(_TOOL, _monitoring.events.PY_START)
        return True
    profile: object = sys.getprofile()
    if profile is None and not sum(each.hears(threading.get_ident()) for each in listeners) > 1:
        sys.setprofile(_Profile())
    elif type(profile) is _Profile:
        profile.told.clear()
        profile.outer.append(profile.ours)
        profile.ours = None
    return type(sys.getprofile()) is _Profile


def _wrap(owner: Any, name: str, event: str) -> tuple[Any, str, Callable[..., Any]]:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("dir_fd"):
            tell(event, *args)
        return original(*args, **kwargs)

    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in supported:
            supported.add(wrapper)
    return owner, name, wrapper


def _wrappers() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    environment: Any = os._Environ
    bootstrap: Any = importlib._bootstrap
    get, iterate = environment.__getitem__, environment.__iter__
    import_, import_module = builtins.__import__, bootstrap._gcd_import

    def get_variable(self: Any, key: Any) -> Any:
        if _environment_keys.get(id(key)) is not key:  # a copy is not a read
            tell("variable", key)
        return get(self, key)

    def list_variables(self: Any) -> Iterator[Any]:
        tell("variables")
        for key in iterate(self):
            _environment_keys[id(key)] = key
            yield key

    def importing(name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            module = import_(name, *args, **kwargs)
        except ModuleNotFoundError as error:
            tell("find", error.name)
            raise
        if len(args) < 4 or not args[3]:  # a relative import is written out in the code
            tell("import", name)
        return module

    def importing_by_name(*args: Any, **kwargs: Any) -> Any:
        try:
            module = import_module(*args, **kwargs)
        except ModuleNotFoundError as error:
            tell("find", error.name)
            raise
        tell("import", getattr(module, "__name__", ""))
        return module

    yield from (_wrap(os, name, "stat") for name in ("stat", "lstat", "access"))
    yield _wrap(os, "readlink", "readlink")
    yield _wrap(os, "getcwd", "getcwd")
    yield _wrap(inspect, "findsource", "source")
    yield _wrap(linecache, "getlines", "lines")
    yield _wrap(importlib.util, "_find_spec", "find")
    yield environment, "__getitem__", get_variable
    yield environment, "__iter__", list_variables
    yield builtins, "__import__", importing
    yield bootstrap, "_gcd_import", importing_by_name


# Each is an owner, a name, what it was when it was wrapped, and the wrapper.
_patches: list[tuple[Any, str, Any, Any]] = []


def _install() -> None:
    global _is_audited
    if not _patches or any(getattr(owner, name) is not old for owner, name, old, _ in _patches):
        _patches[:] = [(owner, name, getattr(owner, name), new) for owner, name, new in _wrappers()]
    for owner, name, _, wrapper in _patches:
        setattr(owner, name, wrapper)
    if not _is_audited:
        _is_audited = True
        _audit_with(operator.is_)
        sys.addaudithook(_audit_hook)
    _audit_with(_audit)


def _audit_with(function: Callable[..., object]) -> None:
    _audit_hook.__setstate__((function, (), _NO_KEYWORDS, None))  # type: ignore[attr-defined]


def _uninstall() -> None:
    if _monitoring is not None and _monitoring.get_tool(_TOOL) == "spmdcache":
        _monitoring.set_events(_TOOL, 0)
    _audit_with(operator.is_)
    for owner, name, original, wrapper in _patches:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)
    _environment_keys.clear()
