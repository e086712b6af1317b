"""Libraries in the disk store. Only rank 0 comes here.

Which headers a source reads is known only once it is compiled, so there are three entries:

    <name>.spelling   digest of the text      -> digest of its canonical form
    <name>.inputs     meaning, command        -> the inputs of its latest builds, newest first
    <name>            ... and inputs' states  -> the shared object

The first two only save work. A library is served on the strength of the last key alone.
"""

from __future__ import annotations

import pickle
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from spmdcache import formats
from spmdcache.engine.petsc import phase
from spmdcache.keys.parts import Part, combine, text_part
from spmdcache.native.command import CompileCommand
from spmdcache.native.inputs import DependencyScanner, Input, States, find_program
from spmdcache.native.source import Source, text_digest
from spmdcache.native.toolchain import Built
from spmdcache.settings import Settings
from spmdcache.store import Entry, open_store

_BUILDS_LISTED = 8


class Shelf:
    """The stored builds of one resolved recipe. Without `disk`, it is always empty."""

    def __init__(
        self, name: str, recipe: CompileCommand, settings: Settings, *, disk: bool
    ) -> None:
        self._name = name
        self._recipe = recipe
        self._frozen = settings.frozen
        self._store = open_store(settings) if disk else None
        self._survey = DependencyScanner(recipe)

    def meaning(self, source: Source) -> str:
        """`source.meaning`, which a warm run should not have to parse the source for."""
        if source.keep is None:
            return source.meaning
        parts = _parts({"source": source.digest, "macros": " ".join(sorted(source.keep))})
        stored: str | None = self._read(".spelling", parts)
        if stored is None and not self._frozen:
            self._write(".spelling", parts, source.meaning)
        return stored or source.meaning

    def load(self, meaning: str, target: str) -> Built | None:
        command = self._command(meaning, target)
        for recorded in self._builds(command):
            states = self.present(recorded)
            if (data := self._read("", _with_inputs(command, states))) is not None:
                return Built(data, states)
        return None

    def save(self, meaning: str, target: str, built: Built) -> None:
        if built.settled:
            command = self._command(meaning, target)
            self._write("", _with_inputs(command, built.states), built.data)
            others = [each for each in self._builds(command) if each != built.states]
            builds = [built.states, *others][:_BUILDS_LISTED]
            self._write(".inputs", command, [_plain(each) for each in builds])

    def explain_miss(self, meaning: str, target: str) -> str:
        command = self._command(meaning, target)
        if builds := self._builds(command):
            present = self.present(builds[0])
            changes = [
                f"{each} {'changed' if present[each] else 'is missing'}"
                for each, state in builds[0].items()
                if present[each] != state
            ]
            more = [f"and {len(changes) - 5} more"] if len(changes) > 5 else []
            return ", ".join(changes[:5] + more) or "its stored library was evicted or damaged"
        if self._store is None:
            return "this rank has no disk cache"
        index = self._name + ".inputs"
        return self._store.explain_miss(index, command).replace(index, self._name)

    def present(self, recorded: States) -> States:
        """The states of these inputs now.

        Where nothing can be compiled, the toolchain need not be installed: what is absent
        is taken to be as recorded. The user's own files always have to match.
        """
        states = self._survey.states(recorded)
        if self._frozen or not find_program(self._recipe.compiler[0]):
            for each, state in states.items():
                if each.is_setting or not (state or each.is_project):
                    states[each] = recorded[each]
        return states

    def _command(self, meaning: str, target: str) -> dict[str, Part]:
        cpu = text_part(f"{sys.platform} {target}")
        return {**command_parts(self._recipe, meaning), "CPU": cpu}

    def _builds(self, command: Mapping[str, Part]) -> list[States]:
        builds = self._read(".inputs", command) or []
        return [{Input(kind, name): state for kind, name, state in each} for each in builds]

    def _read(self, kind: str, parts: Mapping[str, Part]) -> Any:
        with phase("load"):
            entry = self._store and self._store.load(self._key(kind, parts))
            return pickle.loads(entry.payload) if entry else None

    def _write(self, kind: str, parts: Mapping[str, Part], value: object) -> None:
        if self._store:
            with phase("store"):
                key = self._key(kind, parts)
                self._store.save(Entry(key, self._name + kind, parts, pickle.dumps(value)))

    def _key(self, kind: str, parts: Mapping[str, Part]) -> str:
        return combine({**parts, "function": text_part(self._name + kind)})


def command_parts(recipe: CompileCommand, meaning: str) -> dict[str, Part]:
    # Include folders count through the headers found in them, so a project can move.
    recipe = recipe.with_include_dirs(lambda folder: "...")
    return _parts(
        {
            "source": meaning + recipe.suffix,
            "compiler": shlex.join(recipe.compiler),
            "linker": shlex.join(recipe.linker),
            "flags": shlex.join((*recipe.flags, "SOURCE", *recipe.link_flags)),
        }
    )


def _parts(texts: Mapping[str, str]) -> dict[str, Part]:
    return {
        label: text_part(text)
        for label, text in {**texts, "format": str(formats.LIBRARY_KEYS)}.items()
    }


def _plain(states: States) -> list[tuple[str, str, str]]:
    return [(*each, state) for each, state in sorted(states.items())]


def _with_inputs(command: Mapping[str, Part], states: States) -> dict[str, Part]:
    digest = text_digest("\0".join("\0".join(row) for row in _plain(states)))
    return {**command, "inputs": Part(digest, digest[:8])}
