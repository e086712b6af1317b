"""Watching one generation: which of the user's code ran, and what it read from outside."""

from __future__ import annotations

import contextlib
import functools
import glob
import inspect
import linecache
import os
import re
import sys
import threading
import time
import tokenize
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from spmdcache.keys.access import accesses
from spmdcache.keys.bytecode import scan
from spmdcache.keys.contents import file_digest
from spmdcache.keys.namespaces import is_own_module
from spmdcache.keys.origin import is_installed, is_installers, package_of
from spmdcache.keys.parts import Input, Inputs, text_part
from spmdcache.keys.record import commands, files, hooks, libraries

_DEVICES = ("/proc/", "/dev/", "/sys/")
_SYSTEM = ("/etc/", "/bin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/lib/", "/usr/share/", "/run/")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_IMPORTING = {"_find_and_load", "exec_module", "get_code"}
# What these modules read is for their own purposes, and does not reach a result.
_BYSTANDERS = frozenset(
    {"linecache", "logging", "tempfile", "traceback", "warnings", "subprocess", "ctypes"}
    | {"bdb", "pdb", "coverage", "pydevd", "debugpy", "_pytest", "platform", "multiprocessing"}
)
# These read a variable because their caller named it.
_PASSING_ON = frozenset({"os", "_collections_abc", "collections", "string", "configparser"})
_LAUNCHING = frozenset(
    {"__init__", "run", "call", "check_call", "check_output", "getoutput", "getstatusoutput"}
)
_GLOBS = frozenset({"glob.glob/2", "pathlib.Path.glob", "pathlib.Path.rglob"})
_GLOBBING = frozenset(
    {"glob", "rglob", "_iglob", "select_wildcard", "select_recursive", "select_exists"}
)
_GLOB_OPTIONS = ("dir_fd", "include_hidden", "recurse_symlinks")
_MAKO_MODULE = frozenset({"_magic_number", "_template_filename"})


class Reach(Protocol):
    """The values that a generation can reach, which grow as the recorder finds roots."""

    def covers(self, code: types.CodeType) -> bool: ...
    def ignores(self, code: types.CodeType) -> bool: ...
    def owns(self, path: str) -> bool: ...
    def uses(self, packages: set[str]) -> bool: ...
    def extend(self, module: str, path: str) -> None: ...
    def extend_to_everything(self) -> None: ...


