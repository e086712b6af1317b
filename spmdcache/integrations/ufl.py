"""What keys and canonical forms rely on in UFL, for the hosts that are built on it."""

from __future__ import annotations

from typing import Any

from spmdcache import host

SERIES = ["2025.2", "2025.3", "2026.1", "2026.2"]

# What UFL's operators hold today. It all follows from their classes and operands, or is keyed.
_OPERATOR_SLOTS = {"ufl_operands", "ufl_shape", "ufl_free_indices", "ufl_index_dimensions"}
_OPERATOR_SLOTS |= {"_dim", "_dimension", "_initialised", "_name"}


def _unknown_state(operator: Any) -> str | None:
    classes = [operator]
    for cls in classes:
        classes += [each for each in type.__subclasses__(cls) if each.__module__.startswith("ufl.")]
        slots = vars(cls).get("__slots__", ())
        if unknown := {*([slots] if isinstance(slots, str) else slots)} - _OPERATOR_SLOTS:
            return f"has a subclass {cls.__name__} with {min(unknown)}, which no key would hold"
    return None


_INTEGRAL = "self integrand integral_type domain subdomain_id metadata subdomain_data"

SEAMS: dict[str, host.Seam | str | None] = {
    "ufl.classes:Argument.__init__": "self function_space number part",
    "ufl.classes:Coefficient.__init__": "self function_space count",
    "ufl.classes:Constant.__init__": "self domain shape count",
    "ufl.classes:Form.__init__": host.Seam("self integrals", uses="_cache _integrals _signature"),
    "ufl.classes:FunctionSpace.__init__": "self domain element label",
    "ufl.classes:Integral.__init__": f"{_INTEGRAL} extra_domain_integral_type_map | {_INTEGRAL}",
    "ufl.classes:Mesh.__init__": host.Seam(
        "self coordinate_element ufl_id cargo", uses="_ufl_id _ufl_cargo"
    ),
    "ufl.classes:Operator": host.Seam(fault=_unknown_state),
    "ufl.domain:MeshSequence": None,
    "ufl.sorting:_cmp_terminal_by_repr": "a b",
    "ufl.sorting:cmp_expr": host.Seam(uses="_cmp_terminal_by_repr"),
    "ufl.utils.counted:Counted.__init__": host.Seam(uses="_counter"),
}
