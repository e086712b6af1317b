"""One call to a cached Python function, as a request to the pipeline."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spmdcache.engine import collector, disk, effects, levelling, log, observers, provenance
from spmdcache.engine.checkpoint import Checkpoint
from spmdcache.engine.function import PLAIN, CachedFunction, Lookup
from spmdcache.engine.memory import Memory, MemoryEntry
from spmdcache.engine.request import Origin, Request
from spmdcache.engine.scope import Scope
from spmdcache.engine.signature import Values
from spmdcache.errors import SPMDError, UnkeyableError
from spmdcache.keys import record as records
from spmdcache.keys.parts import Input, Inputs, Part, combine, hexdigest, show, text_part
from spmdcache.keys.states import State
from spmdcache.keys.values import ATOMS
from spmdcache.languages import canonical
from spmdcache.mpi import signals
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import Bytes, PickledResult
from spmdcache.settings import Strictness


class Call(Request):
    producer: CachedFunction

    _own_inputs: Inputs | None = None  # the record of this rank's own run, if there was one
    _effects: effects.Effects | None = None
    _changed_behind_key = False  # an argument that key= stands for; the result is still stored
    _raised = False  # a host's step, in a way that the same call would again
    _was_stale = False
    ran = False
    changed_attributes: Mapping[str, list[str]] = {}  # by argument
    _excused: frozenset[str] | None = None  # captures on which the ranks need not agree

    def __init__(
        self,
        function: CachedFunction,
        args: Values,
        kwargs: dict[str, Any],
        comm: Any,
        lookup: Lookup | BaseException,
    ) -> None:
        self.producer = function
        self.args = args
        self.kwargs = kwargs
        self.comm = comm
        if isinstance(lookup, BaseException):
            self.error = lookup
            return
        self.slot, self.code, self._names, self._values, self.found = lookup
        if function.subject is not None:
            self.inputs = {}
            self.reconciles = b"c" if self.code.loose else b" "

    @classmethod
    def of(cls, function: CachedFunction, args: Values, kwargs: dict[str, Any]) -> Call:
        values = function.signature.bind(*args, **kwargs)
        comm = function.signature.find_comm(values, args, kwargs)
        try:
            return cls(function, args, kwargs, comm, function.look_up(values, args, kwargs))
        except Exception as error:
            return cls(function, args, kwargs, comm, error)

    @property
    def arguments(self) -> str:  # type: ignore[override]
        if self.error is not None:
            return "..."
        pairs = zip(self._names, self._values, strict=True)
        return ", ".join(f"{name.rstrip('=')}={show(value)}" for name, value in pairs)

    @property
    def title(self) -> str:
        return f"{self.producer.name}({self.arguments})"

    def __str__(self) -> str:
        """A rank that waits alone may be the only one on which a captured value has changed."""
        changes = self.producer.identity.changes
        return super().__str__() + (f" (now that {'; '.join(changes[:3])})" if changes else "")

    # The key.

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        parts = {"function": self.producer.part}
        tokens = self.slot[2]
        for name, value, token in zip(self._names, self._values, tokens, strict=False):
            encoded = token if type(token) is bytes else ATOMS[type(token)](token)
            parts[f"argument {name}"] = Part(hexdigest(encoded), show(value))
        for token in tokens[len(self._names) :]:
            if type(token) is str:
                parts["arguments' classes"] = text_part(token)
            elif type(token) is tuple:
                parts["which like objects in the arguments are one"] = Part(token[0], "")
            else:
                parts["arguments' shared UFL objects"] = Part(hexdigest(token), "")
        if self.policy.together:
            parts["rank count"] = text_part(str(self.size))
        return {**parts, **self.code.parts}

    @functools.cached_property
    def key(self) -> str:
        excused = self._excused or ()
        return combine(
            {n: p for n, p in self.parts.items() if n not in excused} if excused else self.parts
        )

    @property
    def loose_key(self) -> str:
        return combine({n: p for n, p in self.parts.items() if n not in self.code.loose})

    def describe(self) -> Mapping[str, Part]:
        """Also the parts of the functions and classes among the arguments."""
        inner = {name: part for code in self.found.readings for name, part in code.parts.items()}
        return {n: p for n, p in {**inner, **self.parts}.items() if n not in (self._excused or ())}

    def given(self) -> tuple[object, ...]:
        return (*self.args, *self.kwargs.values())

    def reconcile(self, ranks: Collectives) -> bool:
        """Leave to the record the objects that generations change, as any rank has seen."""
        if self._excused is not None or self.producer.subject is None:
            return False
        unsettled = self.producer.subject.snapshot(self.found, frozenset()).unsettled
        names = {name: name.removeprefix("captured ") for name in self.code.loose}
        own = sorted(
            part for part, name in names.items() if any(name in each for each in unsettled)
        )
        factions = ranks.report(bytes.fromhex(text_part(ascii(own)).digest), self, None)
        self._excused = frozenset(own).union(*ranks.from_each(factions, lambda: own, self))
        vars(self).pop("key", None)
        return bool(self._excused)

    # The memory tier.

    def is_current(self, entry: MemoryEntry) -> bool:
        if (record := entry.record) is None:
            return True
        wholly = bool(self.policy.strict)
        self._was_stale = bool(record.changes(self.found, wholly=wholly)) or (
            wholly and self.uses_disk and record.changed_files()
        )
        return not self._was_stale

    def divergent(self, entry: MemoryEntry) -> Request | None:
        if (record := entry.record) is None:
            return None
        changes = record.changes(self.found) if self.size > 1 and self._own_inputs is None else {}
        if changes:
            self._warn_of(changes)
        if not changes or self.policy.together:
            records.inherit(record.inputs)
            self.value = record.result_for(entry.value, self.found)
            return None
        own = Call(self.producer, self.args, self.kwargs, self.comm, self._lookup)
        own._was_stale = True
        vars(own)["parts"] = self.parts
        own.slot = (*self.slot[:2], (*self.slot[2], ascii(sorted(changes.items()))))
        return own

    @property
    def _lookup(self) -> Lookup:
        return self.slot, self.code, self._names, self._values, self.found

    def _warn_of(self, changes: Inputs) -> None:
        what = ", ".join(dict.fromkeys(records.phrase(each) for each in [*changes][:3]))
        outcome = "so this rank generates for itself"
        if self.policy.together:
            outcome = 'but with generate="all" it cannot run alone, and returns the earlier result'
        self.producer.warn_once(
            "changed",
            f"{self}: {what} is not as it was for the shared result. Other ranks may not know, "
            f"{outcome}. Pass it as an argument, or name it in ignore=[...] if it cannot change "
            "the result",
        )

    def remember(self, memory: Memory, size: int, verified: Strictness) -> MemoryEntry:
        self.producer.identity.changes = []
        if self._effects is not None or self._changed_behind_key:
            self.producer.has_effects = True
        if self._effects is not None:
            effects.drop_readers(self._effects, memory)
        inputs = self.inputs if self._own_inputs is None else self._own_inputs
        subject = self.producer.subject
        record = records.Record(subject, inputs) if subject and inputs else None
        if record and self.policy.strict and self.uses_disk:
            record.changed_files()
        if record:
            self.value = record.adopt(self.value, self.found)
        doubt = record.quick_check() if record else None
        entry = MemoryEntry(self.value, self.key, verified, None, record, doubt)
        memory.put(self.slot, entry, size)
        return entry

    # The disk tier.

    @functools.cached_property
    def stored_parts(self) -> Mapping[str, Part]:
        """Objects that can change are left to the record, which has them as they are now."""
        parts = {**self.parts, **self._provenance}
        for name in self.code.loose if self.producer.subject else ():
            parts.pop(name, None)
        # The arguments' digests cover these. They are there so that a miss can name them.
        inner = collections.defaultdict(set)
        for code in self.found.readings if self.producer.subject else ():
            for name, part in code.parts.items():
                inner[f"{name} (through an argument)"].add(part)
        for name, found in inner.items():
            parts[name] = Part(_digest_of(found), min(part.shown for part in found))
        return parts

    @property
    def _provenance(self) -> Mapping[str, Part]:
        files = [file for code in (self.code, *self.found.readings) for file in code.files]
        versions = provenance.versions(self.code.packages | self.found.packages)
        return {**versions, **provenance.contents(files)}

    def inputs_to_store(self, payload: Bytes) -> Inputs | None:
        project = self.producer.subject.project if self.producer.subject else ""
        if project and re.search(re.escape(os.fsencode(project)), payload):
            return {**(self.inputs or {}), Input("project path", ""): project}
        return self.inputs

    def present(self, recorded: Inputs) -> Inputs:
        assert self.producer.subject is not None
        return self.producer.subject.present(recorded, self.found)

    def describe_input(self, used: Input) -> str:
        return records.phrase(used)

    def fallbacks(self) -> Iterable[tuple[Mapping[str, Part], Inputs | None]]:
        """The key of an entry without a record, unless it is known to be out of date."""
        if self.producer.subject is None and (key := self.producer.options.key):
            for others in getattr(key(*self.args, **self.kwargs), "stand_ins", ()):
                digests = {f"argument {n}": hexdigest(ATOMS[type(v)](v)) for n, v in others.items()}
                yield {**self.stored_parts, **{n: Part(d, "") for n, d in digests.items()}}, None
        if self.producer.subject is None or self._was_stale:
            return
        if disk.input_sets(self, self.stored_parts):
            return
        released = copy.copy(self)
        try:
            lookup = self.producer.look_up_as_released(self.args, self.kwargs)
        except UnkeyableError:
            return
        released.slot, released.code, released._names, released._values, released.found = lookup
        vars(released).pop("parts", None)
        parts = {**released.parts, **released._provenance}
        for name, states in released.code.loose.items():
            for first in states:
                if (now := State.of(first.value, released=True)).digest != first.digest:
                    parts[f"{name}, changed since"] = Part(hexdigest(now.digest or b""), now.shown)
        yield parts, None

    # Producing and sharing.

    def trusts_fallback(self, value: Any) -> bool:
        form = self.producer.options.canonical
        return not (form in (True, canonical.canonicalize) and canonical.may_be_unsound(value))

    def produce(self, scope: Scope) -> Any:
        start = time.perf_counter()
        with observers.phase("generate"), collector.paused():
            raw, value = self._run(scope)
        if self.verify or observers.sees_hits(self.policy.settings):
            self.produced = (raw,)  # otherwise it is freed as soon as it is pickled
        if self.producer.options.canonical is True:
            with observers.phase("canonicalize"):
                value = canonical.for_caller(raw)
        log.logger.debug("%s took %.3f s", self.producer.name, time.perf_counter() - start)
        self.inputs = self._own_inputs
        return value

    def _generate(self) -> tuple[Any, Any]:
        raw, form = (
            self.producer.function(*self.args, **self.kwargs),
            self.producer.options.canonical,
        )
        return raw, form(raw) if callable(form) else raw

    def _run(self, scope: Scope) -> tuple[Any, Any]:
        """Run the function, and learn what it used and what it changed."""
        self.ran, subject = True, self.producer.subject
        generation = outline = None
        work = self._generate
        if subject is not None:
            named, ignored = self.producer.signature.split(self.args, self.kwargs)
            generation = records.Generation(subject, self.found, named, ignored)
            work = functools.partial(generation.run, work)
            alone = self.size > 1 and not (self.verify or self.policy.together)
            if alone and self.producer.options.key is not None:
                outline = effects.Outline(named.values())
        try:
            outputs = scope.run(work, generation.confined_to if generation else None)
        except BaseException as error:
            # A signal may have ended work that has no end, which other ranks must not start.
            if not signals.is_interruption(error):
                self._raised = subject is None and _will_recur(error)
                with contextlib.suppress(Exception):  # it may have left them in no state to look at
                    self._find_effects(generation, outline)
            raise
        self._find_effects(generation, outline)
        if generation is not None:
            self._own_inputs = generation.inputs | generation.returned(outputs[1])
            for name, reason in list(generation.problems.items())[:1]:
                self.unstored_because = (
                    f"{name} cannot be keyed ({reason}). Name it in ignore=[...] if it cannot "
                    "change the result, with any files behind it in depends=; or say what "
                    "identifies it with spmdcache.register_key(cls, fn)"
                )
        if self._effects is not None:
            self.unstored_because = self._effects.explanation()
        return outputs

    def _find_effects(
        self, generation: records.Generation | None, outline: effects.Outline | None
    ) -> None:
        self._changed_behind_key = outline is not None and outline.has_changed()
        if generation is not None:
            self.changed_attributes = generation.changed_attributes
            self._effects = effects.of(self, generation.changes)
        elif self.size > 1:
            self._effects = effects.of(self, ())

    def _repeat(self) -> None:
        """Run the function for its side effects alone. The outcome is another rank's."""
        with levelling.counting(self):
            try:
                copy.copy(self)._run(self.scope())
            except BaseException as error:
                if signals.is_interruption(error):
                    raise

    def changed_parts(self) -> list[str]:
        """The arguments and the captures in the key that are no longer as they were."""
        plain = self.producer.options.key is None and PLAIN.issuperset(map(type, self._values))
        if plain and self.producer.identity.read() is self.code:
            return []
        now = Call.of(self.producer, self.args, self.kwargs)
        if now.error is not None:
            return [f"argument {name}" for name in self._names[:1]]
        if now.slot == (*self.slot[:2], self.slot[2][: len(now.slot[2])]):
            return []
        now.policy, now.size = self.policy, self.size
        return [
            name
            for name in now.parts | self.parts
            if now.parts.get(name, "?")[0] != self.parts.get(name, "?")[0]
        ]

    def note(self) -> object:
        inputs = self.inputs and {
            u: state for u, state in self.inputs.items() if u.kind != "unkeyable"
        }
        if inputs or self._effects or self._changed_behind_key or self.unstored_because:
            return inputs, self._effects, self._changed_behind_key, self.unstored_because
        return None

    def learn(self, note: Any) -> None:
        self.inputs, self._effects, self._changed_behind_key, self.unstored_because = note

    def accept(self, result: PickledResult) -> None:
        self.value, subject = result.value, self.producer.subject
        if result.note is None:  # two ranks may have taken one call of a batch, and the other won
            self._changed_behind_key = False
        if self._effects is not None and not self.ran:
            agreed = self._effects, self._changed_behind_key, self.unstored_because
            with levelling.counting(self):
                self._run(self.scope())  # for its side effects, so that all ranks stay level
            self._effects, self._changed_behind_key, self.unstored_because = agreed
        elif self._changed_behind_key and not self.ran:
            self._repeat()
        if subject is None:
            return
        if result.tag != Origin.DISK and self.uses_disk:
            if self.unstored_because and (self.policy.persist or self._effects):
                self.producer.warn_once(
                    "unstored", f"{self} is not stored: {self.unstored_because}"
                )
            self.inputs = self.inputs_to_store(result.payload)
        if self.ran:
            return
        if self.inputs is None or self.unstored_because or self.policy.together:
            # Nothing says what it rests on here, so changes are told from how things are now.
            own = records.inputs_of(subject.snapshot(self.found, frozenset()))
            if self.policy.together:
                self._own_inputs = own
            elif self.inputs is None:
                self.inputs = own
            else:
                self.inputs = {**self.inputs, **{u: own[u] for u in own if u.kind == "unkeyable"}}

    def disown(self) -> None:
        super().disown()
        self._effects, self._changed_behind_key = None, False
        self.ran, self._raised, self._own_inputs, self.unstored_because = False, False, None, ""
        self.inputs = None if self.producer.subject is None else {}

    # Producing for a call that is only announced.

    def may_run_early(self) -> bool:
        return super().may_run_early() and not self.policy.strict and not effects.may_have(self)

    def checkpoint(self) -> Callable[[], bool]:
        arguments, _ = self.producer.signature.split(self.args, self.kwargs)
        subject = self.producer.subject
        probes = subject.snapshot(self.found, frozenset()).probes if subject else ()
        before = Checkpoint(arguments.values(), probes)

        def restore() -> bool:
            changed = self._effects.changed if self._effects else ()
            captures = changed[len(self.changed_parts()) :]
            return before.restore(captures, lambda: not self.changed_parts())

        return restore

    def has_left_effects(self, *, for_readers: bool = False) -> bool:
        if for_readers:
            return bool(self._effects and self._effects.readers)
        return self._effects is not None or self._changed_behind_key

    # Failing.

    def aftermath(self) -> object:
        left = self._effects, self._changed_behind_key, self._raised
        return left if any(left) else None

    def catch_up(self, aftermath: Any) -> None:
        self._effects, self._changed_behind_key, self._raised = aftermath
        if (self._effects or self._changed_behind_key) and not self.ran:
            self._repeat()

    def abandon(self, memory: Memory) -> None:
        if self._effects is not None:
            effects.drop_readers(self._effects, memory)
        if self._raised and self._ranks.rank == 0:
            with contextlib.suppress(Exception):  # all ranks must end with the step's own error
                disk.save_failure(self)

    # Comparing.

    def comparable(self, code: Any) -> Any:
        options = self.producer.options
        if not options.compare:
            return None
        if options.canonical == "compare":
            return canonical.for_comparison(code, as_generated=True)
        return canonical.for_comparison(code) if options.canonical is True else code


def _digest_of(parts: Iterable[Part]) -> str:
    return hexdigest(ascii(sorted({part.digest for part in parts})).encode())


def _will_recur(error: BaseException) -> bool:
    """Whether a step's error follows from its arguments, and not from the machine or the job."""
    return isinstance(error, Exception) and not isinstance(error, (OSError, MemoryError, SPMDError))
