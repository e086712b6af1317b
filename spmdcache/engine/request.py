"""What the pipeline needs to know of a call, whatever produces its result."""

from __future__ import annotations

import enum
import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from spmdcache.engine.memory import Memory, MemoryEntry
from spmdcache.engine.options import Options, Policy
from spmdcache.engine.scope import Scope
from spmdcache.engine.site import call_site
from spmdcache.errors import GenerationError
from spmdcache.keys.parts import Input, Inputs, Part, text_part
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import UNREAD, Bytes, PickledResult, loads
from spmdcache.settings import Settings, Strictness

if TYPE_CHECKING:
    from spmdcache.engine.context import Context
    from spmdcache.engine.outbox import Outbox


class Origin(enum.IntEnum):
    """Where a result came from. It is broadcast as the result's tag."""

    PRODUCED = 0
    DISK = 1
    CONFIRMED = 2  # from disk, after strict mode produced the same
    DISPUTED = 3  # produced, and not what is on disk
    EARLY = 4  # produced before the call, which was announced


class CacheInfo(NamedTuple):
    """Calls served from memory, from disk and by generating; and repairs among the last."""

    hits: int
    disk_hits: int
    misses: int
    repaired: int


class Counts:
    """How the calls to one producer were served. Without the GIL, `+=` would lose some."""

    __slots__ = ("__weakref__", "disk_hits", "hits", "misses", "name", "repaired")

    def __init__(self, name: str) -> None:
        self.name = name
        self.reset()
        all_counts.add(self)

    def reset(self) -> None:
        self.hits, self.disk_hits, self.misses = (itertools.count() for _ in range(3))
        self.repaired = 0

    def info(self) -> CacheInfo:
        counters = (self.hits, self.disk_hits, self.misses)
        hits, disk_hits, misses = (int(repr(each).strip("count()")) for each in counters)
        return CacheInfo(hits, disk_hits, misses, self.repaired)


all_counts: weakref.WeakSet[Counts] = weakref.WeakSet()


class Producer:
    """Something whose results are cached: a Python function, or the C compiler."""

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self.part = text_part(name)
        self.counts = Counts(name)
        self.has_effects = False  # all ranks have had to run it, so it is not dealt
        self.runs_early = True  # false once a result could not wait for its call
        self.quick_runs = 0  # in a row, each too short to be worth a claim
        # Memory holds results here and refers to us weakly, so that they are freed with us.
        self.token = weakref.ref(self)
        self.tables: weakref.WeakKeyDictionary[Memory, dict[Any, MemoryEntry]]
        self.tables = weakref.WeakKeyDictionary()
        self._policy: Policy | None = None

    def policy(self, settings: Settings) -> Policy:
        policy = self._policy
        if policy is None or policy.settings is not settings:
            policy = self._policy = Policy(self.options, self.name, settings)
        return policy


