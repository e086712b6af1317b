"""DOLFINx's forms and expressions, generated and compiled once and loaded from memory."""

from __future__ import annotations

from collections.abc import Mapping

from spmdcache import host
from spmdcache.integrations import ufl
from spmdcache.integrations.dolfinx import releases

__all__ = ["install", "uninstall"]


def _unknown_jit_options(options: Mapping[str, object]) -> str | None:
    """We compile by ourselves, so a new option would do nothing."""
    known = {"cache_dir", "timeout", "cffi_verbose"}
    known |= {"cffi_debug", "cffi_extra_compile_args", "cffi_libraries"}
    other = sorted(options.keys() ^ known)
    return f"differs in {', '.join(other)}" if other else None


_SEAMS: dict[str, host.Seam | str | None] = {
    "dolfinx.fem.forms:derivative_block": None,
    "dolfinx.fem.function:Expression.__init__": host.Seam(uses="ffcx_jit ffi"),
    "dolfinx.jit:DOLFINX_DEFAULT_JIT_OPTIONS": host.Seam(fault=_unknown_jit_options),
    "dolfinx.jit:_load_options": "",
    # Its signature is that of the function it wraps, without the leading communicator.
    "dolfinx.jit:ffcx_jit": host.Seam(
        "ufl_object form_compiler_options jit_options", uses="compile_forms compile_expressions"
    ),
    "ffcx.codegeneration:get_include_path": "",
    "ffcx.codegeneration.jit:compile_forms": host.Seam(
        uses="UFC_HEADER_DECL UFC_INTEGRAL_DECL UFC_FORM_DECL form_name part"
    ),
    "ffcx.codegeneration.jit:compile_expressions": host.Seam(
        uses="UFC_EXPRESSION_DECL expression_name"
    ),
    "ffcx.codegeneration.jit:UFC_FORM_DECL": None,
    "ffcx.naming:expression_name": "expression prefix",
    "ffcx.naming:form_name": "original_form form_id prefix",
    "ffcx.options:_load_options": "",
    "ffcx.options:get_options": host.Seam(uses="FFCX_DEFAULT_OPTIONS _load_options"),
}


def _patch(patches: host.Patches) -> None:
    import dolfinx.fem.forms
    import dolfinx.jit

    from spmdcache.integrations.dolfinx.jit import ffcx_jit
    from spmdcache.integrations.dolfinx.upcoming import announcing

    form = dolfinx.fem.forms.form
    patches.replace({dolfinx.jit.ffcx_jit: ffcx_jit, form: announcing(form)})


integration = host.Integration(
    "DOLFINx",
    "dolfinx",
    releases={"dolfinx": releases.SERIES, "ffcx": releases.SERIES, "ufl": ufl.SERIES},
    seams={**_SEAMS, **releases.SEAMS, **ufl.SEAMS},
    patch=_patch,
)
install, uninstall = integration.install, integration.uninstall
