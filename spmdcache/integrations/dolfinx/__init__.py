"""DOLFINx's forms and expressions, generated and compiled once and loaded from memory."""

from __future__ import annotations

import importlib

from spmdcache.host.integration import Patches, require_seam, require_version

__all__ = ["install", "uninstall"]

_HOST = "DOLFINx"
_RELEASES = ("0.11",)
# Its signature is that of the function it wraps, without the leading communicator.
_JIT = "dolfinx.jit:ffcx_jit", ("ufl_object", "form_compiler_options", "jit_options")
_USED = {
    "dolfinx.jit:get_options": ("priority_options",),
    "ffcx.compiler:compile_ufl_objects": (
        "ufl_objects",
        "options",
        "object_names",
        "namespace",
        "visualise",
    ),
    "ffcx.options:_load_options": (),
    "ffcx.naming:form_name": ("original_form", "form_id", "prefix"),
    "ffcx.naming:expression_name": ("expression", "prefix"),
    "ffcx.codegeneration.jit:UFC_FORM_DECL": None,
    "ufl.sorting:_cmp_terminal_by_repr": ("a", "b"),
}

_patches = Patches()


def install() -> None:
    """Send DOLFINx's just-in-time compilation through spmdcache. Call it on all ranks.

    Raises `SPMDError`, and changes nothing, if this DOLFINx is not one that we know.
    """
    if _patches:
        return
    require_version(_HOST, importlib.import_module("dolfinx").__version__, _RELEASES)
    require_version("FFCx", importlib.import_module("ffcx").__version__, _RELEASES)
    original = require_seam(_HOST, *_JIT)
    for path, parameters in _USED.items():
        require_seam(_HOST, path, parameters)

    from spmdcache.integrations.dolfinx.jit import ffcx_jit

    _patches.replace({original: ffcx_jit})


def uninstall() -> None:
    """Give DOLFINx its own compilation back. Forms that exist stay usable."""
    _patches.undo()
