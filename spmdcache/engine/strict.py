"""Strict mode: every rank generates, and the outputs are compared."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from spmdcache.engine import log
from spmdcache.engine.petsc import phase
from spmdcache.engine.scope import Scope
from spmdcache.engine.site import call_site, frames_to_caller
from spmdcache.engine.task import Origin, Task
from spmdcache.errors import (
    CodeMismatchError,
    CodeMismatchWarning,
    GenerationError,
    UnkeyableError,
)
from spmdcache.keys import content_digest
from spmdcache.languages import canonical
from spmdcache.mpi.collectives import Collectives, Factions
from spmdcache.mpi.pickling import PickledResult, attempt, dumps, loads, pack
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


def generate_everywhere(task: Task, group: Collectives) -> tuple[PickledResult, Mismatch | None]:
    """Rank 0's result, and how others differ from it. Only a result without that is stored."""
    call = task.call
    scope = Scope(task.policy.settings, disk=group.rank == 0, fresh=True, collective=task.together)

    def work() -> Output:
        raw, value = task.generate(scope)
        return Output(raw, value, task.comparable(value))

    subject = Subject(call.generator.name, call.arguments, call.key, task.policy.settings)
    output, mismatch = compare_ranks(group, work, subject, call, together=task.together)
    if mismatch is not None and task.policy.verify is True:
        raise CodeMismatchError(*mismatch)
    earlier: list[PickledResult] = []

    def choose() -> PickledResult:
        parcel = pack(output.value, call)
        stored = task.stored() if mismatch is None else None
        if stored is None:
            return parcel
        if _means_the_same(task, stored, parcel):
            return stored._replace(tag=Origin.CONFIRMED)  # the spelling that other runs get
        earlier.append(stored)
        return parcel._replace(tag=Origin.DISPUTED)

    def dispute() -> PickledResult:
        return pack(_against_stored(task, output, earlier[0], subject, group), call)

    with phase("broadcast"):
        parcel = group.from_root(choose, call)
    if parcel.tag == Origin.DISPUTED:
        mismatch = group.from_root(dispute, call).value
        if task.policy.verify is True:
            raise CodeMismatchError(*mismatch)
    if mismatch is None:
        _note_repair(task, output, group)
        if group.rank == 0 and parcel.tag == Origin.GENERATED:
            task.log_miss()
            task.save(parcel)
        for save in scope.pending:
            save()
    return parcel, mismatch


def compare_ranks(
    group: Collectives,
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
        factions = group.report(result[1] if result else b"", what, error, together=together)
    assert result is not None
    return result[0], _explain(group, factions, result[0], subject, what) if factions else None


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
    group: Collectives, factions: Factions, output: Output, subject: Subject, what: object
) -> Mismatch:
    from spmdcache.report import environment
    from spmdcache.report.dump import Variant

    sampled = factions[:_MOST_VARIANTS]
    samples = group.to_root(
        sampled, lambda: (_portable(output), output.comparable, environment.describe()), what
    )

    def report() -> Mismatch:
        pairs = zip(sampled, samples, strict=True)
        variants = [Variant(ranks, *loads(sample, what)) for ranks, sample in pairs]
        unseen = len(factions) - len(sampled)
        return _report(subject, group, variants, unseen=unseen)._replace(groups=factions)

    mismatch: Mismatch = group.from_root(lambda: pack(report(), what), what).value
    return mismatch


def _portable(output: Output) -> Any:
    """The raw output, unless only what `canonical=` makes of it pickles."""
    _, error = attempt(lambda: pack(output.raw, ""))
    return output.raw if error is None else output.value


def _means_the_same(task: Task, stored: PickledResult, fresh: PickledResult) -> bool:
    if stored.payload == fresh.payload:
        return True
    # Made canonical again, since an earlier release may have had another canonical form.
    earlier = canonical.for_caller(stored.value) if task.respells else stored.value
    first, second = (_digest(task.comparable(each), task.call) for each in (earlier, fresh.value))
    return first == second


def _against_stored(
    task: Task, output: Output, stored: PickledResult, subject: Subject, group: Collectives
) -> Mismatch:
    from spmdcache.report import environment
    from spmdcache.report.dump import Variant

    variants = [
        Variant(list(range(group.size)), output.raw, output.comparable, environment.describe()),
        Variant([], stored.value, task.comparable(stored.value), {}),
    ]
    fate = "has been removed" if task.discard() else "is read-only, and must be removed by hand"
    return _report(subject, group, variants, f"the stored entry {fate}")


def _report(
    subject: Subject, group: Collectives, variants: list[Any], note: str = "", unseen: int = 0
) -> Mismatch:
    from spmdcache.report.dump import report_mismatch

    return report_mismatch(
        function=subject.function,
        arguments=subject.arguments,
        key=subject.key,
        site=call_site(),
        communicator=group.description,
        size=group.size,
        variants=variants,
        dump_dir=subject.settings.dump_dir,
        note=note,
        unseen=unseen,
    )


def _note_repair(task: Task, output: Output, group: Collectives) -> None:
    if group.size == 1:
        return
    digest, _ = attempt(lambda: _digest(output.raw, task.call))
    if group.differ(digest or b"", task.call):
        task.generator.repaired += 1
        if group.rank == 0:
            say = log.logger.warning if task.generator.repaired == 1 else log.logger.info
            say(
                "repaired: %s is spelled differently across ranks, with one canonical form. "
                "`spmdcache blame SCRIPT` looks for the cause",
                task.call,
            )
