"""TSFC: forms and interpolations to loopy kernels."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import firedrake
import tsfc
import ufl
from firedrake import interpolation, tsfc_interface
from ufl.corealg.traversal import traverse_unique_terminals

from spmdcache import host
from spmdcache.integrations.firedrake import announced, multigrid, releases
from spmdcache.integrations.firedrake.counters import split_now
from spmdcache.integrations.firedrake.generators import abridged, generator
from spmdcache.integrations.firedrake.kernels import Packed, SplitKernels

_assemble = importlib.import_module("firedrake.assemble")  # a function hides the module's name

_host_compile_form = inspect.unwrap(tsfc_interface.compile_form)
_host_make_global_kernel = _assemble._make_global_kernel


def settled(defaults: Mapping[str, Any], given: Mapping[str, Any] | None) -> dict[str, Any]:
    """All parameters that will apply, in one order."""
    return dict(sorted({**defaults, **(given or {})}.items()))


def _generate_form(
    comm: Any, form: Any, name: str, parameters: Any, split: bool, unsplit: Any, diagonal: bool
) -> SplitKernels:
    dont_split = [form.coefficients()[number] for number in unsplit]
    with host.steady_order():
        form = host.canonical_form(form)
        kernels = _host_compile_form(form, name, parameters, split, dont_split, diagonal)
    return SplitKernels.of(kernels)


def _form_key(comm: Any, form: Any, name: str, parameters: Any, *layout: Any) -> host.KeyParts:
    return host.KeyParts(
        form=form, name=name, parameters=abridged(parameters), layout=abridged(layout)
    )


_form_kernels = generator(
    _generate_form, "compile_form", key=_form_key, pack=Packed, around_miss=announced.forms_dealt
)


def _arguments(
    form: Any, name: str, parameters: Any, split: bool, dont_split: Any, diagonal: bool
) -> tuple[Any, ...]:
    parameters = settled(firedrake.parameters["form_compiler"], parameters)
    unsplit = tsfc_interface._make_dont_split_numbers(dont_split, form)
    split_now(form.coefficients())
    return releases.comm_of(form.ufl_domains()[0]), form, name, parameters, split, unsplit, diagonal


@announced.compilation.register(ufl.Form)
def _compilation(form: Any, parameters: Any, diagonal: bool) -> announced.Compilation | None:
    if form.empty() or form.base_form_operators():
        return None
    args = functools.partial(_arguments, form, "form", parameters, True, (), diagonal)
    return announced.Compilation(_form_kernels, args, host.step_fingerprint(form))


@functools.wraps(_host_compile_form)
def compile_form(
    form: Any,
    name: str,
    parameters: Mapping[str, Any] | None = None,
    split: bool = True,
    dont_split: Any = (),
    diagonal: bool = False,
) -> Any:
    if not isinstance(form, ufl.Form) or form.empty():
        return _host_compile_form(form, name, parameters, split, dont_split, diagonal)
    return _form_kernels(*_arguments(form, name, parameters, split, dont_split, diagonal)).restored


def _compile_block(form: Any, **options: Any) -> Any:
    """TSFC without PyOP2's caches, which are collective."""
    return tsfc.compile_form(form, **options)


def _generate_interpolation(
    comm: Any, expression: Any, elements: Any, domain: Any, parameters: Any, name: str | None
) -> Any:
    with host.steady_order():
        expression = host.canonical_form(expression)
        return releases.dual_evaluation(
            expression, *elements, domain=domain, parameters=parameters, name=name
        )


def _interpolation_key(
    comm: Any, expression: Any, elements: Any, domain: Any, *options: Any
) -> host.KeyParts:
    *others, element = elements
    options += tuple(map(releases.kind_of, others))
    return host.KeyParts(
        expression=expression, element=element, domain=domain, options=abridged(options)
    )


_interpolation_kernel = generator(
    _generate_interpolation,
    "compile_interpolation",
    key=_interpolation_key,
    around_miss=multigrid.transfers_announced,
)


def compile_interpolation(
    comm: Any,
    expression: Any,
    *elements: Any,
    domain: Any = None,
    parameters: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Any:
    parameters = settled(tsfc.default_parameters(), parameters)
    slots = expression.argument_slots() if isinstance(expression, ufl.Interpolate) else ()
    operand = expression.ufl_operands[0] if slots else expression
    split_now((*slots[:1], *traverse_unique_terminals(operand)))
    return _interpolation_kernel(comm, expression, elements, domain, parameters, name)


def _make_global_kernel(form: Any, *args: Any, **kwargs: Any) -> Any:
    """Lend Firedrake's local cache our key, so that a new form is not hashed a second time."""
    if not isinstance(form, ufl.Form):
        return _host_make_global_kernel(form, *args, **kwargs)
    signature, form._signature = form._signature, host.step_fingerprint(form)
    try:
        return _host_make_global_kernel(form, *args, **kwargs)
    finally:
        form._signature = signature


FUNCTIONS = {
    interpolation.compile_expression: compile_interpolation,
    tsfc_interface.compile_form: compile_form,
    tsfc_interface.tsfc_compile_form: _compile_block,
    _host_make_global_kernel: _make_global_kernel,
}
