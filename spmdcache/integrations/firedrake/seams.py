"""What this package replaces or relies on in every release. `releases.py` has the rest."""

from __future__ import annotations

import inspect
from typing import Any

from spmdcache.host import Seam

# Operands, and what `slate.py` puts in a key.
_SLATE_PARAMETERS = {"self", "_", "A", "B", "operands", "tensor", "expr", "form", "function"}
_SLATE_PARAMETERS |= {"decomposition", "diagonal", "indices"}


def _unknown_slate_node(base: Any) -> str | None:
    classes = [base]
    for cls in classes:
        classes += cls.__subclasses__()
        known = _SLATE_PARAMETERS | ({"scalar"} if cls.__name__ == "ScalarMul" else set())
        if unknown := inspect.signature(cls.__init__).parameters.keys() - known:
            return f"has a subclass {cls.__name__} with {min(unknown)}, which no key would hold"
    return None


def _is_a_named_tuple(cls: Any) -> str | None:
    return None if hasattr(cls, "_replace") else "is not a named tuple"


SEAMS: dict[str, Seam | str | None] = {
    "finat.ufl:FiniteElementBase.__hash__": Seam("self", uses="_ufl_hash_data_"),
    "finat.ufl:FiniteElementBase._ufl_hash_data_": "self",
    "firedrake.assemble:_global_kernel_cache_key": Seam(uses="signature"),
    "firedrake.assemble:_make_global_kernel": "args kwargs",
    "firedrake.assemble:_GlobalKernelBuilder": Seam(
        "form local_knl subdomain_id all_integer_subdomain_ids diagonal unroll", uses="build"
    ),
    "firedrake.assemble:AbstractFormAssembler.__init__": Seam(
        uses="_form _bcs _form_compiler_params"
    ),
    "firedrake.assemble:BaseFormAssembler": None,
    "firedrake.assemble:ParloopBuilder": (
        "form bcs local_knl subdomain_id all_integer_subdomain_ids diagonal"
    ),
    "firedrake.assemble:ParloopBuilder.needs_unrolling": "self",
    "firedrake.assemble:ParloopFormAssembler": Seam(uses="compile_form compile_expression"),
    "firedrake.constant:Constant.__init__": Seam(uses="Counted"),
    "firedrake.dmhooks:coarsen": "dm comm",
    "firedrake.function:make_c_evaluate": "function c_name ldargs tolerance",
    "firedrake.functionspacedata:get_shared_data": "mesh ufl_element boundary_set",
    "firedrake.functionspaceimpl:RestrictedFunctionSpace.set_shared_data": Seam(
        "self", uses="comm allreduce"
    ),
    "firedrake.interpolation:compile_expression": Seam(
        "comm args kwargs", uses="compile_expression_dual_evaluation"
    ),
    "firedrake.matrix_free.operators:ImplicitMatrixContext": Seam(uses="_assemble_action on_diag"),
    "firedrake.matrix_free.operators:ImplicitMatrixContext.createSubMatrix": (
        "self mat row_is col_is target"
    ),
    "firedrake.mg.embedded:Op": None,
    "firedrake.mg.kernels:inject_kernel": "Vf Vc",
    "firedrake.mg.kernels:restrict_kernel": Seam("Vf Vc", uses="transfer_kernels"),
    "firedrake.pointquery_utils:src_locate_cell": "mesh tolerance",
    "firedrake.preconditioners.fdm:cache_generate_code": "kernel comm",
    "firedrake.projection:BasicProjector.assembler": None,
    "firedrake.projection:BasicProjector.rhs": None,
    "firedrake.slate.slac.compiler:BLASLAPACK_INCLUDE": None,
    "firedrake.slate.slac.compiler:BLASLAPACK_LIB": None,
    "firedrake.slate.slac.compiler:compile_expression": "slate_expr compiler_parameters=None",
    "firedrake.slate.slate:TensorBase": Seam(fault=_unknown_slate_node),
    "firedrake.solving_utils:_SNESContext.__init__": Seam(uses="_assemble_residual matfree"),
    "firedrake.solving_utils:_SNESContext._jac": None,
    "firedrake.solving_utils:_SNESContext.set_function": "self snes",
    "firedrake.supermeshing:assemble_mixed_mass_matrix": "V_A V_B",
    "firedrake.tsfc_interface:KernelInfo": Seam(fault=_is_a_named_tuple),
    "firedrake.tsfc_interface:SplitKernel": Seam("indices kinfo", fault=_is_a_named_tuple),
    "firedrake.tsfc_interface:TSFCKernel": Seam(uses="tsfc_compile_form"),
    "firedrake.tsfc_interface:_make_dont_split_numbers": "dont_split form",
    "firedrake.tsfc_interface:compile_form": (
        "form name parameters=None split=True dont_split=() diagonal=False"
    ),
    "firedrake.tsfc_interface:gather_integer_subdomain_ids": "knls",
    "firedrake.tsfc_interface:tsfc_compile_form": (
        "form prefix parameters dont_split_numbers diagonal"
    ),
    "firedrake.utils:_new_uid": Seam("comm", uses="FIREDRAKE_UID"),
    "firedrake.variational_solver:NonlinearVariationalSolver": Seam(uses="_ctx snes"),
    "islpy._monkeypatch:_number_to_expr_like": "template num",
    "loopy.codegen.control:dataclass": None,
    "petsctools:get_petscvariables": "",
    "pyop2.compilation:Compiler": Seam(uses="cc cxx ld cflags cxxflags ldflags"),
    "pyop2.compilation:Compiler.__init__": (
        "self extra_compiler_flags extra_linker_flags version debug"
    ),
    "pyop2.compilation:_compiler": None,
    "pyop2.compilation:add_profiling_events": "dll events",
    "pyop2.compilation:expandWl": "ldflags",
    "pyop2.compilation:load": Seam(
        "code extension cppargs ldargs comm", uses="_compiler sniff_compiler CDLL"
    ),
    "pyop2.compilation:sniff_compiler": Seam("exe comm", uses="partial"),
    "pyop2.global_kernel:GlobalKernel": Seam(
        uses="cache_key builder argtypes _cppargs _ldargs compile_global_kernel"
    ),
    "pyop2.global_kernel:_generate_code_from_global_kernel": "kernel comm",
    "pyop2.global_kernel:compile_global_kernel": Seam(
        "kernel comm", uses="_generate_code_from_global_kernel load _cppargs _ldargs argtypes"
    ),
    "pyop2.local_kernel:LocalKernel.__init__": (
        "self code name accesses cpp flop_count headers include_dirs ldargs opts "
        "requires_zeroed_output_arguments user_code events"
    ),
    "pyop2.local_kernel:LocalKernel._immutable_cache_key.func": "self",
    "pyop2.local_kernel:LocalKernel.cache_key": Seam(uses="_immutable_cache_key"),
    "pyop2.local_kernel:LoopyLocalKernel._loopy_arguments": None,
    "pyop2.parloop:Parloop.__call__": "self",
    "pyop2.parloop:generate_single_cell_wrapper": (
        "iterset args forward_args kernel_name wrapper_name"
    ),
    "ufl.corealg.multifunction:MultiFunction.__init__": Seam(
        "self", uses="_handlers_cache _handlers _is_cutoff_type _memoized_handler_cache"
    ),
}
