"""The error for ranks that make different calls: what differs, on which ranks, and what to do."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spmdcache.engine.request import Request
from spmdcache.engine.site import call_site, variable_names
from spmdcache.errors import KeyMismatchError
from spmdcache.keys.parts import Part, combine
from spmdcache.mpi import world
from spmdcache.mpi.collectives import Collectives, Factions
from spmdcache.mpi.pickling import attempt

_MOST_FACTIONS = 8
_MOST_PARTS = 6
_MOST_RANKS_TO_BLAME = 4

_FIXES = {
    "function": "every rank must make the same cached calls in the same order",
    "argument": "ranks that want different kernels must pass comm=MPI.COMM_SELF, or a split; "
    "a difference that cannot change the result can be left out with ignore= or key=",
    "captured": "if {name} cannot change the result, pass ignore=[{name!r}]",
    "setting": "call configure, and pass options to cached, alike on all ranks",
    "memory": "call cache_clear, and define cached functions, alike on all ranks",
    "call": "give map the same arguments, in the same order, on every rank",
}
_OTHER_FIX = "every rank must run the same code"
# For the user of a host, who has no cached function to pass options to.
_HOST_FIXES = {
    "function": "these ranks must all make the same calls to the framework, in the same "
    "order; look for a branch on the rank or on local data, or a loop over a set",
    "argument": "these ranks must all build the same forms and kernels, with the same "
    "options; look for a branch on the rank or on local data, or a loop over a set",
    "setting": "call spmdcache.configure alike on all ranks",
    "memory": _OTHER_FIX,
}
_CAUSE_FIXES = {
    "numbers": "a plain number is compiled into the kernel: make it equal on all ranks, as with "
    "comm.bcast, or wrap a factor in a Constant",
    "order": "the same terms come in another order, as from a loop over a set: loop over "
    "sorted(...). To find the line: spmdcache blame -n {size} {script}",
}


class _Side(NamedTuple):
    """What the first rank of a faction has."""

    parts: Mapping[str, Part]
    site: str
    text: str  # the arguments in the user's notation, if they have one


def mismatch(
    ranks: Collectives, factions: Factions, own: Mapping[str, Part], what: object
) -> KeyMismatchError:
    """Collective."""
    request = what if isinstance(what, Request) else None
    sides = ranks.from_each(
        factions[:_MOST_FACTIONS], lambda: _Side(dict(own), call_site(), _written(request)), what
    )
    absent = Part("", "(none)")
    table = {n: [each.parts.get(n, absent) for each in sides] for s in sides for n in s.parts}
    names = [name for name, row in table.items() if len({part.digest for part in row}) > 1]
    if "function" in names:
        names = ["function"]  # everything else follows from it
    elif len(names) > 1 and "memory" in names:
        names.remove("memory")
    called = "a cached call" if names == ["function"] else table["function"][0].shown
    lines = [f"{name}: {_row(table[name], factions, ranks)}" for name in names[:_MOST_PARTS]]
    known = _HOST_FIXES if request and request.producer.options.identity is not None else {}
    fixes = [_fix(known, *name.partition(" ")[::2]) for name in names[:_MOST_PARTS]]
    folder = None
    holders = _holders(sides, factions)
    if request and len(holders) > 1 and any(name.startswith("argument") for name in names):
        from spmdcache.report import arguments, dump

        for at, name in enumerate(names[:_MOST_PARTS]):
            if name.startswith("argument") and _is_opaque(table[name]):
                lines[at] = f"{name} differs"
        lines += _quoted(holders, ranks)
        if fix := _CAUSE_FIXES.get(arguments.cause_of([*holders])):
            fixes = [
                fix.format(size=min(world()[1], _MOST_RANKS_TO_BLAME), script=dump.script_words())
            ]
        folder = ranks.ask_root(lambda: _dump(request, own, holders, ranks), what)
    if rest := [rank for members in factions[len(sides) :] for rank in members]:
        lines.append(f"{ranks.named(rest)}: other values again")
    sites = [Part(side.site, side.site) for side in sides]
    one_site = len(set(sites)) == 1
    lines.append(f"called at {sites[0].shown if one_site else _row(sites, factions, ranks)}")
    lines += dict.fromkeys(fixes)
    lines += [f"in full, with a diff: {folder}{os.sep}"] * bool(folder)
    headline = f"the ranks of {ranks.description} disagree about {called}"
    return KeyMismatchError("\n  ".join([headline, *lines]), names, folder)


def _written(request: Request | None) -> str:
    from spmdcache.report import arguments

    values = request.given() if request else ()
    return attempt(lambda: arguments.written(values, variable_names))[0] or ""


def _holders(sides: Sequence[_Side], factions: Factions) -> dict[str, list[int]]:
    """The ranks that have each text. Nothing, unless all have one."""
    holders: dict[str, list[int]] = {}
    for side, members in zip(sides, factions, strict=False):
        holders.setdefault(side.text, []).extend(members)
    return {} if "" in holders else holders


def _is_opaque(row: Sequence[Part]) -> bool:
    """Whether these would be told apart only by digests."""
    shown = {part.shown for part in row}
    is_digest = all(len(text) == 34 and not text.strip("'0123456789abcdef") for text in shown)
    return len(shown) == 1 or is_digest


def _quoted(holders: Mapping[str, list[int]], ranks: Collectives) -> Iterator[str]:
    from spmdcache.report import arguments

    for members, quotes in zip(holders.values(), arguments.quotes([*holders]), strict=True):
        if len(quotes) == 1:
            yield f"  {ranks.named(members)}: {quotes[0]}"
        else:
            yield f"  {ranks.named(members)}:"
            yield from (f"    {quote}" for quote in quotes)


def _dump(
    request: Request, own: Mapping[str, Part], holders: Mapping[str, list[int]], ranks: Collectives
) -> Path | None:
    from spmdcache.report.dump import Variant, report_mismatch

    return report_mismatch(
        function=request.producer.name,
        arguments="...",
        key=combine(own),
        site=call_site(),
        communicator=ranks.description,
        size=ranks.size,
        variants=[Variant(ranks.in_world(members), t, t, {}) for t, members in holders.items()],
        dump_dir=request.policy.settings.dump_dir,
        note="these are the call's arguments, which differ: nothing was generated from them",
    ).dump_dir


def _row(row: list[Part], factions: Factions, ranks: Collectives) -> str:
    holders: dict[str, tuple[str, list[int]]] = {}
    for part, members in zip(row, factions, strict=False):
        holders.setdefault(part.digest, (part.shown, []))[1].extend(members)
    tellable = len({shown for shown, _ in holders.values()}) == len(holders)
    return "; ".join(
        f"{shown if tellable else f'{shown} #{digest[:6]}'.lstrip()} on {ranks.named(members)}"
        for digest, (shown, members) in holders.items()
    )


def _fix(known: Mapping[str, str], kind: str, name: str) -> str:
    return (known.get(kind) or _FIXES.get(kind, _OTHER_FIX)).format(name=name)
