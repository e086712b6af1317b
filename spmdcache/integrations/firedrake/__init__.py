"""Route Firedrake's code generation and compilation through spmdcache.

```
form, Slate, interpolation -> loopy kernel -> wrapper's C -> shared library
forms.py, slate.py            kernels.py      wrappers.py    libraries.py
```
`direct.py` covers the parts of Firedrake that call TSFC and loopy themselves, and `spaces.py`
lets one rank split a form. Importing this package does not import Firedrake; each of those
modules does, after the checks here.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any

from spmdcache import settings
from spmdcache.host.integration import Patches, require_seam, require_version
from spmdcache.integrations.firedrake.loopy_caches import importing

__all__ = ["importing", "install", "uninstall"]

_VERSIONS = ("2026.10",)
# Each lists the FUNCTIONS that it replaces under all their names, and single ATTRIBUTES.
_PARTS = ("kernels", "spaces", "forms", "slate", "wrappers", "libraries", "direct")

_SEAMS = {
    "firedrake.interpolation:compile_expression": "comm args kwargs",
    "firedrake.assemble:_make_global_kernel": "args kwargs",
    "firedrake.function:make_c_evaluate": "function c_name ldargs tolerance",
    "firedrake.functionspacedata:get_shared_data": "mesh ufl_element boundary_set",
    "firedrake.functionspaceimpl:RestrictedFunctionSpace.set_shared_data": "self",
    "firedrake.mg.kernels:prolong_kernel": "expression Vf",
    "firedrake.mg.kernels:prolong_matrix_kernel": "Vc Vf",
    "firedrake.mg.kernels:restrict_kernel": "Vf Vc",
    "firedrake.pointquery_utils:src_locate_cell": "mesh tolerance",
    "firedrake.preconditioners.fdm:cache_generate_code": "kernel comm",
    "firedrake.preconditioners.patch:PatchCallable._local_kernel_code.func": "self",
    "firedrake.slate.slac.compiler:compile_expression": "slate_expr compiler_parameters",
    "firedrake.supermeshing:assemble_mixed_mass_matrix": "V_A V_B",
    "firedrake.tsfc_interface:compile_form": "form name parameters split dont_split diagonal",
    "firedrake.tsfc_interface:tsfc_compile_form": (
        "form prefix parameters dont_split_numbers diagonal"
    ),
    "pyop2.compilation:load": "code extension cppargs ldargs comm",
    "pyop2.compilation:sniff_compiler": "exe comm",
    "pyop2.global_kernel:_generate_code_from_global_kernel": "kernel comm",
    "pyop2.global_kernel:compile_global_kernel": "kernel comm",
    "pyop2.local_kernel:LocalKernel.__init__": (
        "self code name accesses cpp flop_count headers include_dirs ldargs opts "
        "requires_zeroed_output_arguments user_code events"
    ),
    "pyop2.local_kernel:LocalKernel._immutable_cache_key.func": "self",
    "pyop2.parloop:generate_single_cell_wrapper": (
        "iterset args forward_args kernel_name wrapper_name"
    ),
    "tsfc.driver:compile_expression_dual_evaluation": (
        "expression ufl_element domain interface parameters name"
    ),
}

_patches = Patches()
_on_uninstall = contextlib.ExitStack()


def install() -> None:
    """Have Firedrake generate and compile its kernels through spmdcache.

    Call it on every rank, best before `import firedrake`. A second call does nothing.
    """
    with importing():  # under `spmdcache run`, this import installs
        require_seam("Firedrake", "firedrake:assemble")
    if _patches:
        return
    require_version("Firedrake", importlib.metadata.version("firedrake"), _VERSIONS)
    for path, parameters in _SEAMS.items():
        require_seam("Firedrake", path, parameters.split())

    from pyop2.configuration import configuration

    _patch()
    _keep_the_usual_cache_folder()
    if configuration["spmd_strict"]:
        _on_uninstall.callback(settings.configure, strict=settings.overrides.get("strict"))
        settings.configure(strict=True)


def uninstall() -> None:
    """Give Firedrake its own caches back. Call it on every rank."""
    _patches.undo()
    _on_uninstall.close()


def _patch() -> None:
    functions: dict[Any, Any] = {}
    for part in [importlib.import_module(f"{__name__}.{name}") for name in _PARTS]:
        functions.update(getattr(part, "FUNCTIONS", {}))
        for (owner, name), value in getattr(part, "ATTRIBUTES", {}).items():
            _patches.set(owner, name, value)
    _patches.replace(functions)  # all at once, since it looks through every loaded module


def _keep_the_usual_cache_folder() -> None:
    """Importing Firedrake sets `XDG_CACHE_HOME` if the user has not.

    Following it would put our cache where `spmdcache cache` does not look.
    """
    its_own = os.environ.get("FIREDRAKE_CACHE_DIR", os.path.join(sys.prefix, ".cache"))
    chosen = os.environ.get("SPMD_CACHE_DIR", "").strip()
    if not chosen and os.environ.get("XDG_CACHE_HOME") == str(Path(its_own)):
        folder = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        os.environ["SPMD_CACHE_DIR"] = f"{folder}/spmdcache"
