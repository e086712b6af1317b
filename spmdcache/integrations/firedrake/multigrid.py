"""Announce multigrid's transfers when a problem is coarsened.

They have no assembler. So if a kernel turns out to be missing meanwhile, they are rehearsed: on
functions of their own, with the loops noted and not run.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import firedrake
import ufl
from firedrake import dmhooks
from firedrake.mg.embedded import Op
from firedrake.mg.utils import get_level
from pyadjoint import stop_annotating
from pyop2.parloop import Parloop

from spmdcache import host
from spmdcache.integrations.firedrake import announced, releases

_NAME = "firedrake.multigrid"
_TRANSFERS = {
    Op.INJECT: firedrake.inject,
    Op.RESTRICT: firedrake.restrict,
    Op.PROLONG: firedrake.prolong,
}

_host_coarsen, _host_run = dmhooks.coarsen, Parloop.__call__

_unrehearsed: ContextVar[list[Any] | None] = ContextVar("unrehearsed", default=None)
_noted: ContextVar[list[Any] | None] = ContextVar("noted", default=None)


@functools.wraps(_host_coarsen)
def _coarsen(dm: Any, comm: Any) -> Any:
    token = _unrehearsed.set([dm])
    try:
        return _host_coarsen(dm, comm)
    finally:
        _unrehearsed.reset(token)


@contextlib.contextmanager
def transfers_announced(comm: Any, *args: Any) -> Iterator[None]:
    """For the block in which an interpolation or Slate must be compiled: a transfer starts so.

    A missing wrapper would be too late: by then a loop has begun to exchange halos.
    """
    if (dms := _unrehearsed.get()) and announced.is_worthwhile(comm):
        dm = dms.pop()
        for transfer in host.tentatively(comm, _NAME, lambda: _transfers(comm, dm)) or ():
            loops = host.tentatively(comm, _NAME, functools.partial(_rehearse, *transfer))
            announced.announce_loops(comm, loops or [])
    yield


def _transfers(comm: Any, dm: Any) -> list[tuple[Op, Any]]:
    """The kinds of transfer that Firedrake's own kernels will make, each with its fine space."""
    space, context = dmhooks.get_function_space(dm), dmhooks.get_appctx(dm)
    problem, manager = context._problem, context.transfer_manager
    data = [each for form in (problem.F, problem.J) for each in form.coefficients()]
    wanted = [
        (Op.RESTRICT if ufl.duals.is_dual(each) else Op.INJECT, each.function_space())
        for each in data
        if isinstance(each, (firedrake.Function, firedrake.Cofunction))
    ]
    found: dict[tuple[Op, Any], Any] = {}
    for op, whole in [*wanted, (Op.RESTRICT, space), (Op.PROLONG, space)]:
        for part in whole.dual() if ufl.duals.is_dual(whole) else whole:
            element, own = part.ufl_element(), releases.comm_of(part.mesh())
            is_native = releases.is_native_transfer(manager, part, op)
            chosen = manager.native_transfers.get(element, _TRANSFERS)[op]
            is_loop = op is Op.INJECT or releases.transfers_by_loops(manager)
            if is_native and is_loop and chosen is _TRANSFERS[op] and own == comm:
                found.setdefault((op, element), part)
    return [(op, part) for (op, _), part in found.items()]


def _rehearse(op: Op, space: Any) -> list[Any]:
    hierarchy, level = get_level(space.mesh())
    spaces = [space.collapse(), space.reconstruct(mesh=hierarchy[level - 1]).collapse()]
    fine, coarse = (firedrake.Function(V.dual() if op is Op.RESTRICT else V) for V in spaces)
    known = {id(value): value for cache in _caches(hierarchy) for value in cache.values()}
    loops: list[Any] = []
    token = _noted.set(loops)
    try:
        with stop_annotating():
            _TRANSFERS[op](*((coarse, fine) if op is Op.PROLONG else (fine, coarse)))
    finally:
        _noted.reset(token)
        for cache in _caches(hierarchy):
            for key in [key for key, value in cache.items() if id(value) not in known]:
                del cache[key]
    return loops


def _caches(hierarchy: Any) -> list[dict[Any, Any]]:
    """Where a transfer leaves its kernel, and nodes' positions, which a rehearsal gets wrong."""
    shared = map(releases.geometric_caches, hierarchy._meshes)
    positions = [caches["hierarchy_physical_node_locations"] for caches in shared]
    return [hierarchy._shared_data_cache["transfer_kernels"], *positions]


@functools.wraps(_host_run)
def _run(self: Any) -> None:
    if (loops := _noted.get()) is None:
        _host_run(self)
    elif self.local_kernel.name.startswith(("form", "slate")):  # as for a mesh's cell sizes
        raise NotImplementedError("an assembly cannot be rehearsed: its result may be kept")
    else:
        loops.append(self.global_kernel)


FUNCTIONS = {_host_coarsen: _coarsen}
ATTRIBUTES = {(Parloop, "__call__"): _run}
