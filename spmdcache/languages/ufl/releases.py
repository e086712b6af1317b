"""What UFL 2025.2 lacks: integrals that reach into other meshes."""

from __future__ import annotations

from typing import Any


def other_meshes(integral: Any) -> dict[Any, str]:
    """The integral's type on each mesh beside its own."""
    read = getattr(integral, "extra_domain_integral_type_map", dict)
    return read()


def other_measures(measure: Any) -> tuple[Any, ...]:
    read = getattr(measure, "intersect_measures", tuple)
    return read()


def rebuilt(integral: Any, integrand: Any, mesh: Any, others: dict[Any, str]) -> Any:
    options = {"extra_domain_integral_type_map": others} if others else {}
    return integral.reconstruct(integrand, domain=mesh, **options)
