"""Getting a library's bytes to every rank: from rank 0's disk, else from a compiler."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property

from spmdcache.engine import steps as collectives
from spmdcache.engine.petsc import phase
from spmdcache.errors import CacheMissError, CompileError
from spmdcache.native import toolchain
from spmdcache.native.command import CompileCommand
from spmdcache.native.inputs import States
from spmdcache.native.shelf import Shelf
from spmdcache.native.source import Source
from spmdcache.native.toolchain import Built

log = logging.getLogger("spmdcache")


class Fetcher:
    """One call's collective steps. Rank 0 alone runs the methods that use the shelf."""

    def __init__(self, source: Source, comm: object, name: str) -> None:
        self._source = source
        self._comm = comm
        self._name = name
        self._settings = collectives.settings_of(comm)

    def changed(self, states: States) -> bool:
        """Whether rank 0 finds these files to be otherwise now."""
        return collectives.from_root(
            self._comm, self._name, lambda: self._shelf.present(states) != states
        )

    def fetch(self, targets: Sequence[str]) -> tuple[str, dict[str, Built]]:
        """The source's meaning, and a build for each kind of CPU. Rank 0's kind is first."""
        recipe, meaning, builds = collectives.from_root(
            self._comm, self._name, lambda: self._at_root(targets)
        )
        if len(builds) < len(targets):
            foreign = self._compile_elsewhere(
                recipe, needed=self._source.recipe.target() not in builds
            )
            collectives.from_root(self._comm, self._name, lambda: self._save(meaning, foreign))
            builds |= foreign
        return meaning, builds

    @cached_property
    def _recipe(self) -> CompileCommand:
        return toolchain.resolve(self._source.recipe)

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self._name, self._recipe, self._settings, disk=collectives.may_use_disk())

    def _at_root(self, targets: Sequence[str]) -> tuple[CompileCommand, str, dict[str, Built]]:
        meaning = self._shelf.meaning(self._source)
        builds = {}
        for target in targets:
            if built := self._shelf.load(meaning, target):
                builds[target] = built
            else:
                self._report_miss(meaning, target)
        if targets[0] not in builds:
            builds[targets[0]] = built = self._compile(self._recipe)
            self._shelf.save(meaning, targets[0], built)
        return self._recipe, meaning, builds

    def _report_miss(self, meaning: str, target: str) -> None:
        if self._settings.frozen:
            raise CacheMissError(
                f"{self._name} has no stored library for this call, and SPMD_FROZEN forbids "
                f"compiling\n  why: {self._shelf.explain_miss(meaning, target)}\n"
                "  warm the cache by running once without SPMD_FROZEN"
            )
        if log.isEnabledFor(logging.INFO):
            reason = self._shelf.explain_miss(meaning, target)
            log.info("miss: %s: %s", self._name, reason)

    def _compile(self, recipe: CompileCommand) -> Built:
        with phase("generate"):
            text, dump_dir = self._source.text, self._settings.dump_dir
            return toolchain.compile_library(text, recipe, self._name, dump_dir)

    def _compile_elsewhere(self, recipe: CompileCommand, *, needed: bool) -> dict[str, Built]:
        """`-march=native` means the CPU that the compiler runs on, so each kind has its own."""
        target = self._source.recipe.target()
        group = collectives.split_by(self._comm, target)
        outcome: tuple[str, Built] | CompileError | None = None
        try:
            if needed:
                outcome = (
                    target,
                    collectives.from_root(group, self._name, lambda: self._compile(recipe)),
                )
        except CompileError as error:
            outcome = CompileError(str(error))  # without its notes, which differ by rank
        outcomes = [each for each, _ in collectives.distinct(self._comm, self._name, outcome)]
        for each in outcomes:
            if isinstance(each, CompileError):
                raise each
        return dict(each for each in outcomes if isinstance(each, tuple))

    def _save(self, meaning: str, builds: dict[str, Built]) -> None:
        for target, built in builds.items():
            self._shelf.save(meaning, target, built)
