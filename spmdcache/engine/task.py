"""The local work on one miss: load it, generate it, store it. No communication."""

from __future__ import annotations

import enum
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

from spmdcache.engine import log, provenance
from spmdcache.engine.function import Call
from spmdcache.engine.options import Policy
from spmdcache.engine.petsc import phase
from spmdcache.engine.scope import Scope
from spmdcache.engine.site import call_site
from spmdcache.errors import CacheMissError, GenerationError
from spmdcache.keys.parts import Part, combine, hexdigest
from spmdcache.keys.tracking import generating
from spmdcache.languages import canonical
from spmdcache.mpi import world
from spmdcache.mpi.pickling import PickledResult, dumps, loads
from spmdcache.store import Entry, open_store


class Origin(enum.IntEnum):
    """Where a parcel came from; it travels as the parcel's tag."""

    GENERATED = 0
    DISK = 1
    CONFIRMED = 2  # from disk, after strict mode generated the same
    DISPUTED = 3  # generated, and not what is on disk


class Task:
    def __init__(self, call: Call, policy: Policy) -> None:
        self.call = call
        self.policy = policy
        self.generator = call.generator
        options = call.generator.options
        self.together = options.generate == "all"
        self.respells = options.canonical is True and options.respell
        self._raw: list[Any] = []  # the generator's own output, kept only for a journal

    @functools.cached_property
    def _stored_as(self) -> tuple[str, Mapping[str, Part]]:
        reading = self.call.reading
        files = [file for each in (reading, *self.call.met.readings) for file in each.files]
        versions = provenance.versions(reading.packages | self.call.met.packages)
        parts = {**self.call.parts, **versions, **provenance.contents(files)}
        # Memory goes by a captured object's first state. Other jobs must not be misled by that.
        for part, tracked, first in self.call.changeable:
            if (now := tracked.state()).digest != first.digest:
                parts[f"{part}, changed since"] = Part(hexdigest(now.digest or b""), now.shown)
        return combine(parts), parts

    def save_later(self, parcel: PickledResult) -> Callable[[], None]:
        """`save`, for a time when an error could no longer be told to the other ranks."""
        if self.policy.persist:
            _ = self._stored_as
        return lambda: self.save(parcel)

    def stored(self) -> PickledResult | None:
        if not self.policy.persist:
            return None
        with phase("load"):
            entry = open_store(self.policy.settings).load(self._stored_as[0])
            if entry is None:
                return None
            try:
                return PickledResult(loads(entry.payload, self.call), entry.payload, Origin.DISK)
            except GenerationError as error:  # such as a class that has since been removed
                log.logger.info("ignoring a stored entry: %s", error)
                return None

    def load(self) -> PickledResult | None:
        """The stored result. None means that it is to be generated, and that this is allowed."""
        parcel = self.stored()
        if parcel is None and self.policy.frozen:
            raise CacheMissError(
                f"{self.call} is not in the cache, and SPMD_FROZEN forbids generating it\n"
                f"  why: {self._why()}\n"
                "  run once without SPMD_FROZEN to warm the cache, or import a bundle that has it"
            )
        if parcel is None:
            self.log_miss()
        return parcel

    def log_miss(self) -> None:
        if log.is_verbose():
            log.logger.info("miss: %s: %s", self.call.title, self._why())

    def _why(self) -> str:
        if not self.policy.persist:
            return "it is kept in memory only"
        store = open_store(self.policy.settings)
        return store.explain_miss(self.generator.name, self._stored_as[1])

    def generate(self, scope: Scope) -> tuple[Any, Any]:
        """The generator's output, and the form of it that callers get."""
        call, form = self.call, self.generator.options.canonical
        start = time.perf_counter()
        with phase("generate"), generating({each.tracked for each in call.changeable}):
            raw = scope.run(lambda: self.generator.function(*call.args, **call.kwargs))
        if self.policy.settings.journal is not None:
            self._raw = [raw]
        with phase("canonicalize"):
            if callable(form):
                value = scope.run(lambda: form(raw))
            else:
                value = canonical.for_caller(raw) if self.respells else raw
        log.logger.debug("%s took %.3f s", self.generator.name, time.perf_counter() - start)
        return raw, value

    def produce(self, scope: Scope) -> PickledResult:
        """Generate, and return what comes through pickle: a warm run will get just that."""
        payload = dumps(self.generate(scope)[1], self.call)  # the original is freed here
        return PickledResult(loads(payload, self.call), payload, Origin.GENERATED)

    def produce_alone(self, scope: Scope) -> PickledResult:
        """As `produce`, while the other ranks keep their arguments as they were."""
        parcel = self.produce(scope)
        if self.call.ranks > 1 and (names := self.call.changed_arguments()):
            log.logger.warning(
                "%s changed its argument %s on one rank only, so later calls will have different "
                "keys. Change a copy, or say what identifies the argument with key=",
                self.call,
                ", ".join(names),
            )
        return parcel

    def comparable(self, value: Any) -> Any:
        """What strict mode compares of a value that `generate` returned."""
        options = self.generator.options
        if not options.compare:
            return None
        if options.canonical is not True:
            return value
        return canonical.for_comparison(value) if self.respells else canonical.canonicalize(value)

    def save(self, parcel: PickledResult) -> None:
        if self.policy.persist and parcel.tag == Origin.GENERATED:
            key, parts = self._stored_as
            with phase("store"):
                entry = Entry(key, self.generator.name, parts, parcel.payload)
                open_store(self.policy.settings).save(entry)

    def discard(self) -> bool:
        return open_store(self.policy.settings).discard(self._stored_as[0])

    def done(self, value: Any, origin: int | None, *, nested: bool = False) -> Any:
        """Count the call, and write it to the journal. No `origin` is a hit."""
        if origin is None:
            self.generator.hits += 1
            outcome = "hit"
        elif origin == Origin.DISK:
            self.generator.disk_hits += 1
            outcome = "disk"
        else:
            self.generator.misses += 1
            outcome = "generated" if self._raw else "received"
        if (folder := self.policy.settings.journal) is not None:
            from spmdcache.report import journal

            journal.open_journal(folder, *world()).call(
                function=self.generator.name,
                arguments=self.call.arguments,
                site=call_site(),
                key=self.call.key,
                parts=self.call.parts,
                outcome=outcome,
                nested=nested,
                value=value,
                raw=self._raw[0] if outcome == "generated" else None,
                comparable=self.comparable,
            )
        return value