class Recorder:
    def __init__(self, reach: Reach) -> None:
        self.inputs: dict[Input, str] = {}
        self.inherited: dict[Input, str] = {}  # from cached calls inside
        self.readers: dict[Input, set[int]] = {}  # the code that was running, by its ids
        self.unopened: set[Input] = set()  # files of which only the time or size was asked
        self.packages: set[str] = set()
        self.problems: dict[str, str] = {}
        self.lists_variables = self.starts_programs = False
        self._reach = reach
        self._written: set[str] = set()
        self._derived: set[str] = set()  # whether these were there makes no difference
        self._sought: set[str] = set()  # files that the user's code did not find
        self._defaults: dict[str, str] = {}  # those that it read later, with their names
        self._folder = files.working_folder()
        self._knows_patterns = True  # of all globs so far
        self._loaders: set[int] = set()  # those of `libraries` that ran
        self._known: set[str] = set()  # modules whose import has been heard of
        self._is_traced = True
        self._base: types.FrameType | None = None
        self._thread = threading.get_ident()
        self._bystanders = {
            thread.ident for thread in threading.enumerate() if "PoolExecutor" not in thread.name
        } - {self._thread}

    def run(self, work: Callable[[], Any]) -> Any:
        start = time.time_ns()
        self._base = sys._getframe()
        hits = libraries.hits()
        if not isinstance(os.environ, os._Environ):  # a stand-in does not tell what is read
            self.inputs[Input("variable", "*")] = files.variable("*")
        try:
            if not hooks.add(self):
                self.event("untraced", (), sys._getframe())
            result = work()
            self._look_behind_libraries(hits)
            return result
        finally:
            hooks.remove(self)
            self._base = None  # another thread may still be telling of an event
            self._forget_own_files(start)

    def _look_behind_libraries(self, hits: dict[Any, int]) -> None:
        behind = libraries.behind(hits)
        for name in libraries.outdated(hits):
            self.problems[name] = "it holds what its files no longer say"
        for key, (_, read, packages) in [*libraries.loaders.items()]:
            if key in self._loaders:
                behind |= read
            elif not self._is_traced and (packages & self.packages or self._reach.uses(packages)):
                behind |= {used: state for used, state in read.items() if used.kind != "variable"}
        self.inputs = behind | self.inputs

    def hears(self, thread: int) -> bool:
        return thread not in self._bystanders

    def _frames(self, frame: types.FrameType | None) -> Iterator[types.FrameType]:
        while frame is not None and frame is not self._base:
            yield frame
            frame = frame.f_back

    # Code.

    def started(self, frame: types.FrameType) -> bool:
        module = frame.f_globals.get("__name__")
        if type(module) is not str or _is_library(module):
            if id(frame.f_code) in libraries.loaders:
                self._loaders.add(id(frame.f_code))
            elif module == "multiprocessing.process" and frame.f_code.co_name == "start":
                self.event("untraced", (), frame)  # unless it is a fork, nothing else tells of it
            return True
        code = frame.f_code
        if module not in sys.modules and not code.co_filename.endswith(".py"):
            return True  # nothing to record, as for a named tuple's constructor
        if self._reach.covers(code):
            return True
        for caller in self._frames(frame):
            if _package(caller) in _BYSTANDERS or self._reach.ignores(caller.f_code):
                return False  # it may yet be called in earnest
        self._ran(code, module, frame.f_globals)
        return True

    def _ran(self, code: types.CodeType, module: str, namespace: dict[str, Any]) -> None:
        is_loaded = getattr(sys.modules.get(module), "__dict__", None) is namespace
        is_loaded &= module != "<run_path>"  # that is gone when the file has run
        qualname, path = code.co_qualname, code.co_filename
        if is_loaded and "<" not in qualname:
            self._reach.extend(module, qualname)
            if self._reach.covers(code):
                return
        if is_loaded and qualname != "<module>":
            for name in {access.root.name for access in accesses(code).outside} & namespace.keys():
                self._reach.extend(module, name)
        if os.path.isfile(path) and path.endswith(".py") and not is_installers(path):
            in_file = files.code_in_file(path, qualname)
            self._add(Input("code in", f"{self._name(path)}:{qualname}"), " ".join(in_file), None)
            if is_loaded and scan(code).digest not in in_file:
                self.problems[f"{module}.{qualname}"] = f"it ran, and is no longer in {path}"
        elif is_loaded and "__file__" not in namespace and not path.startswith("<string"):
            self.problems[qualname] = "it ran, and has neither a name nor a file to be found by"

    # Everything else.

    def event(self, name: str, arguments: tuple[Any, ...], frame: types.FrameType) -> None:
        if name == "import":
            self._imported(arguments[0], frame)
        elif name in ("untraced", "os.fork", "_thread.start_new_thread"):
            if self._is_traced and not (name[0] == "_" and hasattr(sys, "monitoring")):
                self._is_traced = False
                self._reach.extend_to_everything()
        elif name == "inputs":
            for used, state in arguments[0].items():
                is_path = used.kind in files.ON_PATHS
                self.inherited[Input(used.kind, self._name(used.name)) if is_path else used] = state
        elif name == "os.mkdir" and os.path.isdir(arguments[0]) and self._caller(frame):
            self._derived.add(_absolute(arguments[0]))  # what is in it is not the generation's
        elif name in ("os.mkdir", "os.rename"):
            self._written.add(_absolute(arguments[name == "os.rename"]))
        elif name == "open" and (arguments[2] or 0) & _WRITING:
            self._written.add(_absolute(arguments[0]))
        elif name in ("subprocess.Popen", "os.system"):
            self.starts_programs = True
            if self._caller(frame.f_back) is not None:
                command = arguments[1:3] if len(arguments) > 1 else (["sh", "-c", *arguments], "")
                for kind, each in commands.named(*command):
                    if kind == "variable":
                        self._add(Input(kind, each), files.variable(each), frame)
                    else:
                        self._path(kind, each, frame, by_user=False)
        elif name == "ctypes.dlopen":
            by_user = self._caller(frame.f_back if _package(frame) == "ctypes" else frame)
            if by_user and os.sep in str(arguments[0]):  # else the loader looks for it
                self._path("file", arguments[0], frame, by_user)
        elif name == "exec":
            self._executed(arguments[0], frame)
        elif name == "lines":
            self._lines(arguments, frame)
        elif (by_user := self._caller(frame)) is not None:
            self._read(name, arguments, frame, by_user)

    def _caller(self, frame: types.FrameType | None) -> bool | None:
        """Whether the user's code did this, or a library for it. None: it is no input at all."""
        by_user = True
        for each in self._frames(frame):
            package, function = _package(each), each.f_code.co_name
            if "importlib" in package and function in _IMPORTING:
                return None
            if package == "spmdcache":
                if each.f_globals is not vars(hooks):
                    return None if _is_pipeline(each) else by_user
            elif package in _BYSTANDERS and not (package == "subprocess" and self._is_launch(each)):
                return None
            elif not is_installed(package):
                return None if self._reach.ignores(each.f_code) else by_user
            elif package not in sys.stdlib_module_names:
                by_user = False
        return by_user

    def _is_launch(self, frame: types.FrameType) -> bool:
        return frame.f_code.co_name in _LAUNCHING

    def _read(
        self, name: str, arguments: tuple[Any, ...], frame: types.FrameType, by_user: bool
    ) -> None:
        if name in ("variable", "variables"):
            readers = (each for each in self._frames(frame) if _package(each) not in _PASSING_ON)
            reader = next(readers, frame)
            is_named = reader.f_code.co_qualname.startswith("expandvars")
            if is_named or _package(reader) not in sys.stdlib_module_names:
                self.lists_variables |= name == "variables" and by_user
                if name == "variable" and isinstance(arguments[0], (str, bytes)):
                    variable = os.fsdecode(arguments[0])
                    self._add(Input("variable", variable), files.variable(variable), frame)
        elif name == "find":
            if by_user and type(module := arguments[0]) is str:
                self._add(Input("importable", module), files.importable(module), frame)
        elif name in _GLOBS:
            self._globbed(name, arguments, frame, by_user)
        elif self._is_summed_up(frame, by_user):
            pass
        elif name == "getcwd":
            self._add(Input("working folder", self._folder), "-", frame)
        elif name == "readlink":  # links above the project differ between machines
            if self._reach.owns(_absolute(arguments[0])):
                self._path("link", arguments[0], frame, by_user)
        elif name == "source":
            self._source(arguments[0], frame)
        elif arguments and _package(frame) != "inspect":
            kind = {"open": "file", "sqlite3.connect": "file", "stat": "path"}.get(name, "folder")
            if name == "stat" and _wants_status(frame) and os.path.isfile(_absolute(arguments[0])):
                kind = "status"
            if not (name == "stat" and frame.f_code.co_name in ("realpath", "_joinrealpath")):
                self._path(kind, "." if arguments[0] is None else arguments[0], frame, by_user)

    def _globbed(
        self, name: str, arguments: tuple[Any, ...], frame: types.FrameType, by_user: bool
    ) -> None:
        """Only the matches count, so a job may write other files next to them."""
        options = frame.f_locals
        if any(map(options.get, _GLOB_OPTIONS)) or options.get("case_sensitive") is False:
            self._knows_patterns = False
        elif name == "glob.glob/2":
            pattern, is_recursive, root = os.fsdecode(arguments[0]), *arguments[1:3]
            pattern = pattern if is_recursive else re.sub(r"\*+", "*", pattern)
            pattern = os.path.join(glob.escape(os.fsdecode(root or "")), pattern)
            self._path("glob" if glob.has_magic(pattern) else "path", pattern, frame, by_user)
        else:
            root, pattern = arguments
            pattern = os.path.join(root, "**" if name.endswith("rglob") else "", pattern)
            self._path("Path.glob", pattern, frame, by_user)

    def _is_summed_up(self, frame: types.FrameType, by_user: bool) -> bool:
        """Whether this is a step of a glob or of `runpy`, for which one input stands."""
        for each in self._frames(frame):
            package, function = _package(each), each.f_code.co_name
            if package not in sys.stdlib_module_names and package != "spmdcache":
                break
            if package in ("glob", "pathlib") and function in _GLOBBING:
                return self._knows_patterns
            if (package, function) == ("runpy", "run_path"):
                script = os.fsdecode(each.f_locals["path_name"])
                if script.endswith(".py"):
                    self._path("code in", f"{script}:<module>", frame, by_user)
                    return True
        return False

    def _lines(self, arguments: tuple[Any, ...], frame: types.FrameType) -> None:
        """`linecache` serves tracebacks, but also code that asks it for a file's lines."""
        asker = frame.f_back if _package(frame) == "linecache" else frame
        if asker and arguments and not is_installed(_package(asker)) and self._caller(asker):
            path = arguments[0]
            self._path("file", path, asker, by_user=True)
            with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
                if "".join(linecache.getlines(path)).rstrip("\n") != file.read().rstrip("\n"):
                    self.problems[f"file {path}"] = "linecache holds an older text of it"

    def _name(self, path: str) -> str:
        """A relative path is recorded as from the folder in which the generation began."""
        if os.path.isabs(path) or not self._folder or files.working_folder() == self._folder:
            return path
        return os.path.relpath(path, self._folder)

    def _path(self, kind: str, given: Any, frame: types.FrameType, by_user: bool) -> None:
        whole = _absolute(given)
        if not whole or "__pycache__" in whole:
            return
        if is_installers(whole) or whole.startswith(_DEVICES if by_user else _not_the_users()):
            return
        path = os.fsdecode(given)
        if kind == "status":
            kind = "file"
            if (used := Input(kind, self._name(path))) not in self.inputs:
                self.unopened.add(used)
        elif kind == "file":
            self.unopened.discard(Input(kind, self._name(path)))
        if by_user and kind in ("file", "path") and not os.path.lexists(whole):
            self._sought.add(whole)
        elif kind == "file" and whole in self._sought:
            self._defaults[whole] = self._name(path)
        if not self._is_written(whole):
            self._add(Input(kind, self._name(path)), files.ON_PATHS[kind](path), frame)

    def _source(self, subject: Any, frame: types.FrameType) -> None:
        if frame.f_code.co_name == "getframeinfo":
            return
        module = getattr(subject, "__module__", None) or getattr(subject, "__name__", "")
        name = f"{module}:{getattr(subject, '__qualname__', '')}"
        if is_installed(package_of(module)):
            return
        with contextlib.suppress(OSError, TypeError):
            state = text_part(inspect.getsource(subject)).digest
            if files.source_text(name) == state:
                self._add(Input("source of", name), state, frame)
            elif os.path.isfile(path := inspect.getsourcefile(subject) or ""):
                self._add(Input("file", path), file_digest(path), frame)
            else:
                self.problems[f"the source of {name}"] = "it has no file to be checked against"

    def _imported(self, name: str, frame: types.FrameType) -> None:
        if name not in self._known and name != "__main__":
            if is_own_module(sys.modules.get(name)):
                if self._caller(frame) is not None:
                    self._known.add(name)
                    self._reach.extend(name, "")
            elif not _is_library(str(frame.f_globals.get("__name__"))):
                self.packages.add(package_of(name))

    def _executed(self, code: object, frame: types.FrameType) -> None:
        """Text that the user's code evaluates may read that code's globals."""
        module = frame.f_globals.get("__name__")
        if isinstance(code, types.CodeType) and _MAKO_MODULE.issubset(code.co_names):
            # Mako compiled this from a template, which it has read or compared it with.
            compiled = _absolute(code.co_filename)
            self._derived |= {compiled, os.path.dirname(compiled)}
        elif isinstance(code, types.CodeType) and is_own_module(sys.modules.get(str(module))):
            for name in accesses(code).words & frame.f_globals.keys():
                self._reach.extend(str(module), name)
        elif isinstance(code, types.CodeType) and not self._is_traced:
            path = code.co_filename
            if path.endswith(".py") and not is_installers(path) and os.path.isfile(path):
                name = f"{path}:{code.co_qualname}"
                self._add(Input("code in", name), files.ON_PATHS["code in"](name), None)

    def _add(self, used: Input, state: str, frame: types.FrameType | None) -> None:
        if self.inputs.setdefault(used, state) != state and used.kind == "file":
            self.problems[str(used)] = "it changed while the generator ran"
        if frame is not None:
            running = (id(each.f_code) for each in self._frames(frame))
            self.readers.setdefault(used, set()).update(running)
            libraries.note(self._frames(frame), used, state)

    def _is_written(self, path: str) -> bool:
        return path in self._written or (
            bool(self._written) and path != os.sep and self._is_written(os.path.dirname(path))
        )

    def _forget_own_files(self, start: int) -> None:
        """What the generation made, or a program that it started, is no input."""
        for used in [each for each in [*self.inputs] if each.kind in files.ON_PATHS]:
            name = used.name.rpartition(":")[0] if used.kind == "code in" else used.name
            path = os.path.normpath(os.path.join(self._folder, name))
            is_own = self._is_written(path) and not (used.kind == "file" and self.inputs[used])
            is_own |= path in self._derived and used.kind != "folder"
            if self.starts_programs and used.kind in ("file", "path"):
                try:
                    is_own |= start <= os.stat(path).st_ctime_ns <= time.time_ns()
                except OSError:
                    is_own |= bool(self.inputs[used])
            if is_own:
                del self.inputs[used]
                self.problems.pop(str(used), None)
        for path, name in [*self._defaults.items()]:
            if Input("file", name) not in self.inputs and (state := file_digest(path)):
                self.inputs[Input("default file", name)] = state


