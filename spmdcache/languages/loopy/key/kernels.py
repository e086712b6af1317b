"""A kernel's text, without the orders and ids that cannot change what it computes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import loopy as lp

from spmdcache.languages.loopy.key.effects import Functions
from spmdcache.languages.loopy.key.hazards import INVALID, Hazards
from spmdcache.languages.loopy.key.refinement import Graph
from spmdcache.languages.loopy.key.sets import domain_text
from spmdcache.languages.loopy.key.text import Writer, unordered

# `make_kernel` numbers unnamed instructions in the order given, and transformations add suffixes.
AUTOMATIC_ID = re.compile(r"^insn(_\d+)?(?=_|$)")


def unit_text(encoder: Writer, unit: Any) -> str:
    table = unit.callables_table
    texts = []
    for name, function in table.items():
        if isinstance(function, lp.CallableKernel):
            kernel = kernel_text(encoder, function.subkernel, table)
            texts.append(f"{encoder.text(name)}:{encoder.record(function, {'subkernel': kernel})}")
        else:
            texts.append(f"{encoder.text(name)}:{encoder.text(function)}")
    return encoder.record(unit, {"callables_table": unordered(texts)})


def kernel_text(encoder: Writer, kernel: Any, callables: Mapping[Any, Any]) -> str:
    replaced = {
        "assumptions": repr(domain_text(kernel.assumptions)),
        "domains": _domains(kernel),
        "applied_iname_rewrites": unordered(map(encoder.text, kernel.applied_iname_rewrites)),
    }
    if _order_is_free(kernel, callables):
        replaced["instructions"] = _instructions(encoder, list(kernel.instructions))
    return encoder.record(kernel, replaced)


def _domains(kernel: Any) -> str:
    """The order of the list says only which domain is nested in which."""
    texts = [domain_text(domain) for domain in kernel.domains]
    return unordered(
        repr((text, None if parent is None else texts[parent]))
        for text, parent in zip(texts, kernel.parents_per_domain(), strict=True)
    )


def _order_is_free(kernel: Any, callables: Mapping[Any, Any]) -> bool:
    try:
        return Hazards(kernel, Functions(kernel.target, callables)).order_is_declared()
    except INVALID:
        return False


def _instructions(encoder: Writer, instructions: list[Any]) -> str:
    """Each instruction by its content, and its links to others by their positions."""
    place = {insn.id: n for n, insn in enumerate(instructions)}
    contents, links = [], []
    for insn in instructions:
        own = [(f"after {encoder.text(how)}", name) for name, how in insn.happens_after.items()]
        own += [(f"nosync {scope}", name) for name, scope in insn.no_sync_with]
        links.append([(label, place[name]) for label, name in own if name in place])
        replaced = {
            "id": repr(AUTOMATIC_ID.sub("insn", insn.id or "")),
            "happens_after": "",
            "no_sync_with": repr(sorted(link for link in own if link[1] not in place)),
        }
        contents.append(encoder.record(insn, replaced))
    graph = Graph()
    for content in contents:
        graph.node(content)
    for n, own_links in enumerate(links):
        for label, other in own_links:
            graph.edge(n, label, other)
    positions = graph.positions()
    placed = (sorted((label, positions[other]) for label, other in own) for own in links)
    return unordered(map(repr, zip(positions, contents, placed, strict=True)))
