"""A code object's instructions, without what Python 3.14 does only to be faster."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType

_IS_BUILTIN = ["LOAD_COMMON_CONSTANT", "IS_OP"]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    steps, resume_at = list(dis.get_instructions(code)), 0
    for at, step in enumerate(steps):
        name = step.opname
        if step.offset < resume_at or name == "NOT_TAKEN":
            continue
        if name == "COPY" and [each.opname for each in steps[at + 1 : at + 3]] == _IS_BUILTIN:
            # `all(x for ...)` is there twice: as a loop, and where this jump leads, as a call.
            resume_at = next(each.argval for each in steps[at:] if "JUMP" in each.opname)
        elif name == "LOAD_SMALL_INT":
            yield step._replace(opname="LOAD_CONST")
        elif name == "BINARY_OP" and step.argrepr == "[]":
            yield step._replace(opname="BINARY_SUBSCR")
        else:
            yield step
