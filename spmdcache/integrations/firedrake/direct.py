"""The parts of Firedrake that call TSFC and loopy themselves, on every rank.

Multigrid transfers, point location and evaluation, supermeshes, `PatchPC`, `PMGPC` and `FDMPC`
paste generated C into templates. Each is collective, so while it runs those calls can be too.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import loopy
import tsfc
from firedrake import function, pointquery_utils, supermeshing
from firedrake.mg import kernels as transfers
from firedrake.preconditioners import fdm, pmg

from spmdcache import canonicalize
from spmdcache.errors import KeyMismatchError
from spmdcache.integrations.firedrake import releases
from spmdcache.integrations.firedrake.forms import compile_interpolation
from spmdcache.integrations.firedrake.generators import generator, running_on, together

_host_generate_code = loopy.generate_code_v2
_host_dual_evaluation = tsfc.compile_expression_dual_evaluation


def _generate(comm: Any, kernel: Any) -> Any:
    return _host_generate_code(kernel).device_code()


_device_code = generator(_generate, "generate_code")


class _Code(NamedTuple):
    """All that those callers use of loopy's result."""

    text: str

    def device_code(self) -> str:
        return self.text


@functools.wraps(_host_generate_code)
def _generate_code(t_unit: Any) -> Any:
    comm = together.get()
    if comm is None:
        return _host_generate_code(t_unit)
    with contextlib.suppress(KeyMismatchError):
        return _Code(_device_code(comm, t_unit))
    # Each rank built the kernel for itself: perhaps they differ only in names and order.
    return _Code(_device_code(comm, canonicalize(t_unit)))


def _dual_evaluation(*args: Any, **kwargs: Any) -> Any:
    comm = together.get()
    if comm is None:
        return _host_dual_evaluation(*args, **kwargs)
    return compile_interpolation(comm, *args, **kwargs)


def _collective(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, on the communicator of the first mesh, space or function among its arguments."""

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        owners = (each for each in (*args, *kwargs.values()) if hasattr(each, "comm"))
        with running_on(next(map(releases.comm_of, owners), None)):
            return fn(*args, **kwargs)

    return call


def _fdm_code(kernel: Any, comm: Any) -> Any:
    """Replaces a disk cache of its own that `FDMPC` has every rank read."""
    return _device_code(comm, kernel.code)


def _patch_code(self: Any) -> Any:
    return _device_code(self.form.ufl_domains()[0].comm, self.kinfo.kernel.code)


_CALLERS = (
    function.make_c_evaluate,
    pointquery_utils.src_locate_cell,
    supermeshing.assemble_mixed_mass_matrix,
    transfers.inject_kernel,
    transfers.prolong_kernel,
    transfers.restrict_kernel,
    *releases.present("mg.kernels", "prolong_matrix_kernel"),
    *releases.present("preconditioners.pmg", "prolongation_transfer_kernel_action"),
)

FUNCTIONS = {
    **{fn: _collective(fn) for fn in _CALLERS},
    fdm.cache_generate_code: _fdm_code,
    _host_generate_code: _generate_code,
}
ATTRIBUTES = {
    (loopy, "CACHING_ENABLED"): False,  # every rank would share its SQLite files
    **{
        (cls, "_local_kernel_code"): property(_patch_code)
        for cls in releases.present("preconditioners.patch", "PatchCallable")
    },
    **{
        (module, "compile_expression_dual_evaluation"): _dual_evaluation
        for module in (transfers, pmg)
        if hasattr(module, "compile_expression_dual_evaluation")
    },
}
