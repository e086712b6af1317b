"""Slate: linear algebra on element tensors, to loopy kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import firedrake
import petsctools
import ufl
from firedrake.petsc import PETSc
from firedrake.slate import slate
from firedrake.slate.slac import compiler

from spmdcache import host
from spmdcache.integrations.firedrake import announced, multigrid, releases
from spmdcache.integrations.firedrake.counters import split_now, splits_taken_back
from spmdcache.integrations.firedrake.forms import settled
from spmdcache.integrations.firedrake.generators import abridged, generator
from spmdcache.integrations.firedrake.kernels import Packed, SplitKernels

_host_compile_expression = inspect.unwrap(compiler.compile_expression)

# What a node may hold beside its operands or its form.
_ATTRIBUTES = ("_indices", "decomposition", "diagonal")
_MULTIPLES = tuple(releases.present("slate.slate", "ScalarMul"))


class _Summary(NamedTuple):
    digest: str
    factors: list[Any]  # of scalar multiples, which may be `Constant`s


def _summary(expression: Any) -> _Summary:
    """Remembered on the expression. Slate's own hash misses which data its tensors share."""
    if "_spmdcache_summary" not in vars(expression):
        nodes: dict[Any, tuple[Any, ...]] = {}
        _describe(expression, expression, nodes)
        factors = [node.scalar for node in nodes if isinstance(node, _MULTIPLES)]
        expression._spmdcache_summary = _Summary(host.step_fingerprint([*nodes.values()]), factors)
    summary: _Summary = expression._spmdcache_summary
    return summary


def _describe(node: Any, whole: Any, nodes: dict[Any, tuple[Any, ...]]) -> int:
    """Add `node` to `nodes` after its operands, and return its number. Equal nodes are one."""
    if node not in nodes:
        content: Any = [_describe(operand, whole, nodes) for operand in node.operands]
        if not node.operands:
            # The kernel takes the whole expression's data: say which of it this form reads.
            coefficients = [*map(whole.coefficients().index, node.coefficients())]
            constants = [*map(whole.constants().index, node.constants())]
            content = (host.step_fingerprint(node.form), coefficients, constants)
        attributes = [vars(node).get(name) for name in _ATTRIBUTES]
        nodes[node] = (len(nodes), type(node).__name__, attributes, content)
    number: int = nodes[node][0]
    return number


def _key(comm: Any, expression: Any, parameters: dict[str, Any]) -> host.KeyParts:
    summary, profiled = _summary(expression), PETSc.Log.isActive()
    lapack = f"{compiler.BLASLAPACK_INCLUDE} {_lapack_flags()}"
    released = f"{compiler.BLASLAPACK_INCLUDE} {compiler.BLASLAPACK_LIB}"
    key = host.KeyParts(
        expression=summary.digest,
        factors=repr([*map(complex, summary.factors)]),  # their values are written into the code
        parameters=abridged(parameters),
        profiled=profiled,  # the kernel then logs events, and computes the same
        lapack=lapack,  # stored with it
    ).or_else(profiled=not profiled)
    if lapack != released:
        key.or_else(lapack=released).or_else(lapack=released, profiled=not profiled)
    return key


def _lapack_flags() -> str:
    """Without PETSc's own folders, which PyOP2 adds to every command, and which may move."""
    top, arch = petsctools.get_petsc_dir(), petsctools.get_petsc_arch() or ""
    folders = (os.path.join(top, "lib"), os.path.join(top, arch, "lib"))
    own = [option + folder for option in ("-L", "-Wl,-rpath,") for folder in folders]
    return " ".join(flag for flag in compiler.BLASLAPACK_LIB.split(" ") if flag not in own)


@contextlib.contextmanager
def _with_lapack_flags() -> Iterator[None]:
    whole, compiler.BLASLAPACK_LIB = compiler.BLASLAPACK_LIB, _lapack_flags()
    try:
        yield
    finally:
        compiler.BLASLAPACK_LIB = whole


@contextlib.contextmanager
def _without_cell_sizes(mesh: Any) -> Iterator[None]:
    """Slate reads only their element, but to compute them is a solve on all ranks."""
    if "cell_sizes" in vars(mesh):
        yield
        return
    element = firedrake.FiniteElement("Lagrange", mesh.ufl_cell(), 1)
    mesh.cell_sizes = ufl.Coefficient(ufl.FunctionSpace(mesh, element))
    try:
        yield
    finally:
        del mesh.cell_sizes


def _generate(comm: Any, expression: Any, parameters: dict[str, Any]) -> SplitKernels:
    with (
        host.steady_order(),
        _with_lapack_flags(),
        _without_cell_sizes(expression.ufl_domain()),
        splits_taken_back(),
    ):
        split_now(expression.coefficients())  # an announced call may outlast its own split
        return SplitKernels.of(_host_compile_expression(expression, dict(parameters)))


@contextlib.contextmanager
def _with_the_announced(comm: Any, *args: Any) -> Iterator[None]:
    with multigrid.transfers_announced(comm), announced.forms_dealt(comm):
        yield


_slate_kernels = generator(
    _generate, "compile_slate", key=_key, pack=Packed, around_miss=_with_the_announced
)


def _arguments(expression: Any, given: Mapping[str, Any] | None) -> tuple[Any, ...]:
    (mesh,) = expression.ufl_domains()
    defaults = firedrake.parameters
    parameters = settled(defaults["form_compiler"], given)
    own = parameters.pop("slate_compiler", None)
    parameters["slate_compiler"] = settled(defaults["slate_compiler"], own)
    split_now(expression.coefficients())
    _ = mesh.coordinates  # Slate reads them, and they too may be numbered at their first use
    return releases.comm_of(mesh), expression, parameters


@announced.compilation.register(slate.TensorBase)
def _compilation(expression: Any, parameters: Any, diagonal: bool) -> announced.Compilation:
    args = functools.partial(_arguments, expression, parameters)
    return announced.Compilation(_slate_kernels, args, _summary(expression).digest)


@functools.wraps(_host_compile_expression)
def compile_expression(
    slate_expr: Any, compiler_parameters: Mapping[str, Any] | None = None
) -> Any:
    if not isinstance(slate_expr, slate.TensorBase):
        return _host_compile_expression(slate_expr, compiler_parameters)
    return _slate_kernels(*_arguments(slate_expr, compiler_parameters)).restored


FUNCTIONS = {compiler.compile_expression: compile_expression}
