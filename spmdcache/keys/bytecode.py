"""What a code object does and which outside names it reads, free of lines and file names."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from spmdcache.keys.instructions import instructions
from spmdcache.keys.parts import hexdigest
from spmdcache.keys.values import Encoder

_READS = {"LOAD_GLOBAL": False, "LOAD_NAME": False, "LOAD_FROM_DICT_OR_GLOBALS": False}
_READS |= {"LOAD_DEREF": True, "LOAD_CLASSDEREF": True, "LOAD_FROM_DICT_OR_DEREF": True}
_WRITES = {"STORE_GLOBAL": False, "DELETE_GLOBAL": False, "STORE_DEREF": True, "DELETE_DEREF": True}
_LOADS_A_LINE = "LOAD_SMALL_INT" if "LOAD_SMALL_INT" in dis.opmap else "LOAD_CONST"
_SIGNATURE_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class Name(NamedTuple):
    """A global, or with `free` a variable of an enclosing function."""

    name: str
    free: bool


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class Scan(NamedTuple):
    """Facts about a function's code, nested functions included."""

    digest: str
    reads: tuple[tuple[Name, tuple[str, ...]], ...]  # `cfg.mesh.n` reads cfg, ("mesh", "n")
    writes: frozenset[Name]
    stores: frozenset[tuple[Name, tuple[str, ...]]]  # `stats.calls += 1`
    attributes_written: frozenset[str]  # on any object
    foreign_attributes_written: frozenset[str]  # on what is not plainly `self`
    imports: tuple[Import, ...]
    mentioned: tuple[str, ...]


class _Constants(Encoder):
    def definition(self, value: Any) -> object:
        return scan(value).digest if isinstance(value, CodeType) else value.__qualname__


@functools.lru_cache(maxsize=8192)
def scan(code: CodeType) -> Scan:
    steps = [step for step in instructions(code) if step.opname != "EXTENDED_ARG"]
    uses = list(_uses(steps))
    reads = [(name, path) for name, path, is_store in uses if not is_store]
    stores = {(name, path) for name, path, is_store in uses if is_store}
    writes = {Name(step.argval, _WRITES[step.opname]) for step in steps if step.opname in _WRITES}
    attributes = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    foreign = {
        step.argval
        for receiver, step in itertools.pairwise(steps)
        if step.opname == "STORE_ATTR" and not receiver.argrepr.endswith("self")
    }
    imports = [
        Import(step.argval, steps[at - 2].argval, steps[at - 1].argval or ())
        for at, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    mentioned = list(code.co_names)
    for inner in (scan(value) for value in code.co_consts if isinstance(value, CodeType)):
        reads += inner.reads
        writes |= inner.writes
        stores |= inner.stores
        attributes |= inner.attributes_written
        foreign |= inner.foreign_attributes_written
        imports += inner.imports
        mentioned += inner.mentioned

    def outside(name: Name) -> bool:
        return not name.free or name.name in code.co_freevars

    return Scan(
        _digest(code),
        tuple(dict.fromkeys(read for read in reads if outside(read[0]))),
        frozenset(filter(outside, writes)),
        frozenset(store for store in stores if outside(store[0])),
        frozenset(attributes),
        frozenset(foreign),
        tuple(dict.fromkeys(imports)),
        tuple(dict.fromkeys(mentioned)),
    )


def _uses(steps: list[dis.Instruction]) -> Iterator[tuple[Name, tuple[str, ...], bool]]:
    """Each dotted name, and whether it is assigned to."""
    for at, step in enumerate(steps):
        if step.opname in _READS:
            end = at + 1
            while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                end += 1
            path = tuple(attribute.argval for attribute in steps[at + 1 : end])
            name = Name(step.argval, _READS[step.opname])
            if steps[end].opname == "STORE_ATTR":
                yield name, (*path, steps[end].argval), True
            elif steps[end].opname == "COPY" and steps[end + 1].opname == "LOAD_ATTR":  # +=
                yield name, (*path, steps[end + 1].argval), True
            else:
                yield name, path, False


def _digest(code: CodeType) -> str:
    operations: list[object] = []
    for step in (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"):
        if step.opname == "STORE_NAME" and step.argval == "__firstlineno__":
            operations[-2:] = [_LOADS_A_LINE]  # a class body records its own line number
        operations += (step.opname, step.argval if step.opcode in dis.hasconst else step.arg)
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    whole = (counts, code.co_flags & _SIGNATURE_FLAGS, names, code.co_exceptiontable, operations)
    return hexdigest(_Constants().digest(whole))
