"""Strict mode: every rank generates, and the outputs are compared."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from spmdcache.engine import disk, log
from spmdcache.engine.context import Context
from spmdcache.engine.observers import phase
from spmdcache.engine.request import Origin, Request
from spmdcache.engine.site import call_site, frames_to_caller
from spmdcache.engine.strategies import Commit, pickled, require_ranks, share
from spmdcache.errors import (
    CodeMismatchError,
    CodeMismatchWarning,
    GenerationError,
    UnkeyableError,
)
from spmdcache.keys import content_digest
from spmdcache.languages import canonical
from spmdcache.mpi.collectives import Collectives, Factions
from spmdcache.mpi.pickling import PickledResult, attempt, dumps
from spmdcache.settings import Settings, Strictness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spmdcache.report.dump import Mismatch

# If every one of 10,000 ranks differs, a sample of them says as much as all would.
_MOST_VARIANTS = 64


class Output(NamedTuple):
    """One rank's result: as generated, as callers get it, and as it is compared."""

    raw: Any
    value: Any
    comparable: Any


class Subject(NamedTuple):
    """What is being compared, for the report."""

    function: str
    arguments: str
    key: str
    settings: Settings


def compared(request: Request, context: Context, commit: Commit) -> None:
    """The strategy: all ranks produce. Rank 0's result is stored if nothing differs from it."""
    ranks, policy = context.ranks, request.policy
    if policy.together:
        require_ranks(request, ranks)
    context.memory.drop(request.slot)
    scope = request.scope(together=policy.together)

    def work() -> Output:
        value = request.produce(scope)
        return Output(request.produced[0], value, request.comparable(value))

    subject = Subject(request.producer.name, request.arguments, request.key, policy.settings)
    output, mismatch = compare_ranks(ranks, work, subject, request, together=policy.together)
    if mismatch is not None and request.verify is True:
        raise CodeMismatchError(*mismatch)
    found: list[PickledResult] = []
    inputs = request.inputs

    def choose() -> PickledResult:
        fresh = pickled(request, output.value)
        stored = disk.find(request) if mismatch is None else None
        if stored is None:
            return fresh
        found.append(stored)
        same = stored.payload == fresh.payload
        return fresh._replace(tag=Origin.CONFIRMED if same else Origin.DISPUTED)

    result = share(request, ranks, choose)
    if result.tag == Origin.DISPUTED:
        try:
            stored = ranks.from_rank(0, found.pop, request)
        except GenerationError:  # such as a class that has since been removed
            result, request.inputs = result._replace(tag=Origin.PRODUCED), inputs
        else:
            if ranks.ask_root(lambda: _means_the_same(request, stored, result), request):
                result = stored._replace(tag=Origin.CONFIRMED)  # the spelling that other runs get
                ranks.everywhere(lambda: request.accept(result), request)
    if result.tag == Origin.DISPUTED:
        mismatch = ranks.ask_root(
            lambda: _against_stored(request, output, stored, subject, ranks), request
        )
        if request.verify is True:
            raise CodeMismatchError(*mismatch)
    if mismatch is not None:  # only warned of, so it must still fail a later strict=True
        request.storable = False
        commit(request, result)
        object_to(mismatch, request.verify)
        return
    _note_repair(request, output, ranks)
    if ranks.rank == 0 and result.tag == Origin.PRODUCED:
        disk.log_miss(request)
    request.verify = True
    commit(request, result)
    for save in scope.pending:
        save()


def compared_if_missing(request: Request, context: Context, commit: Commit) -> None:
    """The strategy under `SPMD_FROZEN=warn`: a stored result is served, as in a frozen run."""
    ranks = context.ranks
    stored: list[PickledResult] = []

    def look() -> bool:
        stored.extend(filter(None, [disk.load(request)]))
        return bool(stored)

    if ranks.ask_root(look, request):
        commit(request, share(request, ranks, stored.pop))
    else:
        request.verify = request.policy.verify_missing
        compared(request, context, commit)


