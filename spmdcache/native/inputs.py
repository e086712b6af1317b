"""What a build depends on besides its source and command, read without starting a process."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from spmdcache.keys.contents import file_digest
from spmdcache.keys.parts import Input, Inputs
from spmdcache.native import gpu, variables
from spmdcache.native.command import INCLUDE_OPTIONS, CompileCommand
from spmdcache.native.moved import INSTALLED, Move

# The exact text of the source, for a build in which a header's macro can tell spellings apart.
SPELLING = Input("source", "spelling")
# For a build whose options, in a file that only the builder reads, leave the GPU to the machine.
GPU = Input("machine", "GPU")

_LAUNCHERS = ("ccache", "sccache", "distcc")


def is_project(dependency: Input) -> bool:
    """Whether it is the user's, as opposed to part of the toolchain."""
    return dependency.kind in ("header", "file", "library", "source")


class DependencyScanner:
    """The present state of the inputs of builds with one command. Each is read once."""

    def __init__(self, command: CompileCommand, spelling: str = "") -> None:
        self._command = command
        paths = (os.environ.get(name) for name in variables.INCLUDE_PATHS)
        from_variables = [each for text in paths if text for each in text.split(os.pathsep)]
        self._include_dirs = [
            os.path.abspath(folder)
            for folder in (*command.values(*INCLUDE_OPTIONS), *from_variables)
        ]
        self._states: dict[Input, str] = {SPELLING: spelling}

    def states(self, inputs: Iterable[Input]) -> dict[Input, str]:
        states = {}
        for each in inputs:
            if each not in self._states:
                self._states[each] = self._read(*each)
            states[each] = self._states[each]
        return states

    def present(self, recorded: Inputs, *, frozen: bool) -> Inputs:
        """The states now of a stored build's inputs.

        Where nothing can be compiled, the toolchain need not be installed: what is absent
        is taken to be as recorded. The user's own files and options always have to match.
        """
        states = self.states(recorded)
        if self._command.installed_in and (move := Move(self._command, recorded)):
            states = {each: self._across(move, each, then) for each, then in recorded.items()}
        if not frozen and find_program(self._command.compiler[0]):
            # A record that lacks a variable is older, or was made without it, and so misses.
            return self.states(self._variables) | states
        for each, state in states.items():
            if each.kind == "variable" and each.name in variables.OPTIONS:
                continue
            if each.kind in ("variable", "platform") or not (state or is_project(each)):
                states[each] = recorded[each]
        return states

    def _across(self, move: Move, used: Input, recorded: str) -> str:
        """An input's state where it is now, and as it would be had nothing moved."""
        kind, name = used.kind, move.path_now(used.name)
        (state,) = self.states([Input(kind, name)]).values()
        if state == recorded or kind == INSTALLED:
            return recorded
        match kind:
            case "header":
                return _found(move.digest_then(os.path.join(d, name)) for d in self._include_dirs)
            case "compiler":
                return move.digest_then(find_program(name) or "", sampled=True)
            case "file" | "system header":
                return move.digest_then(name)
            case _:
                return move.text_then(state)

    @cached_property
    def _variables(self) -> list[Input]:
        return [Input("variable", name) for name in variables.read_by(self._command)]

    def own_files(self, inputs: Inputs) -> list[str]:
        """The paths at which the user's headers and archives among these inputs may lie."""
        paths = [name for kind, name in inputs if kind == "file"]
        for (kind, name), state in inputs.items():
            if kind == "header" and state:
                paths += [os.path.join(folder, name) for folder in self._include_dirs]
            elif kind == "library" and state:
                files = [name[1:]] if name[0] == ":" else [f"lib{name}.a", f"lib{name}.so"]
                paths += [os.path.join(d, f) for d in self._command.values("-L") for f in files]
        return paths

    def own_headers(self, inputs: Inputs) -> list[str]:
        """The texts of the user's headers among these inputs."""
        texts = []
        for path in self.own_files(inputs):
            if not path.endswith((".a", ".o", ".so")):
                with contextlib.suppress(OSError):
                    texts.append(Path(path).read_text("utf-8", "replace"))
        return texts

    def of_command(self, programs: Iterable[str]) -> Iterator[Input]:
        """The inputs that the command names, or that stand behind it."""
        command = self._command
        yield Input("platform", "libc")
        yield from self._variables
        yield from (Input(INSTALLED, str(place)) for place in range(len(command.installed_in)))
        tools = set()
        for word in (*command.compiler, *command.linker[:1], *programs):
            if found := find_program(word):
                tools.add(os.path.realpath(found))
                yield Input("compiler", word)
        if command.values("-L"):
            yield from (Input("library", name) for name in command.values("-l"))
        has_options = any(each.name in variables.OPTIONS for each in self._variables)
        added = variables.flags(variables.snapshot()) if has_options else []
        for word in (*command.words, *added):
            for piece in word.split(",") if word.startswith("-Wl,") else [word]:
                path = piece.rpartition("=")[2] if piece.startswith("-") else piece.lstrip("@")
                if os.path.isfile(path) and os.path.realpath(path) not in tools:
                    yield Input("file", path)

    def of_header(self, path: str, system_dirs: Iterable[str]) -> Iterator[Input]:
        """The inputs that stand for a header which the compiler read.

        The user's headers go by their names under the include folders, so the project can
        move. A system header's name is looked for there too, since one could come to hide it.
        """
        own = _names_under(self._include_aliases, path)
        system = [] if own else _names_under(system_dirs, os.path.normpath(path))
        yield from (Input("header", name) for name in own or system)
        if not own:
            yield Input("system header" if system else "file", path)

    @cached_property
    def _include_aliases(self) -> set[str]:
        """GCC lists the headers of an `-isystem` folder with its links resolved."""
        return {*self._include_dirs, *map(os.path.realpath, self._include_dirs)}

    def _read(self, kind: str, name: str) -> str:
        if kind == INSTALLED:
            return dict(enumerate(self._command.installed_in)).get(int(name), "")
        match kind:
            case "header":
                return self._header(name)
            case "library":
                return _found(_library(folder, name) for folder in self._command.values("-L"))
            case "compiler":
                return identify(name)
            case "variable":
                return variables.state(name)
            case "machine":
                return gpu.visible()
            case "platform":
                return " ".join(platform.libc_ver())
            case _:
                return file_digest(name)

    @cached_property
    def _search_path(self) -> list[tuple[int, str, frozenset[str] | None]]:
        """Each include folder's place, its path with a final slash, and its names if known."""
        return [
            (place, os.path.join(folder, ""), names_in(folder))
            for place, folder in enumerate(self._include_dirs)
        ]

    def _header(self, name: str) -> str:
        """As `_found` would give. Every load comes here for each of hundreds of headers."""
        first, found = name.partition("/")[0].lower(), []
        digests: dict[str, str] = {}  # hosts name a folder more than once
        for place, folder, names in self._search_path:
            # One listing spares a failed look-up, on a slow file system, for each system header.
            if names is None or first in names:
                if folder not in digests:
                    digests[folder] = file_digest(folder + name)
                if digests[folder]:
                    found.append(f"{place}:{digests[folder]}")
        return " ".join(found)


