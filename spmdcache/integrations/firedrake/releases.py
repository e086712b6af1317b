"""All that differs between the supported releases. It goes by what the host has, not by version.

The functions import Firedrake only when they are called, which is after the seams are checked.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

from spmdcache.host import Seam

SERIES = ["2025.10", "2026.4", "2026.10"]

# The newest release's parameters come first.
SEAMS: dict[str, Seam | str | None] = {
    "firedrake.interpolation:_compile_expression_key": "comm expr ufl_element domain parameters"
    " | comm expr to_element ufl_element domain parameters",
    "firedrake.mg.embedded:TransferManager.is_native": "self element gdim op | self element op",
    "firedrake.mg.kernels:prolong_kernel": "expression Vf | expression",
    "firedrake.mg.kernels:prolong_matrix_kernel": Seam("Vc Vf", optional=True),
    "firedrake.mg.utils:physical_node_locations": Seam(
        uses="geometric_shared_data_cache|_geometric_shared_data_cache "
        "hierarchy_physical_node_locations"
    ),
    "firedrake.preconditioners.patch:PatchCallable._local_kernel_code.func": Seam(
        "self", uses="kinfo generate_code_v2", optional=True
    ),
    "firedrake.preconditioners.pmg:prolongation_transfer_kernel_action": Seam(
        "Vf expr", optional=True
    ),
    "tsfc.driver:compile_expression_dual_evaluation": (
        "expression ufl_element domain interface parameters name"
        " | expression to_element ufl_element domain interface parameters"
    ),
}


def present(module: str, name: str) -> list[Any]:
    """An object that only some releases have, in a list."""
    found = getattr(importlib.import_module(f"firedrake.{module}"), name, None)
    return [] if found is None else [found]


@functools.cache
def _has_duplicates() -> bool:
    """In 2025.10, loops run and objects are counted on a duplicate of the user's communicator."""
    return bool(present("mesh", "internal_comm"))


def comm_of(owner: Any) -> Any:
    """The communicator of the loops over a mesh, space or function."""
    return owner._comm if _has_duplicates() else owner.comm


def counting_comm(comm: Any) -> Any:
    """The one that holds Firedrake's count of the objects on `comm`."""
    from pyop2.mpi import innercomm_keyval

    return (_has_duplicates() and comm.Get_attr(innercomm_keyval)) or comm


def dual_evaluation(expression: Any, *elements: Any, name: str | None, **options: Any) -> Any:
    """In 2025.10, FInAT's element comes before UFL's, and the kernel cannot be named."""
    import tsfc

    named = {} if name is None else {"name": name}
    return tsfc.compile_expression_dual_evaluation(expression, *elements, **named, **options)


def kind_of(finat_element: Any) -> str:
    """All that it adds to UFL's element and the mesh: whether its points come at run time."""
    base = getattr(finat_element, "base_element", finat_element)
    return type(base).__name__


def marked_subdomains(gathered: Any, kinfo: Any) -> Any:
    """A kernel's share of `gather_integer_subdomain_ids`. In 2025.10 a form has one mesh."""
    return gathered[kinfo.domain_number] if hasattr(kinfo, "active_domain_numbers") else gathered


def reads_cell_sizes(kinfo: Any) -> bool:
    meshes = getattr(kinfo, "active_domain_numbers", None)
    return bool(kinfo.needs_cell_sizes if meshes is None else meshes.cell_sizes)


def is_native_transfer(manager: Any, space: Any, op: Any) -> bool:
    if "gdim" in inspect.signature(manager.is_native).parameters:
        return bool(manager.is_native(space.ufl_element(), space.mesh().geometric_dimension, op))
    return bool(manager.is_native(space.ufl_element(), op))


def transfers_by_loops(manager: Any) -> bool:
    """From 2026.10, they may be matrices."""
    return bool(getattr(manager, "mat_type", "matfree") == "matfree")


def geometric_caches(mesh: Any) -> Any:
    private = getattr(mesh, "_geometric_shared_data_cache", None)
    return mesh.geometric_shared_data_cache if private is None else private
