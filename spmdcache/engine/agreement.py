"""Checking that all ranks are making the same call, and saying how they are not."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from spmdcache.engine.petsc import phase
from spmdcache.engine.site import call_site
from spmdcache.errors import KeyMismatchError
from spmdcache.keys.parts import Part
from spmdcache.mpi.collectives import Collectives, Factions
from spmdcache.ranks import named

_MOST_FACTIONS = 8
_MOST_PARTS = 6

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


def agree(
    group: Collectives,
    claim: bytes,
    parts: Callable[[], Mapping[str, Part]],
    what: object,
    error: BaseException | None = None,
) -> None:
    """Raise on all ranks unless all make one `claim`. `parts` are asked for only to explain."""
    with phase("agree"):
        factions = group.arrive(claim, what, error)
    if factions:
        shown = factions[:_MOST_FACTIONS]
        sides = group.from_each(shown, lambda: (dict(parts()), call_site()), what)
        raise _mismatch(group, factions, sides)


def _mismatch(
    group: Collectives, factions: Factions, sides: list[tuple[dict[str, Part], str]]
) -> KeyMismatchError:
    absent = Part("", "(none)")
    table = {name: [parts.get(name, absent) for parts, _ in sides] for p, _ in sides for name in p}
    names = [name for name, row in table.items() if len({part.digest for part in row}) > 1]
    if "function" in names:
        names = ["function"]  # everything else follows from it
    elif len(names) > 1 and "memory" in names:
        names.remove("memory")
    called = "a cached call" if names == ["function"] else table["function"][0].shown
    lines = [f"the ranks of {group.description} disagree about {called}"]
    lines += [f"  {name}: {_row(table[name], factions)}" for name in names[:_MOST_PARTS]]
    if rest := [rank for ranks in factions[len(sides) :] for rank in ranks]:
        lines.append(f"  {named(rest)}: other values again")
    sites = [Part(site, site) for _, site in sides]
    lines.append(f"  called at {sites[0].shown if len(set(sites)) == 1 else _row(sites, factions)}")
    fixes = (_fix(*name.partition(" ")[::2]) for name in names[:_MOST_PARTS])
    lines += [f"  {fix}" for fix in dict.fromkeys(fixes)]
    return KeyMismatchError("\n".join(lines), names)


def _row(row: list[Part], factions: Factions) -> str:
    holders: dict[str, tuple[str, list[int]]] = {}
    for part, ranks in zip(row, factions, strict=False):
        holders.setdefault(part.digest, (part.shown, []))[1].extend(ranks)
    tellable = len({shown for shown, _ in holders.values()}) == len(holders)
    return "; ".join(
        f"{shown if tellable else f'{shown} #{digest[:6]}'.lstrip()} on {named(ranks)}"
        for digest, (shown, ranks) in holders.items()
    )


def _fix(kind: str, name: str) -> str:
    return _FIXES.get(kind, _OTHER_FIX).format(name=name)
