"""What the program is going to assemble, so that all ranks can share the work on it.

To make an assembler is to announce its form: solvers make theirs when they are constructed, and
preconditioners when they are set up. Nothing looks at the list until some kernel is missing.

    a form is missing     -> deal all forms (TSFC, Slate)
    a wrapper is missing  -> the same, then all ranks work out the global kernels -> deal those
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import ufl
from firedrake import projection, solving_utils, tsfc_interface, variational_solver
from firedrake.matrix_free.operators import ImplicitMatrixContext
from firedrake.petsc import PETSc
from firedrake.ufl_expr import extract_domains

from spmdcache import host
from spmdcache.integrations.firedrake import releases
from spmdcache.integrations.firedrake.counters import splits_taken_back

_assemble = importlib.import_module("firedrake.assemble")  # a function hides the module's name

_NAME = "firedrake.announce"

# In the order of their making. Ranks collect garbage at different times, so their lists may differ.
_assemblers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_serials = itertools.count()
_is_muted = ContextVar("is_muted", default=False)


class Compilation(NamedTuple):
    """The call of a step that gives a form's local kernels."""

    step: Any
    arguments: Callable[[], tuple[Any, ...]]  # which may draw from the communicator's counters
    digest: str  # of the form


@functools.singledispatch
def compilation(form: Any, parameters: Any, diagonal: bool) -> Compilation | None:
    """How an assembler will compile `form`. `forms.py` and `slate.py` register their kinds."""
    return None


class _Form(NamedTuple):
    assembler: Any
    form: Any
    step: Any
    args: tuple[Any, ...]


def announce(assembler: Any) -> None:
    if not (_is_muted.get() or "_spmdcache_serial" in vars(assembler)):
        assembler._spmdcache_serial = serial = next(_serials)
        _assemblers[serial] = assembler


def announce_loops(comm: Any, kernels: list[Any]) -> None:
    """For global kernels that come from no form. Call it on all ranks."""
    host.memo_of(comm).setdefault(_NAME, []).extend(kernels)


def is_worthwhile(comm: Any) -> bool:
    """Whether there is a second core to do anything ahead of time."""
    return bool(comm.size > 1 or host.spare_cores())


@contextlib.contextmanager
def forms_dealt(comm: Any, *args: Any) -> Iterator[None]:
    """For the block in which a form compiler must run."""
    with splits_taken_back():
        if comm.size > 1:
            _prefetch(comm, withdraw=False)
        yield


def global_kernels(comm: Any) -> list[Any]:
    """Collective. Compile all announced forms, and return the loops that will assemble them."""
    with splits_taken_back():
        forms = _prefetch(comm, withdraw=True)
        found = [host.tentatively(comm, _NAME, functools.partial(_loops, each)) for each in forms]
    found.append(host.memo_of(comm).pop(_NAME, None))
    return [kernel for kernels in found for kernel in kernels or ()]


def _prefetch(comm: Any, *, withdraw: bool) -> list[_Form]:
    """Collective. Tell the engine of the forms on `comm` that all its ranks have announced."""
    own: dict[str, tuple[Any, Any, Compilation]] = {}

    def look() -> None:
        for serial, assembler in list(_assemblers.items()):
            with contextlib.suppress(Exception):  # to assemble it will say what is wrong
                if forms := dict(_forms(comm, assembler)):
                    own.update(forms)
                    if withdraw:
                        del _assemblers[serial]

    def note() -> list[_Form]:
        calls = (own[label] for label in first if label in common)
        forms = [_Form(owner, form, call.step, call.arguments()) for owner, form, call in calls]
        for each in forms:
            each.step.prefetch(*each.args)
        return forms

    host.tentatively(comm, _NAME, look)
    first, *others = (labels for labels, _ in host.distinct(comm, _NAME, list(own)))
    common = set(first).intersection(*others)
    return host.tentatively(comm, _NAME, note) or []


def _forms(comm: Any, assembler: Any) -> Iterator[tuple[str, tuple[Any, Any, Compilation]]]:
    """Those that live on `comm` alone, each with a label that is the same on all ranks."""
    whole, parameters = assembler._form, assembler._form_compiler_params
    for form in whole.components() if isinstance(whole, ufl.FormSum) else [whole]:
        if call := compilation(form, parameters, _is_diagonal(assembler)):
            meshes = _meshes(form)
            if all(releases.comm_of(mesh) == comm for mesh in meshes):
                options = (len(assembler._bcs), _is_diagonal(assembler), sorted(parameters.items()))
                label = f"{call.digest} {[mesh.ufl_id() for mesh in meshes]} {options}"
                yield label, (assembler, form, call)