def names_in(folder: str) -> frozenset[str] | None:
    """What a path in this folder can start with, in lower case. None if it cannot be listed."""
    try:
        return _lowered(tuple(os.listdir(folder)))
    except OSError:
        return None


@lru_cache(maxsize=64)
def _lowered(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(str.lower, [*names, ".", ".."]))


def _names_under(folders: Iterable[str], path: str) -> list[str]:
    prefixes = (os.path.join(folder, "") for folder in folders)
    return [path.removeprefix(each).lstrip("/") for each in prefixes if path.startswith(each)]


def _found(states: Iterable[str]) -> str:
    """One state for a search through several folders."""
    return " ".join(f"{place}:{state}" for place, state in enumerate(states) if state)


def _library(folder: str, name: str) -> str:
    """An archive is copied into the result. Of a shared library, only the name is."""
    if name.startswith(":"):
        return file_digest(os.path.join(folder, name[1:]))
    stem = os.path.join(folder, f"lib{name}")
    shared = [os.path.realpath(stem + suffix) for suffix in (".so", ".dylib")]
    return file_digest(stem + ".a") + "".join(map(os.path.basename, filter(os.path.exists, shared)))


def find_program(word: str) -> str | None:
    """The file that `word` runs, looking through a compiler cache that poses as it."""
    found = shutil.which(word)
    name = os.path.basename(word)
    if found and name not in _LAUNCHERS and _is_launcher(found):
        others = (shutil.which(name, path=folder) for folder in os.get_exec_path())
        return next((other for other in others if other and not _is_launcher(other)), None)
    return found


def _is_launcher(path: str) -> bool:
    return os.path.basename(os.path.realpath(path)) in _LAUNCHERS


def identify(program: str) -> str:
    """A digest of the program that this word runs, wherever it is; empty if there is none."""
    path = find_program(program)
    return file_digest(path, sampled=True) if path else ""