class Request:
    """One call to a producer. No method communicates, unless it is given the ranks."""

    producer: Producer
    comm: Any  # as the caller gave it, if the producer is a Python function
    error: BaseException | None = None  # why the call has no key, if it has none
    slot: Any = None  # its key in the memory tier: the producer's token, a digest and a tuple
    arguments = "..."

    # Where ranks may rightly need different results, as for kinds of CPU: this rank's kind.
    variant: Part | None = None
    # A letter for the steps that `reconcile` takes, if it may settle a difference in keys.
    reconciles = b" "

    # What producing the result turned out to use. None: the key says it all.
    inputs: Inputs | None = None
    is_planned: bool | None = None  # for a step with `around_miss`: whether that has had its turn
    storable = True
    can_run_in_background = is_in_background = False
    unstored_because = ""  # if results like it never reach the disk, so that none can be warmed
    outdated: tuple[Bytes, ...] = ()  # stored pickles that some rank could not unpickle
    drawn: Mapping[tuple[str, str], int] = {}  # from hosts' counters, by producing on this rank
    produced: tuple[Any, ...] = ()  # the producer's own output, on the ranks that ran it
    outbox: Outbox | None = None  # for the results of calls inside it, if it is dealt
    entry: MemoryEntry  # the shared result
    value: Any  # what the caller gets
    own: Request | None  # see `divergent`

    def enter(self, context: Context) -> None:
        """Note where the call is served: on a communicator, or inside another's producer."""
        self.policy = self.producer.policy(context.settings)
        self.size, self.outer, self._ranks = context.ranks.size, context.outer, context.ranks
        self.uses_disk = context.uses_disk
        self.verify: Strictness = context.is_shared and self.policy.verify
        freezes = bool(context.is_shared or self.outer)
        self.frozen = freezes and self.policy.frozen
        self.is_listed_if_missing = freezes and context.settings.frozen == "warn"

    def scope(self, *, together: bool = False) -> Scope:
        """The scope to run the producer in."""
        if self.outer:
            return self.outer.local()
        scope = Scope(
            self.policy.settings,
            self.producer.name,
            self._ranks,
            disk=self.uses_disk,
            fresh=bool(self.verify),
            collective=together,
            host=self.producer.options.identity is not None,
        )
        if self.outbox is not None:
            scope.outbox, scope.memory = self.outbox, self.outbox.memory
        return scope

    @property
    def outer_outbox(self) -> Outbox | None:
        """That of the dealt generator in which this call is made."""
        return self.outer.outermost.outbox if self.outer else None

    @property
    def title(self) -> str:
        return self.producer.name

    def __str__(self) -> str:
        return f"{self.title} at {call_site()}"

    # The key.

    @property
    def parts(self) -> Mapping[str, Part]:
        """What the ranks must agree on."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        raise NotImplementedError

    @property
    def loose_key(self) -> str:
        """The key without what `reconcile` could settle."""
        return self.key

    def describe(self) -> Mapping[str, Part]:
        """The parts to show when ranks disagree."""
        return self.parts

    def given(self) -> tuple[object, ...]:
        """The caller's own values, to quote when ranks disagree."""
        return ()

    def reconcile(self, ranks: Collectives) -> bool:
        """Collective, when keys differ. Returns whether to compare them again."""
        return False

    def variant_details(self) -> object:
        """What `for_variant` must know of this rank's kind, besides its digest."""
        return None

    def for_variant(self, digest: str, details: Any) -> Request:
        """This request as the ranks of a variant make it."""
        raise NotImplementedError

    # The memory tier.

    def find(self, memory: Memory) -> MemoryEntry | None:
        return memory.get(self.slot)

    def is_current(self, entry: MemoryEntry) -> bool:
        """Whether the inputs of an entry are as they were, as far as this rank can tell."""
        return True

    def divergent(self, entry: MemoryEntry) -> Request | None:
        """The request that this rank must serve for itself, if the shared result is not its own."""
        return None

    def remember(self, memory: Memory, size: int, verified: Strictness) -> MemoryEntry:
        raise NotImplementedError

    # The disk tier, on rank 0.

    @property
    def stored_parts(self) -> Mapping[str, Part]:
        """The key on disk, which may take file I/O to learn."""
        raise NotImplementedError

    def inputs_to_store(self, payload: Bytes) -> Inputs | None:
        return self.inputs

    def former_parts(self) -> Mapping[str, Part] | None:
        """What `stored_parts` were by narrower rules, whose entries serve any run."""
        return None

    def fallbacks(self) -> Iterable[tuple[Mapping[str, Part], Inputs | None]]:
        """An earlier release's keys and inputs for this result, to try when frozen or in layers."""
        return ()

    def trusts_fallback(self, value: Any) -> bool:
        """Whether a value found there is free of the faults that have since been mended."""
        return True

    def present(self, recorded: Inputs) -> Inputs:
        """The state now of inputs that an earlier result used."""
        raise NotImplementedError

    def changes(self, recorded: Inputs) -> Iterable[tuple[Input, str]]:
        """The inputs that are no longer as recorded, with their states now."""
        present = self.present(recorded).items()
        return [(each, state) for each, state in present if recorded.get(each, "") != state]

    def describe_input(self, used: Input) -> str:
        return str(used)

    def preview(self, payload: Bytes) -> Any:
        """The value of a stored result before it is shared, or `GenerationError` if it has none.

        Unpickling may be collective, so it waits for the other ranks. A variant's result is plain
        data, and must be known to be sound before it is too late to deal it to a rank of its kind.
        """
        if payload in self.outdated:
            raise GenerationError(f"{self}: the result cannot be unpickled")
        return loads(payload, self) if self.variant else UNREAD

    # Producing and sharing.

    def produce(self, scope: Scope) -> Any:
        """Make the value to pickle, and set `produced` and `inputs`."""
        raise NotImplementedError

    def annex(self) -> bytes:
        """What follows the pickle, for people: the compressed source of a binary result."""
        return b""

    def note(self) -> object:
        """What loading or producing taught this rank, and the others must `learn`."""
        return None

    def learn(self, note: Any) -> None:
        """Take in another rank's `note`."""

    def accept(self, result: PickledResult) -> None:
        """Set `value` from the shared result. If it fails on any rank, the call fails on all."""
        self.value = result.value

    def disown(self) -> None:
        """Forget this rank's own run: another's result is to be shared."""
        self.produced, self.drawn = (), {}

    # Producing for a call that is only announced.

    def may_run_early(self) -> bool:
        producer = self.producer
        return producer.runs_early and not (producer.has_effects or self.policy.together)

    def checkpoint(self) -> Callable[[], bool]:
        """A function that takes back the side effects of producing, and says whether it could."""
        return lambda: False

    def has_left_effects(self, *, for_readers: bool = False) -> bool:
        """Whether producing changed anything; or anything that other cached functions read."""
        return False

    def try_out(self, payload: Bytes) -> None:
        """Raise if a result is of no use, as far as one rank can tell."""

    # Failing.

    def aftermath(self) -> object:
        """What a failure on this rank has left behind, if the others must `catch_up` with it."""
        return None

    def catch_up(self, aftermath: Any) -> None:
        """Become like the rank that failed."""

    def abandon(self, memory: Memory) -> None:
        """On every rank, when the call or its batch has failed."""

    # Comparing and recording.

    def recorded(self) -> tuple[str, Mapping[str, Part], Any]:
        """The key, the parts and the code that stand for this call in a journal."""
        return self.key, self.parts, self.value

    def comparable(self, code: Any) -> Any:
        """The form in which code is compared between ranks and between runs."""
        raise NotImplementedError
