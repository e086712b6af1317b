"""`f.explain(...)`: what a call's key and record hold, and what they leave out."""

from __future__ import annotations

from collections.abc import Iterator

from spmdcache.engine import disk
from spmdcache.engine.call import Call
from spmdcache.engine.context import Context
from spmdcache.keys.parts import Inputs
from spmdcache.keys.record.subject import UNCHECKED, inputs_of, phrase

_MOST_LINES = 40  # of one section
_NEVER_SEEN = "the clock, random numbers, and state inside installed packages: not visible"
_LEFT_OUT = {
    "filled": "what generations add to it, as to a memo",
    "lazy": "that a generation was the first to set it",
    "scratch": "generations assign it",
}


def explain(call: Call, context: Context) -> str:
    """It runs no generator, does not communicate, and changes no cache."""
    if call.error is not None:
        return f"{call.producer.name} has no key for this call: {call.error}"
    call.enter(context)
    verdict, inputs = _verdict(call, context)
    subject = call.producer.subject
    heading = "record, checked at each load:"
    if subject is not None and inputs is None:
        heading = "record, as far as it is known before the generator has run:"
        inputs = inputs_of(subject.snapshot(call.found, frozenset()))
    recorded = [phrase(each) for each in inputs or {} if each.kind not in UNCHECKED]
    parts = {**call.parts, **call.stored_parts}
    sections = {
        "key:": [f"{name}: {part.shown or part.digest[:8]}" for name, part in parts.items()],
        heading: [*dict.fromkeys(recorded)] or ["nothing beyond the key"],
        "left out:": [*_left_out(call, inputs or {}), _NEVER_SEEN],
    }
    lines = [f"{call.title} {verdict}"]
    for title, rows in sections.items():
        more = [f"and {len(rows) - _MOST_LINES} more"] * (len(rows) > _MOST_LINES)
        lines += [title, *(f"  {row}" for row in rows[:_MOST_LINES] + more)]
    return "\n".join(lines)


def _verdict(call: Call, context: Context) -> tuple[str, Inputs | None]:
    if (entry := call.find(context.memory)) is not None:
        record = entry.record
        if record is None or not (changes := record.changes(call.found)):
            return "would hit in memory", record.inputs if record else {}
        return f"would not hit in memory: {phrase(next(iter(changes)))} changed", record.inputs
    if not call.uses_disk:
        return "would miss in memory; only rank 0 looks at the disk", None
    if disk.find(call) is not None:
        return "would hit on disk", call.inputs
    listed = disk.input_sets(call, call.stored_parts) if call.policy.persist else []
    return f"would miss: {disk.explain_miss(call)}", listed[0] if listed else None


def _left_out(call: Call, inputs: Inputs) -> Iterator[str]:
    function = call.producer
    if function.options.key is not None:
        yield "the arguments' data: key= stands for it"
    yield from (f"{name}: named in ignore=" for name in function.options.ignore)
    yield "the communicator: any number of ranks shares the result"
    for used in inputs:
        if used.kind in _LEFT_OUT:
            yield f"{phrase(used)}: {_LEFT_OUT[used.kind]}"
    if function.subject is None:
        yield "the code and all that it reads: the step's identity stands for it"
        return
    snapshot = function.subject.snapshot(call.found, frozenset())
    for name, reason in snapshot.problems.items():
        yield f"{name}: it cannot be keyed ({reason}), so results stay off the disk"
    for name, state in snapshot.states.items():
        if state in ("a lock", "a stream"):
            yield f"{name}: {state}, which counts by its type alone"