def _meshes(form: Any) -> Any:
    return extract_domains(form) if isinstance(form, ufl.Form) else form.ufl_domains()


def _is_diagonal(assembler: Any) -> bool:
    return bool(getattr(assembler, "_diagonal", False))


def _loops(each: _Form) -> list[Any]:
    """As `ParloopFormAssembler.parloops`, but it leaves nothing in the assembler.

    What the program changes before it assembles, such as the default parameters, must still count.
    """
    assembler, form, step, args = each
    kernels = step(*args).restored
    diagonal, loops = _is_diagonal(assembler), []
    for kernel in kernels:
        if _needs_cell_sizes(form, kernel):
            continue
        block = [other for other in kernels if other.indices == kernel.indices]
        gathered = tsfc_interface.gather_integer_subdomain_ids(block)
        marked = releases.marked_subdomains(gathered, kernel.kinfo)
        for subdomain in kernel.kinfo.subdomain_id:
            place = (kernel, subdomain, marked)
            unroll = _assemble.ParloopBuilder(form, assembler._bcs, *place, diagonal)
            builder = _assemble._GlobalKernelBuilder(
                form, *place, diagonal, unroll.needs_unrolling()
            )
            loops.append(builder.build())
    return loops


def _needs_cell_sizes(form: Any, kernel: Any) -> bool:
    """A mesh keeps the sizes that it first computes, and may yet be moved."""
    is_known = all("cell_sizes" in vars(mesh) for mesh in _meshes(form))
    return releases.reads_cell_sizes(kernel.kinfo) and not is_known


def _announcing(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        announce(self)

    return __init__


def _muted(init: Callable[..., None]) -> Callable[..., None]:
    """For objects that make assemblers in case they are needed, which mostly they are not."""

    @functools.wraps(init)
    def __init__(*args: Any, **kwargs: Any) -> None:
        token = _is_muted.set(True)
        try:
            init(*args, **kwargs)
        finally:
            _is_muted.reset(token)

    return __init__


_Context, _Solver = solving_utils._SNESContext, variational_solver.NonlinearVariationalSolver
_host_set_function, _host_solver_init = _Context.set_function, _Solver.__init__
_host_block = ImplicitMatrixContext.createSubMatrix


def _set_function(self: Any, snes: Any) -> None:
    """Splits and coarse levels have a residual too, but only a nonlinear solver evaluates one."""
    announce(self._assemble_residual.__self__)
    _host_set_function(self, snes)


@functools.wraps(_host_solver_init)
def _solver_init(self: Any, *args: Any, **kwargs: Any) -> None:
    _host_solver_init(self, *args, **kwargs)
    if self._ctx.matfree and self.snes.ksp.getType() != "preonly":
        _announce_action(self._ctx._jac.petscmat)


@functools.wraps(_host_block)
def _block(self: Any, mat: Any, row_is: Any, col_is: Any, target: Any = None) -> Any:
    """A field-split applies the blocks off the diagonal. The others it may only precondition."""
    block = _host_block(self, mat, row_is, col_is, target)
    options = PETSc.Options(mat.getOptionsPrefix())
    if options.getString("pc_fieldsplit_schur_fact_type", "full").lower() == "full":  # or not all
        _announce_action(block, unless_diagonal=True)
    return block


def _announce_action(matrix: Any, *, unless_diagonal: bool = False) -> None:
    operator = matrix.getPythonContext() if matrix.getType() == "python" else None
    if isinstance(operator, ImplicitMatrixContext) and not (unless_diagonal and operator.on_diag):
        announce(operator._assemble_action.__self__)


def _project(self: Any) -> Any:
    """A projector would assemble its matrix before it makes the right-hand side's assembler."""
    if type(self).rhs is projection.BasicProjector.rhs:
        _ = self.assembler
    return projection.ProjectorBase.project(self)


ATTRIBUTES = {
    **{
        (cls, "__init__"): _announcing(cls.__init__)
        for cls in (_assemble.ParloopFormAssembler, _assemble.BaseFormAssembler)
    },
    **{(cls, "__init__"): _muted(cls.__init__) for cls in (_Context, ImplicitMatrixContext)},
    (_Context, "set_function"): _set_function,
    (projection.BasicProjector, "project"): _project,
    (ImplicitMatrixContext, "createSubMatrix"): _block,
    (_Solver, "__init__"): _solver_init,
}
