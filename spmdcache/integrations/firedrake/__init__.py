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

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from spmdcache import host
from spmdcache.integrations.loopy import importing

__all__ = ["install", "uninstall"]

# Each lists the FUNCTIONS that it replaces under all their names, and single ATTRIBUTES.
_PARTS = (
    "kernels",
    "spaces",
    "announced",
    "multigrid",
    "forms",
    "slate",
    "wrappers",
    "libraries",
    "direct",
    "shortcuts",
)

_SEAMS = {
    "finat.ufl:FiniteElementBase._ufl_hash_data_": "self",
    "firedrake:assemble": None,
    "firedrake.interpolation:compile_expression": "comm args kwargs",
    "firedrake.assemble:_make_global_kernel": "args kwargs",
    "firedrake.assemble:_GlobalKernelBuilder": (
        "form local_knl subdomain_id all_integer_subdomain_ids diagonal unroll"
    ),
    "firedrake.assemble:BaseFormAssembler": None,
    "firedrake.assemble:ParloopBuilder": (
        "form bcs local_knl subdomain_id all_integer_subdomain_ids diagonal"
    ),
    "firedrake.assemble:ParloopBuilder.needs_unrolling": "self",
    "firedrake.assemble:ParloopFormAssembler": None,
    "firedrake.dmhooks:coarsen": "dm comm",
    "firedrake.function:make_c_evaluate": "function c_name ldargs tolerance",
    "firedrake.functionspacedata:get_shared_data": "mesh ufl_element boundary_set",
    "firedrake.functionspaceimpl:RestrictedFunctionSpace.set_shared_data": "self",
    "firedrake.matrix_free.operators:ImplicitMatrixContext.createSubMatrix": (
        "self mat row_is col_is target"
    ),
    "firedrake.mg.embedded:TransferManager.is_native": "self element gdim op",
    "firedrake.mg.kernels:prolong_kernel": "expression Vf",
    "firedrake.mg.kernels:prolong_matrix_kernel": "Vc Vf",
    "firedrake.mg.kernels:restrict_kernel": "Vf Vc",
    "firedrake.pointquery_utils:src_locate_cell": "mesh tolerance",
    "firedrake.preconditioners.fdm:cache_generate_code": "kernel comm",
    "firedrake.preconditioners.patch:PatchCallable._local_kernel_code.func": "self",
    "firedrake.projection:BasicProjector.assembler": None,
    "firedrake.slate.slac.compiler:compile_expression": "slate_expr compiler_parameters",
    "firedrake.solving_utils:_SNESContext.set_function": "self snes",
    "firedrake.supermeshing:assemble_mixed_mass_matrix": "V_A V_B",
    "firedrake.tsfc_interface:compile_form": "form name parameters split dont_split diagonal",
    "firedrake.tsfc_interface:gather_integer_subdomain_ids": "knls",
    "firedrake.tsfc_interface:tsfc_compile_form": (
        "form prefix parameters dont_split_numbers diagonal"
    ),
    "islpy._monkeypatch:_number_to_expr_like": "template num",
    "loopy.codegen.control:dataclass": None,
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
    "ufl.corealg.multifunction:MultiFunction._handlers_cache": None,
}


def _patch(patches: host.Patches) -> None:
    from pyop2.configuration import configuration

    functions: dict[Any, Any] = {}
    for part in [importlib.import_module(f"{__name__}.{name}") for name in _PARTS]:
        functions.update(getattr(part, "FUNCTIONS", {}))
        for (owner, name), value in getattr(part, "ATTRIBUTES", {}).items():
            patches.set(owner, name, value)
    patches.replace(functions)  # all at once, since it looks through every loaded module
    _keep_the_usual_cache_folder()
    if configuration["spmd_strict"]:
        patches.configure(strict=True)
    if configuration["debug"]:  # as PyOP2 does, keep files for a debugger
        patches.default(debug_dir=os.path.join(configuration["cache_dir"], "spmdcache"))


def _keep_the_usual_cache_folder() -> None:
    """Importing Firedrake sets `XDG_CACHE_HOME` if the user has not.

    Following it would put our cache where `spmdcache cache` does not look.
    """
    its_own = os.environ.get("FIREDRAKE_CACHE_DIR", os.path.join(sys.prefix, ".cache"))
    chosen = os.environ.get("SPMD_CACHE_DIR", "").strip()
    if not chosen and os.environ.get("XDG_CACHE_HOME") == str(Path(its_own)):
        folder = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        os.environ["SPMD_CACHE_DIR"] = f"{folder}/spmdcache"


integration = host.Integration(
    "Firedrake",
    "firedrake",
    releases={"firedrake": ["2026.10"]},
    seams=_SEAMS,
    patch=_patch,
    importing=importing,
)
install, uninstall = integration.install, integration.uninstall
