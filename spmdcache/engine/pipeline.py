"""The path of every call that is not a silent hit."""

from __future__ import annotations

from typing import Any

from spmdcache.engine import log, strict
from spmdcache.engine.agreement import agree
from spmdcache.engine.context import Context
from spmdcache.engine.function import Call
from spmdcache.engine.memory import MemoryEntry
from spmdcache.engine.options import Policy
from spmdcache.engine.petsc import phase
from spmdcache.engine.scope import Scope
from spmdcache.engine.task import Origin, Task
from spmdcache.keys.parts import Part, text_part
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt, pack
from spmdcache.settings import Strictness


def resolve(call: Call, context: Context, policy: Policy) -> Any:
    group, task = context.group, Task(call, policy)
    call.ranks = group.size
    with context.turn(call.slot, call):
        held = context.memory.table.get(call.slot)
        if held is not None and not is_settled(held, policy):
            held = None
        if held is None or policy.strict:
            _agree_on_key(call, held, group, policy)
        if held is not None:
            return task.done(held.value, None)
        group.confirm(call)
        if policy.verify:
            return _verify(task, context)
        parcel = _generate_together(task, group) if task.together else _from_root(task, group)
        if group.rank == 0:
            task.save(parcel)  # only now: every rank has been able to unpickle it
        return keep(task, parcel, context, False)


def is_settled(held: MemoryEntry, policy: Policy) -> bool:
    """Whether a value in memory has been compared as strictly as `policy` asks."""
    return not policy.verify or held.verified in (True, policy.verify)


def keep(task: Task, parcel: PickledResult, context: Context, verified: Strictness) -> Any:
    call = task.call
    context.memory.put(
        call.slot, MemoryEntry(parcel.value, call.key, verified), len(parcel.payload)
    )
    if context.group.rank == 0:
        log.include_in_summary(call.generator)
    return task.done(parcel.value, parcel.tag)


def terms(policy: Policy) -> dict[str, Part]:
    return {f"setting {name}": text_part(value) for name, value in policy.terms.items()}


def claim_of(key: str, policy: Policy, *, hit: bool) -> bytes:
    return bytes.fromhex(key) + policy.claim + (b"h" if hit else b"m")


def _agree_on_key(call: Call, held: MemoryEntry | None, group: Collectives, policy: Policy) -> None:
    def parts() -> dict[str, Part]:
        memory = text_part("a hit" if held else "a miss")
        inside = {name: part for each in call.met.readings for name, part in each.parts.items()}
        return {**inside, **call.parts, **terms(policy), "memory": memory}

    key = "" if call.error else held.key if held else call.key
    agree(group, claim_of(key, policy, hit=held is not None), parts, call, call.error)


def _verify(task: Task, context: Context) -> Any:
    context.memory.drop(task.call.slot)
    parcel, mismatch = strict.generate_everywhere(task, context.group)
    # A mismatch that was only warned of must still fail a later strict=True.
    value = keep(task, parcel, context, task.policy.verify if mismatch else True)
    if mismatch is not None:
        strict.object_to(mismatch, task.policy.verify)
    return value


def _from_root(task: Task, group: Collectives) -> PickledResult:
    def load_or_generate() -> PickledResult:
        return task.load() or task.produce_alone(Scope(task.policy.settings, disk=True))

    with phase("broadcast"):
        return group.from_root(load_or_generate, task.call)


def _generate_together(task: Task, group: Collectives) -> PickledResult:
    """For generators that communicate: rank 0 says hit or miss, and on a miss all run."""
    call = task.call
    parcel = group.from_root(lambda: task.load() or pack(None, call), call)
    if parcel.tag == Origin.DISK:
        return parcel
    inside = Scope(task.policy.settings, disk=group.rank == 0, collective=True)
    outputs, error = attempt(lambda: task.generate(inside))
    group.report(b"", call, error, together=True)
    assert outputs is not None
    with phase("broadcast"):
        return group.from_root(lambda: pack(outputs[1], call), call)
