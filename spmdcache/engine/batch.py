"""`f.map`: many calls at once, with their misses spread over the ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spmdcache.engine.agreement import agree
from spmdcache.engine.context import Context
from spmdcache.engine.function import Call
from spmdcache.engine.options import Policy
from spmdcache.engine.petsc import phase
from spmdcache.engine.pipeline import keep, resolve, terms
from spmdcache.engine.scope import Scope
from spmdcache.engine.site import call_site
from spmdcache.engine.task import Origin, Task
from spmdcache.keys.parts import Part, hexdigest, text_part
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt, pack

Outcome = tuple[PickledResult | None, BaseException | None]


class _Batch:
    """Names a batch in messages."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.name = f"{calls[0].generator.name}.map"
        self._count = len(calls)

    def __str__(self) -> str:
        return f"{self.name} over {self._count} calls at {call_site()}"


def resolve_batch(calls: Sequence[Call], context: Context, policy: Policy) -> list[Any]:
    """The values of `calls`, which are to one function on one communicator."""
    group, what = context.group, _Batch(calls)
    if group.size == 1:
        return [resolve(call, context, policy) for call in calls]
    with context.turn(None, what):
        for call in calls:
            call.ranks = group.size
        table = context.memory.table
        values = {call.slot: table[call.slot].value for call in calls if call.slot in table}
        missing = {call.slot: call for call in reversed(calls) if call.slot not in values}
        if missing or policy.strict:
            _agree_on_keys(calls, len(missing), group, policy, what)
        together = calls[0].generator.options.generate == "all"
        if policy.verify or together or policy.settings.frozen:  # there is nothing to spread
            return [resolve(call, context, policy) for call in calls]
        tasks = [Task(call, policy) for call in calls if missing.get(call.slot) is call]
        if tasks:
            group.confirm(what)
            values |= _fill(tasks, context, what)
        for call in calls:
            if missing.get(call.slot) is not call:
                Task(call, policy).done(values[call.slot], None)
        return [values[call.slot] for call in calls]


def _agree_on_keys(
    calls: Sequence[Call], misses: int, group: Collectives, policy: Policy, what: _Batch
) -> None:
    def parts() -> dict[str, Part]:
        listed = {f"call {index}": Part(call.key, call.title) for index, call in enumerate(calls)}
        memory = text_part(f"{misses} misses")
        function = {"function": text_part(what.name), **calls[0].reading.parts}
        return {**function, **listed, **terms(policy), "memory": memory}

    error = next((call.error for call in calls if call.error), None)
    keys = [] if error else [call.key for call in calls]
    claim = bytes.fromhex(hexdigest(ascii((keys, misses)).encode())) + policy.claim + b"*"
    agree(group, claim, parts, what, error)


def _fill(tasks: list[Task], context: Context, what: _Batch) -> dict[Any, Any]:
    """Get every task's value to every rank. What was made before a failure is kept."""
    group = context.group
    outcomes: dict[int, Outcome] = {}

    def load_all() -> PickledResult:
        for index, task in enumerate(tasks):
            if parcel := task.load():
                outcomes[index] = (parcel, None)
        return pack([index for index in range(len(tasks)) if index not in outcomes], what)

    todo: list[int] = group.from_root(load_all, what).value
    if todo:
        outcomes |= _generate_share(tasks, todo, group, what)
    held_by = [group.rank if index in outcomes else -1 for index in range(len(tasks))]
    values, errors = {}, []
    for index, owner in enumerate(group.maximum(held_by, what)):
        if owner >= 0:
            task = tasks[index]
            parcel, error = _share(task, int(owner), outcomes.pop(index, None), group)
            if parcel is None:
                errors.append(error)
            else:
                values[task.call.slot] = keep(task, parcel, context, False)
    for error in filter(None, errors):
        raise error
    return values


def _generate_share(
    tasks: list[Task], todo: list[int], group: Collectives, what: _Batch
) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    with group.tickets(len(todo), what) as tickets:
        for index in (todo[ticket] for ticket in tickets):
            task = tasks[index]
            scope = Scope(task.policy.settings, disk=group.rank == 0)
            outcomes[index] = attempt(lambda: task.produce_alone(scope))  # noqa: B023
            if outcomes[index][1] is not None:
                break
    return outcomes


def _share(task: Task, owner: int, outcome: Outcome | None, group: Collectives) -> Outcome:
    def own() -> PickledResult:
        assert outcome is not None
        if outcome[0] is None:
            raise outcome[1] or AssertionError
        return outcome[0]

    with phase("broadcast"):
        parcel, error = attempt(lambda: group.from_rank(owner, own, task.call))
    if parcel is not None and group.rank == 0 and parcel.tag == Origin.GENERATED:
        task.save(parcel)
    return parcel, error
