from concurrent.futures import ThreadPoolExecutor

import ffcx.compiler
import ffcx.options
import numpy as np
import pytest
import ufl
from support.ufl_forms import HISTORIES, Shift, basix_mesh, basix_space, history, random_expression
from ufl import dx
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import extract_constants
from ufl.corealg.traversal import unique_pre_traversal

from spmdcache import canonicalize, fingerprint
from spmdcache.canonical.ufl import canonical_form, steady_order


def value(expression):
    """At one point, with data given to coefficients and constants by their position."""
    numbers = np.random.default_rng(0)
    terminals = [*extract_coefficients(expression), *extract_constants(expression)]
    data = {terminal: numbers.random(terminal.ufl_shape).tolist() for terminal in terminals}
    return expression((0.3, 0.4), data)


@pytest.mark.parametrize("seed", range(40))
def test_every_history_gives_one_expression_with_the_same_key_and_value(seed):
    expressions = [random_expression(seed, made, depth=2)[0] for made in HISTORIES]
    results = [canonical_form(expression) for expression in expressions]
    assert len({repr(result) for result in results}) == 1
    assert repr(canonical_form(results[0])) == repr(results[0])
    assert fingerprint(results[0]) == fingerprint(expressions[0])
    assert value(results[2]) == pytest.approx(value(expressions[2]), rel=1e-12)


def test_random_expressions_with_one_key_have_one_value():
    values = {}
    for seed in range(300):
        expression, _ = random_expression(seed, 0, depth=1, meshes=1)
        first = values.setdefault(fingerprint(expression), value(expression))
        assert value(expression) == pytest.approx(first, rel=1e-12)
    assert 50 < len(values) < 250


@pytest.mark.parametrize("seed", range(6))
def test_every_history_gives_one_kernel_from_ffcx(seed):
    kernels = set()
    for made in (0, 9, 98):
        expression, mesh = random_expression(seed, made, depth=2, meshes=1, zeros=False)
        form = canonical_form(expression * ufl.TestFunction(basix_space(mesh)) * dx(degree=2))
        with history(made), steady_order():
            code, _ = ffcx.compiler.compile_ufl_objects([form], ffcx.options.get_options())
        kernels.add(canonicalize(code[1]))
    assert len(kernels) == 1


def test_a_condition_keeps_its_coefficient_between_branches_that_are_alike():
    mesh = basix_mesh()
    f, w = ufl.Coefficient(basix_space(mesh)), ufl.Coefficient(basix_space(mesh, shape=(2,)))
    i, j = ufl.indices(2)
    form = canonical_form(ufl.conditional(ufl.gt(f, 0), w[i] * w[i], w[j] * w[j]) * dx)
    assert [each.ufl_shape for each in form.coefficients()] == [(), (2,)]


def test_transposed_slices_of_tensors_that_are_alike_stay_transposed():
    mesh = basix_mesh()
    w, A = ufl.Constant(mesh, (2,)), ufl.Constant(mesh, (2, 2))
    i, j, k = ufl.indices(3)
    slices = ufl.as_tensor([ufl.as_tensor(ufl.outer(w, A)[n, i, j], (j, i)) for n in (0, 1)])
    expression = slices[i, j, k] * w[i] * A[j, k]
    assert fingerprint(canonical_form(expression)) == fingerprint(expression)


def test_operators_of_a_users_keep_their_parameters():
    c = ufl.Constant(basix_mesh())
    quotient = canonical_form(Shift(c, 1) / Shift(c, 2))
    assert [operand.offset for operand in quotient.ufl_operands] == [1, 2]


def base_forms(made):
    with history(made):
        mesh = basix_mesh()
        V = basix_space(mesh)
        f, v, c = ufl.Coefficient(V), ufl.TestFunction(V), ufl.Constant(mesh) * ufl.Constant(mesh)
        return (
            ufl.interpolate(c * f, V),
            ufl.interpolate(c * v, ufl.Cofunction(V.dual())),
            ufl.ExternalOperator(c, f, function_space=V) * v * dx,
            ufl.derivative(c * f * f * dx(3, degree=2), f),
            2 * ufl.Cofunction(V.dual()) + c * v * dx,
            ufl.Action(ufl.Adjoint(ufl.Matrix(V, V)), f),
            ufl.ZeroBaseForm((v,)),
        )


def test_base_forms_are_rebuilt_in_one_joint_numbering():
    results = canonical_form(base_forms(9))
    assert repr(results) == repr(canonical_form(base_forms(0)))
    assert fingerprint(results) == fingerprint(base_forms(9))


def test_the_callers_form_and_the_count_of_meshes_stay_as_they_were():
    expression, mesh = random_expression(1, 9)
    form = expression * dx(mesh)
    before = repr(form), ufl.Mesh._ufl_global_id
    canonical_form(form)
    assert (repr(form), ufl.Mesh._ufl_global_id) == before


def test_a_deep_expression_needs_no_recursion():
    def nested(made):
        with history(made):
            mesh = basix_mesh()
            expression = ufl.Constant(mesh) * ufl.Constant(mesh)
            for n in range(1500):
                expression = ufl.sin(expression) * (n + 2)
            return expression * dx

    assert fingerprint(canonical_form(nested(9))) == fingerprint(nested(0))


def test_what_was_shared_stays_shared():
    mesh = basix_mesh()
    A, B = ufl.Constant(mesh, (2, 2)), ufl.Constant(mesh, (2, 2))
    i, j = ufl.indices(2)
    expression = ufl.Constant(mesh, (2,))[j]
    for _ in range(40):  # 2**40 paths
        expression = A[i, j] * expression + ufl.as_ufl(2) * (B[i, j] * expression)
        i, j = j, i
    assert len(list(unique_pre_traversal(canonical_form(expression)))) < 2000


def test_meshes_compare_as_numbers_only_inside_steady_order():
    with history(9):
        x, y = ufl.CellVolume(basix_mesh()), ufl.CellVolume(basix_mesh())
    with steady_order():
        assert (x * y).ufl_operands == (x, y)
    assert (x * y).ufl_operands == (y, x)


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match=r"takes UFL forms and expressions, not builtins\.float"):
        canonical_form(2.0)


def test_steady_order_holds_for_exactly_the_threads_that_are_inside_it():
    with history(9):
        x, y = ufl.CellVolume(basix_mesh()), ufl.CellVolume(basix_mesh())
    block = steady_order()
    with ThreadPoolExecutor(1) as other:
        with steady_order():
            outside = other.submit(lambda: (x * y).ufl_operands).result()
            other.submit(block.__enter__).result()
        inside = other.submit(lambda: (x * y).ufl_operands).result()
        other.submit(block.__exit__, None, None, None).result()
    assert (inside, outside) == ((x, y), (y, x))
    assert ufl.sorting._cmp_terminal_by_repr.__module__ == "ufl.sorting"
