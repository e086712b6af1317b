"""A build, as a request to the engine's pipeline.

The memory tier goes by canonical digest, so ranks that pass one program all hit or all miss.
Parsing is slow, though: ranks first compare their texts, and parse only if these differ.

What parses as C can mean more in C++, through constructors, references and operators. So if only
rank 0's `$CC` or a wrapper makes a source C++, it goes by its text. The ranks learn that with
the result.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import os
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from spmdcache import formats
from spmdcache.engine import claims, disk, pipeline, strict
from spmdcache.engine.context import MOST_ANNOUNCED, announce, context_for, withdraw
from spmdcache.engine.memory import Memory, MemoryEntry
from spmdcache.engine.observers import phase
from spmdcache.engine.options import Options, is_exempt
from spmdcache.engine.request import Producer, Request
from spmdcache.engine.scope import Scope
from spmdcache.errors import CompileError, KeyMismatchError
from spmdcache.keys import record as records
from spmdcache.keys.parts import Input, Inputs, Part, combine, text_part
from spmdcache.languages.canonical import for_comparison
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import Bytes, PickledResult, loads
from spmdcache.mpi.signals import interruptible
from spmdcache.native import library, moved, variables
from spmdcache.native.command import CompileCommand
from spmdcache.native.inputs import SPELLING, DependencyScanner, is_project
from spmdcache.native.source import Source, encode, source_of
from spmdcache.settings import Strictness

if TYPE_CHECKING:  # a warm run does without them
    from spmdcache.native import background, toolchain

_MOST_ROWS = 8

# Of the sources that have been loaded. A new text is parsed only if it could be one of them.
_sketches: set[str] = set()


def build(
    source: str,
    command: CompileCommand,
    comm: object = None,
    *,
    name: str,
    canonical: bool = True,
    watch: bool = True,
) -> ctypes.CDLL:
    """Compile `source` on one rank, and load the library from memory on all. Collective.

    `name` stands for these builds in messages and on disk. With `canonical`, all spellings of a
    program are one library. With `watch`, rank 0 checks the user's own headers and archives at
    each call, which is then collective even when it hits.
    """
    try:
        if not (isinstance(source, str) and isinstance(command, CompileCommand)):
            raise TypeError(f"{name}: build takes the source as a str, and a CompileCommand")
        command = command.checked()
    except TypeError as error:
        refuse(name, comm, error)
    request = Build(name, source_of(source, command, canonical), watch)
    loaded: _Loaded = pipeline.resolve(request, context_for(comm, request))
    return loaded.library


def build_all(
    sources: Sequence[str],
    command: CompileCommand,
    comm: object = None,
    *,
    name: str,
    canonical: bool = True,
    watch: bool = True,
) -> list[ctypes.CDLL]:
    """`build` for each source, with those that must be compiled dealt over the ranks."""

    def request(source: str) -> Build:
        return Build(name, source_of(source, command.checked(), canonical), watch)

    def build_one(source: str) -> ctypes.CDLL:
        return build(source, command, comm, name=name, canonical=canonical, watch=watch)

    if len(sources) == 1:
        return [build_one(sources[0])]

    libraries: list[ctypes.CDLL] = []
    for start in range(0, len(sources), MOST_ANNOUNCED):
        batch = sources[start : start + MOST_ANNOUNCED]
        requests = [functools.partial(request, source) for source in batch]
        try:
            for each in requests:
                announce(comm, name, each)
            libraries += map(build_one, batch)
        finally:
            withdraw(requests)
    return libraries


def refuse(name: str, comm: object, error: Exception) -> NoReturn:
    """Raise `error`, which is about this rank's arguments, on all the ranks that build."""
    request = Build(name, source_of("", CompileCommand(), False), watch=False)
    request.error = error
    pipeline.resolve(request, context_for(comm, request))
    raise error


@functools.cache
def _compiler(name: str) -> Producer:
    # Binaries hold temporary paths, so strict mode compares the sources and builds once.
    return Producer(name, Options(compare=False))


