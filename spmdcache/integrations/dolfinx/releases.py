"""All that differs between the supported releases. It goes by what the host has, not by version."""

from __future__ import annotations

from typing import Any

SERIES = ["0.10", "0.11"]

# The newest release's parameters come first.
SEAMS = {
    "dolfinx.fem.forms:form": "form dtype form_compiler_options jit_options jit_comm entity_maps"
    " | form dtype form_compiler_options jit_options entity_maps",
    "ffcx.compiler:compile_ufl_objects": "ufl_objects options object_names namespace visualise"
    " | ufl_objects options object_names prefix visualise",
}


def c_source(subject: Any, options: Any, namespace: str, *, visualise: bool) -> str:
    """FFCx 0.10 gives the header and the source; later ones give those, and their suffixes."""
    import ffcx.compiler

    first, second = ffcx.compiler.compile_ufl_objects(
        [subject], options, None, namespace, visualise
    )
    _, source = (first, second) if isinstance(first, str) else first
    return str(source)
