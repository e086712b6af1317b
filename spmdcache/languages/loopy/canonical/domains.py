"""Adds a kernel's loop domains to its graph, and sorts them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import islpy as isl

from spmdcache.languages.loopy.key.refinement import Graph
from spmdcache.languages.loopy.key.sets import PARAM, SET, normalized


def enter_domains(kernel: Any, graph: Graph, nodes: Mapping[str, int]) -> list[int]:
    """Add the domains and the assumptions; `nodes` has the names that will change."""
    _enter(kernel.assumptions, "assumptions", graph, nodes)
    found = [_enter(domain, "domain", graph, nodes) for domain in kernel.domains]
    for node, parent in zip(found, kernel.parents_per_domain(), strict=True):
        if parent is not None:
            graph.edge(node, "inside", found[parent])
    return found


def _enter(domain: Any, kind: str, graph: Graph, nodes: Mapping[str, int]) -> int:
    roles = dict.fromkeys(domain.get_var_names(PARAM), "parameter")
    roles |= dict.fromkeys(domain.get_var_names(SET), "iname")
    node = _linked(kind, roles, graph, nodes)
    minimal = normalized(domain, {})
    # isl solves equalities, and picks divisions, by the order of the names.
    if not minimal.dim(isl.dim_type.div):
        constraints = minimal.get_constraints()
        if len(roles) == 1 or not any(constraint.is_equality() for constraint in constraints):
            for constraint in constraints:
                terms = {str(k): str(v) for k, v in constraint.get_coefficients_by_name().items()}
                graph.edge(node, "has", _linked("constraint", terms, graph, nodes))
    return node


def _linked(kind: str, roles: Mapping[str, str], graph: Graph, nodes: Mapping[str, int]) -> int:
    fixed = sorted((name, role) for name, role in roles.items() if name not in nodes)
    node = graph.node(f"{kind} {fixed}")
    for name in roles.keys() & nodes.keys():
        graph.edge(node, roles[name], nodes[name])
    return node


def nesting_order(parents: Sequence[int | None], keys: Sequence[Any]) -> list[int]:
    """Each domain followed by those inside it, as loopy expects; siblings by `keys`."""

    def path(n: int | None) -> list[Any]:
        return [] if n is None else [*path(parents[n]), keys[n]]

    return sorted(range(len(parents)), key=path)
