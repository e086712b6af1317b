import gc
import weakref

import basix
import basix.ufl
import numpy as np
import pytest
import ufl
from support.ufl_forms import HISTORIES, Shift, basix_mesh, basix_space, history, random_expression
from ufl import dx

from spmdcache import UnkeyableError, fingerprint


class Problem:
    def __init__(self):
        self.mesh, self.other = basix_mesh(), basix_mesh()
        self.V = basix_space(self.mesh)
        self.v = ufl.TestFunction(self.V)
        self.f, self.g = ufl.Coefficient(self.V), ufl.Coefficient(self.V)
        self.a, self.b = ufl.Constant(self.mesh), ufl.Constant(self.mesh)
        self.p, self.q = ufl.Constant(self.mesh, (2,)), ufl.Constant(self.mesh, (2,))
        self.w = ufl.Coefficient(basix_space(self.mesh, shape=(2,)))
        self.A = ufl.Coefficient(basix_space(self.mesh, shape=(2, 2)))
        self.x, self.y = ufl.SpatialCoordinate(self.mesh), ufl.SpatialCoordinate(self.other)
        self.i, self.j = ufl.indices(2)
        self.s, self.t = ufl.variable(self.f), ufl.variable(self.f)


def build(source, made=0):
    with history(made):
        return eval(source, vars(ufl) | vars(Problem()) | {"np": np, "Shift": Shift})


# All different from each other.
OBJECTS = [
    "a*b*f*v*dx",
    "a*a*f*v*dx",
    "f*g.dx(0)*dx",
    "g*f.dx(0)*dx",
    "f*g.dx(1)*dx",
    "(a - b)*v*dx",
    "(b - a)*v*dx",
    "a/b*v*dx",
    "((a + b) + f)*v*dx",
    "(a + (b + f))*v*dx",
    "inner(p, q)*v*dx",
    "inner(q, p)*v*dx",
    "x[0]*y[0]*v*dx(mesh)",
    "x[0]*y[1]*v*dx(mesh)",
    "x[1]*y[0]*v*dx(mesh)",
    "conditional(gt(f, 0), 0*w[i], w[i])*w[i]*dx",
    "A[i, j]*A[i, j]*dx",
    "A[i, j]*A[j, i]*dx",
    "A[i, i]*A[j, j]*dx",
    "as_tensor(A[i, j]*f, (i, j))",
    "as_tensor(A[i, j]*f, (j, i))",
    "A[i, j]",
    "A[j, i]",
    "diff(s*s*t, s)*dx",
    "diff(s*s*t, t)*dx",
    "derivative(f*f*g*dx, f)",
    "derivative(f*f*g*dx, g)",
    "0.1*v*dx",
    "np.nextafter(0.1, 1)*v*dx",
    "v*dx",
    "v*ds",
    "v('+')*dS",
    "v('-')*dS",
    "v*dx(1)",
    "v*dx(2)",
    "v*dx((1, 2))",
    "v*dx(12)",
    "Form([Integral(v, 'cell', mesh, '1', {}, None)])",
    "v*dx(degree=2)",
    "v*dx(degree=3)",
    "v*dx(metadata={'quadrature_weights': np.ones(2000)})",
    "v*dx(metadata={'quadrature_weights': np.ones(2000) + 1e-15*(np.arange(2000) == 1000)})",
    "TrialFunction(V)*dx",
    "f*dx(mesh)",
    "f*dx(other)",
    "interpolate(a*b*f, V)",
    "interpolate(a*b*v, Cofunction(V.dual()))",
    "interpolate(a*b*f, V)*v*dx",
    "ExternalOperator(a*b, function_space=V)*v*dx",
    "ExternalOperator(a*b, function_space=V, derivatives=(1,))*v*dx",
    "Cofunction(V.dual()) + a*b*v*dx",
    "Action(Matrix(V, V), f)",
    "Adjoint(Matrix(V, V))",
    "ZeroBaseForm((v,))",
    "a*b*TrialFunction(V)*v*dx == f*v*dx",
    "Shift(f, 1)",
    "Shift(f, 2)",
    "Shift(f, g)",
    "Shift(g, f)",
    "classes.FixedIndex(0)",
    "classes.FixedIndex(1)",
    "H1",
    "L2",
    "sobolevspace.DirectionalSobolevSpace((0, 1))",
    "sobolevspace.DirectionalSobolevSpace((1, 0))",
    "mesh",
    "V",
    "V.dual()",
    "MixedFunctionSpace(V, V)",
    "V.ufl_element()",
    "mesh.ufl_cell()",
    "dx",
    "dx(mesh)",
    "dx(1) + ds",
    "(f*g*dx, f)",
    "(f*g*dx, g)",
    "(f*g*dx, Coefficient(V))",
    "(f*dx, f*ds)",
    "(f*dx, g*ds)",
    "(g*dx, f*ds)",
    "(f, g, f)",
    "(f, g, g)",
    "(f*g*dx, {f}, {g})",
    "(f*g*dx, {g}, {f})",
    "(f*g*dx, {(f, 1), (g, 2)})",
    "(f*g*dx, {(f, 2), (g, 1)})",
]
if hasattr(ufl.Measure, "intersect_measures"):  # not in UFL 2025.2
    OBJECTS += [
        "f*Measure('dx', mesh, intersect_measures=[Measure('dx', other)])",
        "f*Measure('dx', mesh, intersect_measures=[Measure('ds', other)])",
    ]


