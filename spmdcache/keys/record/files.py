"""The states of inputs outside the process: files, folders, source text and variables."""

from __future__ import annotations

import fnmatch
import functools
import glob
import inspect
import itertools
import os
import pathlib
import pkgutil
import sys
import types
from collections.abc import Iterable, Iterator

from spmdcache.keys.access import nested
from spmdcache.keys.bytecode import scan
from spmdcache.keys.contents import file_digest
from spmdcache.keys.memos import codes
from spmdcache.keys.namespaces import own_names
from spmdcache.keys.parts import hexdigest, text_part


def _listing(path: str) -> str:
    try:
        return text_part("/".join(sorted(set(os.listdir(path)) - {"__pycache__"}))).digest
    except (OSError, ValueError):
        return ""


def _glob(pattern: str) -> str:
    fixed = [*itertools.takewhile(lambda part: not glob.has_magic(part), pattern.split(os.sep))]
    found = (path.split(os.sep)[len(fixed) :] for path in glob.iglob(pattern, recursive=True))
    return _matches(map(os.sep.join, found))


def _path_glob(pattern: str) -> str:
    """`pathlib` has rules of its own for hidden files and links."""
    root = pathlib.Path(pattern)
    while not os.path.isdir(root) and root != root.parent:
        root = root.parent
    try:
        found = root.glob(str(pathlib.Path(pattern).relative_to(root)))
        return _matches(str(path.relative_to(root)) for path in found)
    except (OSError, ValueError, IndexError):  # such as a pattern that is just a folder
        return _kind(pattern)


def _matches(paths: Iterable[str]) -> str:
    found = sorted(path for path in paths if "__pycache__" not in path)
    return text_part(ascii(found)).digest if found else ""


def _link(path: str) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


def _kind(path: str) -> str:
    return "a folder" if os.path.isdir(path) else "a file" if os.path.exists(path) else ""


@functools.lru_cache(maxsize=64)
def _compiled(path: str, digest: str) -> list[types.CodeType]:
    try:
        with open(path, "rb") as file:
            return [*nested(compile(file.read(), path, "exec", dont_inherit=True))]
    except (OSError, SyntaxError, ValueError):
        return []


def code_in_file(path: str, qualname: str) -> list[str]:
    """The digests of the code of that name in a source file, free of lines and comments."""
    found = _compiled(path, file_digest(path))
    return [scan(code).digest for code in found if code.co_qualname == qualname]


def _code(name: str) -> str:
    path, _, qualname = name.rpartition(":")
    return " ".join(code_in_file(path, qualname))


ON_PATHS = {
    "file": file_digest,
    "default file": file_digest,  # the generation wrote it for want of one, so it may be absent
    "folder": _listing,
    "glob": _glob,
    "Path.glob": _path_glob,
    "path": _kind,
    "link": _link,
    "code in": _code,
}


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return ""


def relocated(kind: str, name: str, moves: Iterable[tuple[str, str]]) -> str:
    """The state of a path, if the project or the working folder has moved since it was recorded.

    An absolute path may have been worked out from either, or be written in the code. So all the
    files that it could mean now must agree, or the state is one that no record has.
    """
    read = ON_PATHS[kind]
    required, possible = set(), {read(name)}
    for old, new in moves if os.path.isabs(name) else ():
        moved = os.path.normpath(os.path.join(new, os.path.relpath(name, old)))
        if f"{name}{os.sep}".startswith(old + os.sep):
            required.add(read(moved))
        elif old != new and os.path.commonpath([old, name]) != os.sep:
            possible.add(read(moved))
    if kind == "default file":
        required.discard("")
    return " or ".join(sorted(required | (possible - {""})))


def source_text(name: str) -> str:
    """The digest of what `inspect.getsource` gives for `module:qualname`."""
    try:
        return text_part(inspect.getsource(pkgutil.resolve_name(name))).digest
    except Exception:
        return ""


def importable(name: str) -> str:
    """Whether a module can be found. Nothing is imported to find out."""
    folders = None
    for part in itertools.accumulate(name.split("."), "{}.{}".format):
        if part in sys.modules:
            if sys.modules[part] is None:
                return ""
            folders = getattr(sys.modules[part], "__path__", [])
            continue
        try:
            spec = next(filter(None, (each.find_spec(part, folders) for each in sys.meta_path)))
        except Exception:
            return ""
        folders = spec.submodule_search_locations or []
    return "yes"


def variable(name: str) -> str:
    """A digest of an environment variable, or for `PREFIX*` of several. Values are not stored."""
    if name.endswith("*"):
        found = sorted(item for item in os.environ.items() if fnmatch.fnmatchcase(item[0], name))
        return text_part(ascii(found)).digest
    return text_part(f"{name}={os.environ[name]}").digest if name in os.environ else ""


def module_code(name: str) -> str:
    """A quick digest of the functions and methods in a loaded module, or nothing."""
    module = sys.modules.get(name)
    return "" if module is None else _module_code(tuple(_codes_in(vars(module), name, 0)))


def _codes_in(namespace: dict[str, object], module: str, depth: int) -> Iterator[types.CodeType]:
    for value in list(namespace.values()):
        if not issubclass(type(value), type):
            yield from codes(value)
        elif value.__module__ == module and depth < 2:
            yield from _codes_in(own_names(value) or {}, module, depth + 1)


@functools.lru_cache(maxsize=4096)
def _module_code(found: tuple[types.CodeType, ...]) -> str:
    def facts(code: types.CodeType) -> object:
        constants = [
            sorted(map(repr, each)) if type(each) is frozenset else each
            for each in code.co_consts
            if type(each) is not types.CodeType
        ]
        return code.co_qualname, code.co_code, code.co_names, code.co_varnames, constants

    return hexdigest(ascii([facts(inner) for code in found for inner in nested(code)]).encode())
