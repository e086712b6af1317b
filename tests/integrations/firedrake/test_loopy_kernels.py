"""Keys, canonical forms and comparison on the kernels of TSFC, Slate and PyOP2."""

import pickle
import re
from random import Random

import firedrake as fd
import loopy as lp
import pymbolic.primitives as p
import pytest
import tsfc
from firedrake.slate.slac.compiler import compile_expression
from loopy.symbolic import SubstitutionMapper
from support.loopy_running import bits, c_source

from spmdcache import canonicalize, compare, fingerprint

FORMS = {
    "stiffness": lambda u, v, f: f * fd.inner(fd.grad(u), fd.grad(v)) * fd.dx,
    "nonlinear": lambda u, v, f: fd.conditional(f > 0, fd.sin(f), f**2) * v * fd.dx(degree=4),
    "functional": lambda u, v, f: fd.exp(f) * f.dx(0) * fd.dx(degree=3),
}


@pytest.fixture(scope="module", params=[False, True], ids=["triangles", "quadrilaterals"])
def space(request):
    mesh = fd.UnitSquareMesh(1, 1, quadrilateral=request.param, comm=fd.COMM_SELF)
    return fd.FunctionSpace(mesh, "CG", 2)


def tsfc_unit(space, name, scale=1):
    form = FORMS[name](fd.TrialFunction(space), fd.TestFunction(space), fd.Function(space))
    (kernel,) = tsfc.compile_form(scale * form)
    return kernel.ast


def with_temporaries_permuted(unit):
    kernel = unit.default_entrypoint
    old = sorted(kernel.temporary_variables)
    new = dict(zip(old, Random(0).sample(old, len(old)), strict=True))
    rename = SubstitutionMapper(lambda v: p.Variable(new[v.name]) if str(v) in new else None)
    return unit.with_kernel(
        kernel.copy(
            instructions=[i.with_transformed_expressions(rename) for i in kernel.instructions],
            temporary_variables={
                new[name]: t.copy(name=new[name]) for name, t in kernel.temporary_variables.items()
            },
        )
    )


@pytest.mark.parametrize("name", FORMS)
def test_a_tsfc_kernel_keeps_its_bits_and_loses_its_names(space, name):
    unit = tsfc_unit(space, name)
    canonical, permuted = canonicalize(unit), with_temporaries_permuted(unit)
    assert bits(canonical) == bits(unit)
    assert (
        fingerprint(permuted) != fingerprint(unit) == fingerprint(pickle.loads(pickle.dumps(unit)))
    )
    assert canonicalize(permuted) == canonical == canonicalize(canonical)
    assert compare(unit, permuted).kind == "rename"


def test_another_constant_is_another_kernel(space):
    first, second = (tsfc_unit(space, "functional", scale) for scale in (2, 3))
    assert fingerprint(canonicalize(first)) != fingerprint(canonicalize(second))
    assert compare(first, second).kind == "different"


def test_slate_kernels_with_their_callees_and_lapack_calls(space):
    def build(factor):
        V = fd.FunctionSpace(space.mesh(), "DG", 1)
        u, v = fd.TrialFunction(V), fd.TestFunction(V)
        expression = fd.Tensor(u * v * fd.dx).inv * fd.Tensor(factor * v * fd.dx)
        return compile_expression(expression)[0].kinfo.kernel.code

    unit = build(2)
    canonical = canonicalize(unit)
    assert (
        fingerprint(build(3)) != fingerprint(unit) == fingerprint(pickle.loads(pickle.dumps(unit)))
    )
    assert canonical.callables_table.keys() == unit.callables_table.keys()
    for function in canonical.callables_table.values():
        if isinstance(function, lp.CallableKernel):
            assert all(re.fullmatch(r"s\d+", name) for name in function.subkernel.id_to_insn)
    assert "inverse(&(t0[0])" in c_source(canonical)


def test_pyop2_wrappers_get_one_form_under_every_hash_seed(launch):
    script = """
    import loopy as lp, numpy as np, spmdcache
    from mpi4py import MPI
    from pyop2 import op2
    from pyop2.codegen.rep2loopy import generate
    from pyop2.parloop import LegacyParloop
    from support.jobs import report
    from support.loopy_running import c_source

    local = lp.make_function(
        "{[k]: 0 <= k < 4}", "w[k] = w[k] + 2 * v[k]", [lp.GlobalArg("w, v", np.float64, (4,))],
        name="twice", target=lp.CWithGNULibcTarget(), lang_version=(2018, 2))
    cells = op2.ExtrudedSet(op2.Set(1, comm=MPI.COMM_SELF), layers=3)
    nodes = op2.Set(6, comm=MPI.COMM_SELF)
    corners = op2.Map(cells, nodes, 4, [0, 1, 3, 4], offset=[1] * 4)
    w, v = (op2.Dat(nodes, dtype=np.float64) for _ in "wv")
    arguments = w(op2.INC, corners), v(op2.READ, corners)
    loop = LegacyParloop(op2.Kernel(local, "twice"), cells, *arguments)
    canonical = spmdcache.canonicalize(generate(loop.global_kernel.builder))
    assert "layer" not in canonical["wrap_twice"].all_inames()
    report([spmdcache.fingerprint(canonical), c_source(canonical)])
    """
    first, second = launch(script, ranks=2).reports
    assert first == second
