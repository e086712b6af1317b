"""DOLFINx's forms and expressions, generated and compiled once and loaded from memory."""

from __future__ import annotations

from spmdcache import host

__all__ = ["install", "uninstall"]

_RELEASES = ["0.11"]
_SEAMS = {
    # Its signature is that of the function it wraps, without the leading communicator.
    "dolfinx.jit:ffcx_jit": "ufl_object form_compiler_options jit_options",
    "dolfinx.fem.forms:form": "form dtype form_compiler_options jit_options jit_comm entity_maps",
    "dolfinx.jit:_load_options": "",
    "ffcx.compiler:compile_ufl_objects": "ufl_objects options object_names namespace visualise",
    "ffcx.options:_load_options": "",
    "ffcx.naming:form_name": "original_form form_id prefix",
    "ffcx.naming:expression_name": "expression prefix",
    "ffcx.codegeneration.jit:UFC_FORM_DECL": None,
    "ufl.sorting:_cmp_terminal_by_repr": "a b",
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
    releases={"dolfinx": _RELEASES, "ffcx": _RELEASES},
    seams=_SEAMS,
    patch=_patch,
)
install, uninstall = integration.install, integration.uninstall
