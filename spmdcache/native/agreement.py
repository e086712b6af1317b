"""Checking that the ranks want one program, built with one command."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from spmdcache.engine import steps as collectives
from spmdcache.errors import KeyMismatchError
from spmdcache.native.command import CompileCommand
from spmdcache.native.source import Source
from spmdcache.ranks import spans


class _Claim(NamedTuple):
    recipe: CompileCommand
    target: str
    program: str


def agree(source: Source, program: str, comm: object, name: str) -> tuple[Source, list[str]]:
    """The source to go on with, and the ranks' kinds of CPU with rank 0's first.

    `program` is any digest of the source. Ranks parse their sources only if these differ.
    """
    claims = collectives.distinct(
        comm, name, _Claim(source.recipe, source.recipe.target(), program)
    )
    for claim, ranks in claims:
        if isinstance(claim, Exception):
            claim.add_note(f"raised by {name} on {_ranks(ranks)}")
            raise claim
    claims.sort(key=lambda each: min(each[1]))
    if len({claim.recipe for claim, _ in claims}) > 1:
        commands = _table((_command(claim.recipe), ranks) for claim, ranks in claims)
        raise KeyMismatchError(
            f"{name} was given different commands by different ranks\n{commands}\n"
            "  pass the same flags, folders and compiler everywhere, or comm=MPI.COMM_SELF",
            ["argument flags"],
        )
    if len({claim.program for claim, _ in claims}) > 1:
        source = _agree_on_meaning(source, comm, name)
    return source, list(dict.fromkeys(claim.target for claim, _ in claims))


def refuse(comm: object, name: str, error: Exception) -> NoReturn:
    """Raise `error`, which is about this rank's arguments, on the ranks in `agree` too."""
    collectives.distinct(comm, name, error)
    raise error


def _agree_on_meaning(source: Source, comm: object, name: str) -> Source:
    meanings = collectives.distinct(comm, name, source.meaning)
    if strictness := collectives.strictness(comm, name):
        first = collectives.compare_across(comm, name, source.text)
        if strictness == "warn" and len(meanings) > 1:
            return Source(first, source.recipe, respell=source.respell)
    if len(meanings) > 1:
        sources = _table((f"source {meaning[:8]}", ranks) for meaning, ranks in meanings)
        raise KeyMismatchError(
            f"{name} was given {len(meanings)} different sources by different ranks\n{sources}\n"
            "  to see how they differ, run with SPMD_STRICT=1; "
            "if they are meant to, pass comm=MPI.COMM_SELF",
            ["argument source"],
        )
    return source


def _command(recipe: CompileCommand) -> str:
    words = (*recipe.flags, "kernel" + recipe.suffix, *recipe.linker, *recipe.link_flags)
    return f"{shlex.join(recipe.compiler) or '$CC'} {shlex.join(words)}"


def _ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {spans(sorted(ranks))}"


def _table(rows: Iterable[tuple[str, Sequence[int]]]) -> str:
    groups: dict[str, list[int]] = {}
    for text, ranks in rows:
        groups.setdefault(text, []).extend(ranks)
    lines = [f"  {_ranks(ranks)}: {text}" for text, ranks in groups.items()]
    return "\n".join(lines[:8] + [f"  and {len(lines) - 8} more"] * (len(lines) > 8))