@pytest.mark.parametrize("source", OBJECTS)
def test_a_key_ignores_what_the_process_made_before(source):
    assert len({fingerprint(build(source, made)) for made in HISTORIES}) == 1


def test_objects_that_need_different_kernels_or_arguments_have_different_keys():
    sources = {}
    for source in OBJECTS:
        assert sources.setdefault(fingerprint(build(source)), source) == source


@pytest.mark.parametrize("source", ["a*b*f*v*dx", "x[0]*y[0]*v*dx(mesh)"])
def test_the_histories_are_ones_that_change_ufls_own_signature(source):
    assert build(source, 0).signature() != build(source, 9).signature()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("w[i]*w[i]*dx", "w[j]*w[j]*dx"),
        ("w[i]*w[i]*f*(p[i]*q[i])", "w[i]*w[i]*f*(p[j]*q[j])"),
        ("as_tensor(w[i]*w[j] + A[i, j], (i, j))", "as_tensor(w[i]*w[j] + A[j, i], (j, i))"),
        ("f*v*dx", "g*v*dx"),
        ("v*dx(np.int32(1))", "v*dx(1)"),
        ("v*dx(1, subdomain_data=[0])", "v*dx(1)"),
        ("v*dx(metadata={'a': 1, 'b': 2})", "v*dx(metadata={'b': 2, 'a': 1})"),
    ],
)
def test_what_cannot_change_the_kernel_keeps_the_key(one, other):
    assert fingerprint(build(one)) == fingerprint(build(other))


@pytest.mark.parametrize("seed", range(40))
def test_a_random_expression_has_one_key_in_every_history(seed):
    assert len({fingerprint(random_expression(seed, made)[0]) for made in HISTORIES}) == 1


def test_keys_are_equal_under_other_hash_seeds(launch):
    job = launch("""
        import ufl
        from spmdcache import fingerprint
        from support.jobs import report
        from support.ufl_forms import random_expression
        objects = {n: value for n, value in vars(ufl).items() if n in ufl.__all__}
        objects |= {"fixed": ufl.classes.FixedIndex(0)}
        objects |= {str(seed): random_expression(seed, 0)[0] for seed in range(5)}
        report({name: fingerprint(value) for name, value in objects.items()})
    """)
    first, second = job.reports
    assert first == second
    assert (first["H2"], first["4"]) == (
        fingerprint(ufl.H2),
        fingerprint(random_expression(4, 9)[0]),
    )