def inherit(inputs: Inputs) -> None:
    """Tell the generations that are running of what a cached result inside them rests on."""
    hooks.tell("inputs", inputs)


def inherit_files(paths: Iterable[str]) -> None:
    inherit({Input("file", path): file_digest(path) for path in paths if not is_installers(path)})


def _is_pipeline(frame: types.FrameType) -> bool:
    """Whether a frame of ours is at work of its own, and not just calling the generator."""
    acts_for_it = frame.f_globals["__name__"].endswith((".threads", ".libraries"))
    return not acts_for_it and frame.f_code.co_name not in ("run", "_generate")


def _wants_status(frame: types.FrameType) -> bool:
    """Whether a `stat` is for a file's size or time, and not just to see if it is there."""
    while _package(frame) == "pathlib" and frame.f_code.co_name == "stat" and frame.f_back:
        frame = frame.f_back
    if _package(frame) in sys.stdlib_module_names:
        return frame.f_code.co_name in ("getsize", "getmtime")
    return "stat" in frame.f_code.co_names


def _package(frame: types.FrameType) -> str:
    package = package_of(frame.f_globals.get("__name__"))
    return {"genericpath": "os", "collections.abc": "collections"}.get(package, package)


def _is_library(module: str) -> bool:
    return is_installed(module.partition(".")[0])


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else ""


@functools.cache
def _not_the_users() -> tuple[str, ...]:
    """Where libraries look for their own programs and caches, which differ between machines."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    homes = [
        os.path.join(p, d, "")
        for p in (sys.prefix, sys.base_prefix)
        for d in ("bin", "lib", "include", "share")
    ]
    return (*_DEVICES, *_SYSTEM, *homes, os.path.join(cache, ""))