def compare_ranks(
    ranks: Collectives,
    work: Callable[[], Output],
    subject: Subject,
    what: object,
    *,
    together: bool = False,
) -> tuple[Output, Mismatch | None]:
    """Run `work` on every rank. If the outputs differ, rank 0 dumps one of each variant."""

    def digested() -> tuple[Output, bytes]:
        output = work()
        return output, _digest(output.comparable, what)

    result, error = attempt(digested)
    with phase("compare"):
        factions = ranks.report(result[1] if result else b"", what, error, together=together)
    assert result is not None
    return result[0], _explain(ranks, factions, result[0], subject, what) if factions else None


def object_to(mismatch: Mismatch, mode: Strictness) -> None:
    if mode != "warn":
        raise CodeMismatchError(*mismatch)
    warnings.warn(CodeMismatchWarning(*mismatch), stacklevel=frames_to_caller())


def _digest(value: object, what: object) -> bytes:
    try:
        return bytes.fromhex(content_digest(value))
    except UnkeyableError as error:
        dumps(value, what)  # the usual cause has the better message
        raise GenerationError(f"{what}: the result cannot be compared: {error}") from error


def _explain(
    ranks: Collectives, factions: Factions, output: Output, subject: Subject, what: object
) -> Mismatch:
    from spmdcache.report import environment
    from spmdcache.report.dump import Variant

    sampled = factions[:_MOST_VARIANTS]

    def gather(code: object) -> list[Any]:
        return ranks.to_root(
            sampled, lambda: (code, output.comparable, environment.describe()), what
        )

    try:
        samples = gather(output.raw)
    except GenerationError:  # only what `canonical=` makes of it comes through pickle
        samples = gather(output.value)

    def report() -> Mismatch:
        pairs = zip(sampled, samples, strict=True)
        variants = [Variant(members, *sample) for members, sample in pairs]
        unseen = len(factions) - len(sampled)
        return _report(subject, ranks, variants, unseen=unseen)._replace(groups=factions)

    return ranks.ask_root(report, what)


def _means_the_same(request: Request, stored: PickledResult, fresh: PickledResult) -> bool:
    # Made canonical again, since an earlier release may have had another canonical form.
    rewritten = request.producer.options.canonical is True
    earlier = canonical.for_caller(stored.value) if rewritten else stored.value
    first, second = (_digest(request.comparable(each), request) for each in (earlier, fresh.value))
    return first == second


def _against_stored(
    request: Request, output: Output, stored: PickledResult, subject: Subject, ranks: Collectives
) -> Mismatch:
    from spmdcache.report import environment
    from spmdcache.report.dump import Variant

    variants = [
        Variant(list(range(ranks.size)), output.raw, output.comparable, environment.describe()),
        Variant([], stored.value, request.comparable(stored.value), {}),
    ]
    fate = (
        "has been removed"
        if disk.discard(request, request.inputs)
        else "is read-only, and must be removed by hand"
    )
    return _report(subject, ranks, variants, f"the stored entry {fate}")


def _report(
    subject: Subject, ranks: Collectives, variants: list[Any], note: str = "", unseen: int = 0
) -> Mismatch:
    from spmdcache.report.dump import report_mismatch

    if (in_world := ranks.named(range(ranks.size))).startswith("world"):
        note = f"{note}\nranks are numbered within the communicator, which has {in_world}"
    return report_mismatch(
        function=subject.function,
        arguments=subject.arguments,
        key=subject.key,
        site=call_site(),
        communicator=ranks.description,
        size=ranks.size,
        variants=variants,
        dump_dir=subject.settings.dump_dir,
        note=note,
        unseen=unseen,
    )


def _note_repair(request: Request, output: Output, ranks: Collectives) -> None:
    if ranks.size == 1:
        return
    digest, _ = attempt(lambda: _digest(output.raw, request))
    if ranks.differ(digest or b"", request):
        request.producer.counts.repaired += 1
        if ranks.rank == 0:
            # What a host's own generator spells differently, its user cannot cure.
            is_step = request.producer.options.identity is not None
            is_news = request.producer.counts.repaired == 1 and not is_step
            say = log.logger.warning if is_news else log.logger.info
            say(
                "repaired: %s is spelled differently across ranks, with one canonical form. "
                "`spmdcache blame SCRIPT` looks for the cause",
                request,
            )