def test_an_expression_that_contains_itself_gets_a_clear_error():
    expression = abs(Problem().f)
    expression.ufl_operands = (expression,)
    with pytest.raises(UnkeyableError, match="Abs in it contains itself"):
        fingerprint(expression)


def custom_element(point, space=basix.SobolevSpace.L2):
    nothing = [np.zeros((0, 2))] * 3, [np.zeros((0, 1, 0, 1))] * 3
    x = [nothing[0], nothing[0], [np.array([point])]]
    M = [nothing[1], nothing[1], [np.ones((1, 1, 1, 1))]]
    return basix.ufl.custom_element(
        basix.CellType.triangle, [], np.eye(1), x, M, 0, basix.MapType.identity, space, False, 0, 0
    )


def quadrature_element(weight, shape=()):
    points, weights = np.array([[0.25, 0.25]]), np.array([weight])
    return basix.ufl.quadrature_element("triangle", shape, points=points, weights=weights)


def elements():
    close = 0.5 + 1e-13
    element = basix.ufl.element
    return [
        element("P", "triangle", 3),
        element("P", "triangle", 3, lagrange_variant=basix.LagrangeVariant.equispaced),
        element("P", "triangle", 3, discontinuous=True),
        element("P", "triangle", 3, dtype=np.float32),
        element("P", "triangle", 3, shape=(2, 2)),
        element("P", "triangle", 3, shape=(2, 2), symmetry=True),
        element("P", "triangle", 3).basix_element,
        basix.ufl.mixed_element([element("P", "triangle", 1), element("RT", "triangle", 1)]),
        basix.ufl.mixed_element([element("RT", "triangle", 1), element("P", "triangle", 1)]),
        custom_element([0.25, 0.5]),
        custom_element([0.25, close]),
        custom_element([0.25, 0.5], basix.SobolevSpace.H1),
        *(quadrature_element(weight, shape) for weight in (0.5, close) for shape in ((), (2,))),
    ]


def test_elements_go_by_content_where_their_repr_rounds():
    keys = [fingerprint(element) for element in elements()]
    assert len(set(keys)) == len(keys)
    with np.printoptions(precision=2):
        assert [fingerprint(element) for element in elements()] == keys


@pytest.mark.parametrize("value", [2, np.ones(3)])
def test_metadata_changed_after_the_form_was_keyed_changes_the_key(value):
    metadata = {"rule": value}
    form = Problem().v * dx(metadata=metadata)
    before = fingerprint(form)
    metadata["rule"] += 1
    assert fingerprint(form) != before
    metadata["rule"] = np.zeros(3)
    assert fingerprint(form) == fingerprint(Problem().v * dx(metadata={"rule": np.zeros(3)}))


@pytest.mark.parametrize(
    "measure", ["dx", "ds", "dx(1)", "dx(degree=2)", "dx(other)", "dx(mesh) + ds(mesh)"]
)
def test_forms_that_share_a_cache_and_an_integrand_keep_their_own_keys(measure):
    one, other, apart = build(f"(f*dx, f*({measure}), f*({measure}))")
    other._cache = one._cache  # as Firedrake's assemble does
    fingerprint(one)
    assert fingerprint(other) == fingerprint(apart)


def test_a_keyed_expression_is_freed_and_its_address_brings_no_stale_key():
    f = Problem().f
    assert len({fingerprint(f + n) for n in range(1, 200)}) == 199
    watch = weakref.ref(f)
    fingerprint(f)
    del f
    gc.collect()
    assert watch() is None


def test_a_program_that_only_takes_fingerprints_gets_the_same_keys(launch):
    script = "import spmdcache, ufl; print(spmdcache.fingerprint(ufl.triangle))"
    assert launch(script, ranks=1).stdout.strip() == fingerprint(ufl.triangle)