class _Loaded(NamedTuple):
    library: ctypes.CDLL
    variables: variables.Snapshot  # this rank's, when it was loaded
    target: Part


class _Spelling(NamedTuple):
    """What the store knows of a text."""

    digest: str
    former: str  # its digest by the first release's rules, if that release met it
    rules: str

    @property
    def is_old(self) -> bool:
        return bool(self.former or (self.digest and not self.rules))


class Build(Request):
    reconciles = b"b"
    can_run_in_background = True
    _former_digest = ""
    _released_cpu: Part | None = None  # a variant's, as the first release keyed it

    def __init__(self, name: str, source: Source, watch: bool) -> None:
        self.producer = _compiler(name)
        self.inputs = {}
        self._source = source
        self._watch = watch
        self._watched: dict[Input, str] = {}  # shared with this request's variants
        default = os.environ.get("CC")
        self._options = (source.command, default, source.canonical, watch)
        self._by_text = source.is_literal
        self.slot = (self.producer.token, self._options, (source.text_digest,))  # until parsed
        self._variables = variables.snapshot()
        self.variant = self._cpu = _cpu_part(source.command, default, self._variables)
        self._command: CompileCommand | None = None  # with rank 0's choice of compiler
        self._reconciled = False
        self._job: background.Job[toolchain.Built] | None = None

    @property
    def parts(self) -> Mapping[str, Part]:
        return self._parts_with(self._digest if self._reconciled else self._source.text_digest)

    @property
    def _digest(self) -> str:
        """Of the source, in memory and between ranks."""
        return self._source.text_digest if self._by_text else self._source.canonical_digest

    @property
    def _is_misread(self) -> bool:
        """Whether the source was taken for C, and rank 0's compiler is one for C++."""
        return self.command.is_cxx and not self._source.is_cxx

    def _stored_digest(self) -> str:
        source = self._source
        return source.text_digest if self._is_misread else source.canonical_digest

    def _parts_with(self, digest: str) -> dict[str, Part]:
        return {
            "function": self.producer.part,
            "argument flags": text_part(str(self._source.command)),
            "argument source": Part(digest, f"source {digest[:8]}"),
        }

    @property
    def key(self) -> str:
        return combine(self.parts)

    @property
    def loose_key(self) -> str:
        return combine(self._parts_with(self._digest))

    def reconcile(self, ranks: Collectives) -> bool:
        if not self._reconciled:
            self._reconciled = True
            return True
        if self._disagreement(ranks, "function"):
            return False
        if commands := self._disagreement(ranks, "argument flags"):
            raise KeyMismatchError(
                f"{self.title} was given different commands by different ranks\n{commands}\n"
                "  pass the same flags, folders and compiler everywhere, or comm=MPI.COMM_SELF",
                ["argument flags"],
            )
        if not (sources := self._disagreement(ranks, "argument source")):
            return False
        settings = self.policy.settings
        if settings.strict and not is_exempt(self.title, settings):
            self._compare_sources(ranks)
            if settings.strict == "warn":
                text = ranks.ask_root(lambda: self._source.text, self)
                self._source = source_of(text, self._source.command, self._source.canonical)
                return True
        raise KeyMismatchError(
            f"{self.title} was given different sources by different ranks\n{sources}\n"
            "  to see how they differ, run with SPMD_STRICT=1; "
            "if they are meant to, pass comm=MPI.COMM_SELF",
            ["argument source"],
        )

    def _disagreement(self, ranks: Collectives, name: str) -> str:
        """A row for each value of a part and its ranks, or nothing if all have the same."""
        part = self.parts[name]
        factions = ranks.report(bytes.fromhex(part.digest), self, None)
        shown = ranks.from_each(factions[:_MOST_ROWS], lambda: part.shown, self)
        rows = [f"  {ranks.named(members)}: {text}" for members, text in zip(factions, shown)]  # noqa: B905
        more = len(factions) - _MOST_ROWS
        return "\n".join(rows + [f"  and {more} more"] * (more > 0))

    def _compare_sources(self, ranks: Collectives) -> None:
        text, settings = self._source.text, self.policy.settings
        subject = strict.Subject(self.title, "...", self.producer.part.digest, settings)
        _, mismatch = strict.compare_ranks(
            ranks,
            lambda: strict.Output(text, text, for_comparison(text, as_generated=True)),
            subject,
            self,
        )
        if mismatch is not None:
            strict.object_to(mismatch, settings.strict)

    def variant_details(self) -> object:
        return _released_cpu_part(self._source.command)

    def for_variant(self, digest: str, details: Any) -> Request:
        other = copy.copy(self) if digest != self._cpu.digest else self
        other._released_cpu = details
        other.variant = self._cpu if other is self else Part(digest, "another rank's")
        return other

    def find(self, memory: Memory) -> MemoryEntry | None:
        source = self._source
        if entry := memory.get((self.producer.token, self._options, (source.text_digest,))):
            self._by_text = True
        elif not self._by_text and (source.is_parsed or source.sketch in _sketches):
            entry = memory.get((self.producer.token, self._options, (source.canonical_digest,)))
        if entry and self.size == 1 and self._variables_changed(entry.value):
            entry = None
        self._watched = dict(entry.watched or {}) if entry else {}
        return entry

    def is_current(self, entry: MemoryEntry) -> bool:
        if self._is_respelled(entry.watched or {}):
            return False
        if not (entry.watched and self.uses_disk):
            return True
        unchanged = self._scanner.states(entry.watched) == entry.watched
        return unchanged and not self._variables_changed(entry.value)

    def _is_respelled(self, inputs: Inputs) -> bool:
        """Whether these are the inputs of a build whose spelling counts, and is not this one."""
        return inputs.get(SPELLING, "unknown") not in ("unknown", self._source.text_digest)

    def divergent(self, entry: MemoryEntry) -> Request | None:
        """This rank's variables may ask for another library, unless rank 0 has decided."""
        if self.outer and entry.watched:  # what a generator makes with the library rests on these
            records.inherit_files(self._scanner.own_files(entry.watched))
        if self.size == 1 or self._watched or not self._variables_changed(entry.value):
            return None
        return Build(self.title, self._source, self._watch)

    def _variables_changed(self, loaded: _Loaded) -> bool:
        old, new = loaded.variables, self._variables
        if old == new:
            return False
        return loaded.target != self._cpu or variables.differ(self.command, old, new)

    def remember(self, memory: Memory, size: int, verified: Strictness) -> MemoryEntry:
        digest = self._digest
        if not self._by_text:
            _sketches.add(self._source.sketch)
        entry = MemoryEntry(self.value, combine(self._parts_with(digest)), verified, self._watched)
        memory.put((self.producer.token, self._options, (digest,)), entry, size)
        return entry

    @property
    def command(self) -> CompileCommand:
        if self._command is None:
            self._command = self._source.command.resolved()
            if self.policy.settings.debug_dir:
                from spmdcache.native import debugging

                self._command = debugging.with_lines(self._command)
        return self._command

    @functools.cached_property
    def stored_parts(self) -> Mapping[str, Part]:
        assert self.variant is not None
        self._recall_canonical_digest()
        return {**_command_parts(self.command, self._stored_digest()), "CPU": self.variant}

    def former_parts(self) -> Mapping[str, Part] | None:
        assert self.variant is not None
        if self._source.is_cxx or self._former_digest in ("", self._stored_digest()):
            return None
        return {**_command_parts(self.command, self._former_digest), "CPU": self.variant}

    def fallbacks(self) -> Iterator[tuple[Mapping[str, Part], Inputs | None]]:
        """A frozen job that is being debugged also takes a library that records no lines."""
        settings, command = self.policy.settings, self.command
        plain = self._source.command._replace(compiler=command.compiler).resolved()
        yield from self._released(command)
        if settings.frozen and plain != command:
            parts = {**self.stored_parts, **_command_parts(plain, self._stored_digest())}
            yield from ((parts, self.present(each)) for each in disk.input_sets(self, parts))
            yield from self._released(plain)

    def _released(self, command: CompileCommand) -> Iterator[tuple[Mapping[str, Part], Inputs]]:
        """The first release's entries, but for those that it may have built from another program.

        It merged more spellings, recorded fewer variables, and keyed more of the CPU and of paths.
        """
        source, settings = self._source, self.policy.settings
        has_options = bool(variables.flags(self._variables))
        if (has_options and not settings.frozen) or not (digest := source.released_digest()):
            return
        merged_more = not source.is_literal and digest != source.former_digest()
        macro_options = ("-D", "-include", "-imacros")
        unseen_macros = command.values(*macro_options) != source.command.values(*macro_options)
        if merged_more and (has_options or unseen_macros):
            return
        # It took C++ for C. A text that it never met may differ, by way of a header, from its own.
        is_new_cxx = command.is_cxx and not (source.is_literal or self._recall_spelling().is_old)
        cpu = self._released_cpu or _released_cpu_part(source.command)
        parts = {**_command_parts(command._replace(installed_in=()), digest), "CPU": cpu}
        for recorded in disk.input_sets(self, parts):
            if is_new_cxx and self._scanner.own_headers(recorded):
                continue
            headers = self._scanner.own_headers(recorded) if merged_more else []
            if not source.is_told_apart(headers, released=True):
                present = self.present(recorded)
                yield parts, {each: present[each] for each in recorded}

    def _recall_canonical_digest(self) -> None:
        """Take the canonical digest from the store if possible, to avoid parsing."""
        source, settings = self._source, self.policy.settings
        if self.uses_disk and not (source.is_literal or self._is_misread):
            rules, known = f"{formats.CANONICAL_C} {source.macros}", self._recall_spelling()
            if known.rules == rules:
                source.learn(known.digest)
                self._former_digest = known.former
                return
            self._former_digest = source.former_digest() if known.is_old else ""
            if settings.frozen is not True:
                digests = f"{source.canonical_digest}/{self._former_digest}"
                disk.jot(settings, *self._spelling_entry(), f"{digests} {rules}")

    def _recall_spelling(self) -> _Spelling:
        note = disk.recall(self.policy.settings, *self._spelling_entry()) or ""
        digests, _, rules = note.partition(" ")
        digest, _, former = digests.partition("/")
        return _Spelling(digest, former, rules)

    def _spelling_entry(self) -> tuple[str, dict[str, Part]]:
        texts = {"source": self._source.text_digest, "macros": " ".join(sorted(self._source.keep))}
        return f"{self.title}.spelling", _parts(texts)

    @functools.cached_property
    def _scanner(self) -> DependencyScanner:
        return DependencyScanner(self.command, self._source.text_digest)

    def present(self, recorded: Inputs) -> Inputs:
        return self._scanner.present(recorded, frozen=bool(self.policy.settings.frozen))

    def start(self, memory: Memory) -> background.Job[toolchain.Built] | None:
        """Set the compiler going, if a core is free for it and there is anything to compile."""
        from spmdcache.native import background

        is_wanted = background.spare_cores() and not self.find(memory)
        if is_wanted and not (self.uses_disk and disk.has(self)):
            self.is_in_background = True
            if self.outer or claims.take(self):  # a dealt task has a claim of its own
                self._job = background.Job(self._compile)
        return self._job

    def _compile(self) -> toolchain.Built:
        from spmdcache.native import toolchain

        text, dump_dir = self._source.text, self.policy.settings.dump_dir
        return toolchain.compile_library(text, self.command, self.title, dump_dir)

    def produce(self, scope: Scope) -> bytes:
        text, work = self._source.text, self._job.result if self._job else self._compile
        with phase("generate"):
            data, self.inputs, self.storable, is_cxx = interruptible(work)
        source = self._source
        if not (source.is_literal or self._is_misread) and (
            (is_cxx and not source.is_cxx)
            or source.hides_standard(self.inputs)
            or source.is_told_apart(self._scanner.own_headers(self.inputs))
        ):
            self.inputs = {**self.inputs, SPELLING: source.text_digest}
        self.produced = (text,)
        return data

    def annex(self) -> bytes:
        return zlib.compress(self._source.text.encode(errors="backslashreplace"), 1)

    def note(self) -> object:
        # Only the rank that stores needs the toolchain's files, which may be thousands.
        inputs = {each: state for each, state in (self.inputs or {}).items() if is_project(each)}
        inputs = inputs if self.uses_disk else dict(self.inputs or {})
        if self._is_misread and not self._by_text:  # the ranks may have other spellings
            inputs[SPELLING] = self._source.text_digest
        return self.command, self._stored_digest(), inputs, self.storable

    def learn(self, note: Any) -> None:
        self._command, digest, self.inputs, self.storable = note
        if not self._is_misread:
            self._source.learn(digest)

    def accept(self, result: PickledResult) -> None:
        own = {each: state for each, state in (self.inputs or {}).items() if is_project(each)}
        if self._is_respelled(own):
            raise KeyMismatchError(
                f"{self.title} was given sources that are spelled differently by different ranks, "
                "and C++, or a macro in your headers, can tell them apart\n"
                "  pass the same text everywhere, or comm=MPI.COMM_SELF",
                ["argument source"],
            )
        has_headers = any(state for each, state in own.items() if each != SPELLING)
        if self._is_misread or (SPELLING in own and not has_headers):
            self._by_text = True
            own.pop(SPELLING, None)
        if SPELLING in own or (self._watch and (any(own.values()) or not self.storable)):
            self._watched |= own if self.storable else dict.fromkeys(own, "unknown")
        if self.variant is self._cpu:
            loaded = self._load(result.value, result.payload)
            self.value = _Loaded(loaded, self._variables, self._cpu)

    def _load(self, data: bytes, payload: Bytes) -> ctypes.CDLL:
        source, file = self._source, None
        moved.load_dependencies(data, source.command)
        if folder := self.policy.settings.debug_dir:
            from spmdcache.native import debugging

            text = debugging.stored_source(payload) or encode(source.text)
            file = debugging.keep(folder, self.title, data, text, source.command.suffix)
        return _load(self.title, data, file)

    def try_out(self, payload: Bytes) -> None:
        self._load(loads(payload, self), payload)

    def recorded(self) -> tuple[str, Mapping[str, Part], Any]:
        watched = {str(each): Part(state, "") for each, state in self._watched.items() if state}
        command = self._source.command._replace(installed_in=())  # as earlier journals have it
        parts = _command_parts(command, self._digest) | watched
        return combine(parts), parts, self._source.text

    def comparable(self, code: Any) -> Any:
        return for_comparison(code, as_generated=True) if self._source.canonical else code


@functools.lru_cache(maxsize=256)
def _cpu_part(command: CompileCommand, default: str | None, values: variables.Snapshot) -> Part:
    """The processors that this rank needs a build for. `default` is its `$CC`."""
    if default and not command.compiler:
        command = command._replace(compiler=(default,))
    return text_part(f"{sys.platform} {command.target(variables.flags(values))}")


def _released_cpu_part(command: CompileCommand) -> Part:
    return text_part(f"{sys.platform} {command.target(released=True)}")


def _command_parts(command: CompileCommand, digest: str) -> dict[str, Part]:
    return _parts({"source": digest + command.suffix, **command.key_texts()})


def _parts(texts: Mapping[str, str]) -> dict[str, Part]:
    texts = {**texts, "format": str(formats.LIBRARY_KEYS)}
    return {label: text_part(text) for label, text in texts.items()}


def _load(name: str, data: bytes, file: str | None) -> ctypes.CDLL:
    try:
        return library.load(data, file)
    except OSError as error:
        message = f"{name} compiled a library that cannot be loaded: {error}"
        if "symbol" in str(error):
            message += "\n  define it, or link its library with libraries= and library_dirs="
        raise CompileError(message) from None
