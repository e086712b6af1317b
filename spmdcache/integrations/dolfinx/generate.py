"""From a UFL form or expression to C, and to the cffi bindings that DOLFINx reads it through."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import basix
import cffi
import ffcx.codegeneration.jit
import ffcx.naming
import ufl

from spmdcache import host
from spmdcache.integrations.dolfinx import releases

# Libraries are loaded apart from each other, so their symbols need no prefix of their own.
NAMESPACE = "spmdcache"
# Raise the scheme when this file, or the canonical form, makes something else of the same key.
IDENTITY = {
    "scheme": 1,
    **{each.__name__: each.__version__ for each in (basix, cffi, ffcx, ufl)},
    **host.snapshots("fenics-basix", "fenics-ffcx", "fenics-ufl"),
    "checkouts": host.checkouts("basix", "ffcx", "ufl"),
}


class Generated(NamedTuple):
    code: str
    symbol: str
    declarations: str
    bindings: str
    """Python that defines `ffi`. It spares the other ranks, and later runs, a C parser."""


def generate(ufl_object: Any, options: Mapping[str, Any], *, visualise: bool) -> Generated:
    """Run FFCx on the canonical form of a form, or of the expression in `(expression, points)`."""
    with host.steady_order():
        if isinstance(ufl_object, ufl.Form):
            kind, subject = "form", host.canonical_form(ufl_object)
            if options["part"] == "diagonal":
                subject = _diagonal_blocks(subject)
            symbol = ffcx.naming.form_name(subject, 0, NAMESPACE)
        else:
            kind, subject = "expression", (host.canonical_form(ufl_object[0]), ufl_object[1])
            symbol = ffcx.naming.expression_name(subject, NAMESPACE)
        code = releases.c_source(subject, ffcx.get_options(options), NAMESPACE, visualise=visualise)
    declarations = f"{_types(options['scalar_type'])}\nextern ufcx_{kind} {symbol};\n"
    return Generated(code, symbol, declarations, _bindings(declarations))


def _diagonal_blocks(form: Any) -> Any:
    """On a mixed space, FFCx expects a bilinear form to come without its other blocks."""
    if len({argument.number() for argument in form.arguments()}) != 2:
        return form
    blocks = ufl.extract_blocks(form, replace_argument=False)
    if isinstance(blocks, ufl.Form):
        return form
    diagonal = [row[n] for n, row in enumerate(blocks) if row[n] is not None]
    if not diagonal:
        raise RuntimeError('the form has no diagonal block to compile with part="diagonal"')
    return sum(diagonal)


def _types(scalar_type: str) -> str:
    jit = ffcx.codegeneration.jit
    structures = (jit.UFC_INTEGRAL_DECL, jit.UFC_FORM_DECL, jit.UFC_EXPRESSION_DECL)
    return "".join((jit.UFC_HEADER_DECL.format(scalar_type), *structures))


def _bindings(declarations: str) -> str:
    from cffi.recompiler import make_py_source

    ffi, python = cffi.FFI(), io.StringIO()
    ffi.cdef(declarations)
    make_py_source(ffi, NAMESPACE, python)
    return python.getvalue()
