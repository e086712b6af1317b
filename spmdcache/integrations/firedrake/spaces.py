"""Let one rank alone split a form whose mixed space has restricted parts.

Splitting makes each part anew, and a new restricted space checks, by a reduction, that some rank
has an unconstrained node. Those nodes passed when the space was first made, on all ranks.
"""

from __future__ import annotations

from typing import Any

from firedrake.functionspacedata import get_shared_data
from firedrake.functionspaceimpl import RestrictedFunctionSpace

_host_set_shared_data = RestrictedFunctionSpace.set_shared_data


class _CheckedBefore:
    """Stands in for the communicator of that reduction."""

    def allreduce(self, unconstrained: int) -> int:
        return 1


def _set_shared_data(space: Any) -> None:
    nodes = get_shared_data(space.mesh(), space.ufl_element(), space.boundary_set).node_set
    comm = space.comm
    if getattr(nodes, "_spmdcache_checked", False):
        space.comm = _CheckedBefore()
    try:
        _host_set_shared_data(space)
    finally:
        space.comm = comm
    nodes._spmdcache_checked = True


ATTRIBUTES = {(RestrictedFunctionSpace, "set_shared_data"): _set_shared_data}
