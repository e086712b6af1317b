"""Keys of loopy, pymbolic and isl objects, in pairs: this keeps the key, that changes it."""

import gc
import pickle
import sys

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic
import pymbolic.primitives as p
import pytest
from support.loopy_running import bits, c_source, kernel

from spmdcache import UnkeyableError, fingerprint

FIRST, SECOND, LAST = "<> t = a[i, j] * 2", "<> u = sin(c[i])", "x[i, j] = t - u"


def base(*lines, **options):
    return kernel(list(lines or (FIRST, SECOND, LAST)), "i j", **options)


def generator_of(text):
    def generate(info):
        yield "20", text

    return generate


def with_table(values):
    table = lp.TemporaryVariable(
        "w", initializer=np.array(values), read_only=True, shape=lp.auto,
        address_space=lp.AddressSpace.PRIVATE,
    )  # fmt: skip
    return base(data=[table])


class Target(lp.CTarget):
    def __init__(self, width):
        super().__init__()
        self.width = width


def test_everything_a_generator_could_see_changes_the_key():
    unit = base()
    variants = [
        unit,
        unit["demo"],
        base(FIRST.replace("t", "s"), SECOND, "x[i, j] = s - u"),
        base(FIRST.replace("2", "2.0"), SECOND, LAST),
        base(FIRST + " {id=mine}", SECOND, LAST),
        base(FIRST + " {tags=mine}", SECOND, LAST),
        base(FIRST + " {priority=1}", SECOND, LAST),
        base(FIRST + " {if=i > 0}", SECOND, LAST),
        base(FIRST, SECOND, "x[i, j] = u - t"),
        base("f(k) := k", FIRST, SECOND, LAST),
        base(seq_dependencies=True),
        base(name="other"),
        base(assumptions=isl.BasicSet("[n] -> {: n > 0}")),
        base(domains=["{[i]: 0 <= i < 3}", "{[j]: 0 <= j < 4}"]),
        base(domains=["{[i, j]: 0 <= i, j < 4}"]),
        base(target=lp.CTarget(fortran_abi=True)),
        base(target=lp.CWithGNULibcTarget()),
        base(target=Target(4)),
        base(target=Target(8)),
        base(index_dtype=np.int64),
        base(preambles=[("10", "#define A 1")]),
        base(preambles=[("10", "#define A 2")]),
        base(preamble_generators=[generator_of("#define A 1")]),
        base(preamble_generators=[generator_of("#define A 2")]),
        with_table([1.0, 2.0]),
        with_table([1.0, np.nextafter(2.0, 3)]),
        lp.rename_iname(unit, "j", "k"),
        lp.tag_inames(unit, "j:unr"),
        lp.tag_inames(unit, "i:unr"),
        lp.prioritize_loops(unit, "i,j"),
        lp.prioritize_loops(unit, "j,i"),
        lp.add_dtypes(unit, {"t": np.float32}),
        lp.set_options(unit, annotate_inames=True),
        lp.set_temporary_address_space(unit, "t", "local"),
        lp.register_callable(unit, "f", lp.ScalarCallable("f")),
        lp.register_callable(unit, "f", lp.ScalarCallable("f", name_in_target="g")),
        unit.with_kernel(unit["demo"].copy(args=unit["demo"].args[::-1])),
        unit.with_entrypoints(frozenset()),
    ]
    keys = [fingerprint(variant) for variant in variants]
    assert [n for n, key in enumerate(keys) if keys.count(key) > 1] == []


def test_the_order_of_instructions_and_their_automatic_ids_are_left_out():
    orders = [(FIRST, SECOND, LAST), (SECOND, FIRST, LAST), (LAST, SECOND, FIRST)]
    assert len({fingerprint(base(*lines)) for lines in orders}) == 1


def test_stores_to_different_cells_may_come_in_any_order():
    lines = ["x[0, i] = c[i]", "x[1, i] = d[i]", "y[0] = 1", "y[1] = 2"]
    assert fingerprint(kernel(lines)) == fingerprint(kernel(lines[::-1]))


def test_equal_instructions_are_told_apart_by_their_dependencies():
    add, double = "y[0] = y[0] + 1", "y[0] = y[0] * 2"
    orders = [[add, double, add], [add, add, double], [double, add, add]]
    assert len({fingerprint(kernel(lines, seq_dependencies=True)) for lines in orders}) == 3


def test_an_order_that_decides_the_result_is_in_the_key():
    lines = ["y[0] = c[0] {nosync=*}", "y[0] = d[0] {nosync=*}"]
    first, second = kernel(lines), kernel(lines[::-1])
    assert bits(first) != bits(second)
    assert fingerprint(first) != fingerprint(second)


def test_the_order_of_calls_that_may_have_effects_is_in_the_key():
    lines = ["y[0] = draw(1)", "x[0, 0] = draw(2)"]
    assert fingerprint(kernel(lines)) != fingerprint(kernel(lines[::-1]))


def test_such_a_call_is_independent_of_what_only_shares_its_inputs():
    lines = ["y[i] = draw(c[i], n)", "x[0, i] = c[i] * n"]
    assert fingerprint(kernel(lines)) == fingerprint(kernel(lines[::-1]))


def test_the_order_of_domains_parameters_and_constraints_is_left_out():
    def build(domains, assumptions):
        sizes = [lp.ValueArg("m", np.int32)]
        return kernel("x[i, j] = 1", domains=domains, assumptions=assumptions, data=sizes)

    first = ["[n, m] -> {[i]: 0 <= i < n and i < m}", "{[j]: 0 <= j < 4}"]
    second = ["{[j]: j <= 3 and j >= 0}", "[m, n] -> {[i]: i < m and i < n and 0 <= i}"]
    assert fingerprint(build(first, isl.BasicSet("[n, m] -> {: n < 5 and m < 4}"))) == fingerprint(
        build(second, isl.BasicSet("[m, n] -> {: m < 4 and n < 5}"))
    )


@pytest.mark.parametrize("target", [lp.CTarget, lp.ExecutableCTarget, lp.OpenCLTarget])
def test_use_and_pickling_keep_the_key(target):
    used = base(target=target())
    c_source(used)  # fills loopy's memos
    keys = {fingerprint(unit) for unit in (used, pickle.loads(pickle.dumps(used)))}
    assert keys == {fingerprint(base(target=target()))}


def test_an_invalid_kernel_has_a_key():
    unit = kernel(["y[0] = 1 {id=one, dep=two}", "y[1] = 2 {id=two, dep=one}"])
    assert fingerprint(unit) == fingerprint(pickle.loads(pickle.dumps(unit)))


def test_a_reused_address_never_gives_an_old_key():
    keys = set()
    for number in range(200):
        keys.add(fingerprint(p.Sum((p.Variable("a"), number))))
        gc.collect(0)
    assert len(keys) == 200


def test_expressions_go_by_structure_and_by_the_types_of_constants():
    a = p.Variable("a")
    numbers = [1, 1.0, True, np.float32(1), np.float64(1), np.int8(1), 0.0, -0.0, "1"]
    expressions = [p.Sum((a, number)) for number in numbers] + [p.Sum((1, a)), p.Product((a, 1))]
    assert len(set(map(fingerprint, expressions))) == len(expressions)
    assert fingerprint(pymbolic.parse("a + 1")) == fingerprint(expressions[0])


def test_an_expression_with_shared_parts_costs_its_nodes_not_its_paths():
    def doubled(name):
        expr = p.Variable(name)
        for _ in range(80):
            expr = p.Sum((expr, expr))
        return fingerprint(expr)

    assert doubled("a") == doubled("a") != doubled("b")


def test_too_deep_an_expression_gets_a_clear_error():
    expr = p.Variable("a")
    for _ in range(sys.getrecursionlimit()):
        expr = p.Power(expr, 2)
    with pytest.raises(UnkeyableError, match="recursion limit"):
        fingerprint(expr)


@pytest.mark.parametrize(
    ("cls", "text", "same", "other"),
    [
        (isl.Set, "[n, m] -> {[i]: i < n or i > m}", "[m, n] -> {[i]: i > m or i < n}",
         "[n, m] -> {[i]: i < m or i > n}"),
        (isl.BasicSet, "{[i, j]: 0 <= i < j}", "{[i, j]: j > i and i >= 0}",
         "{[j, i]: 0 <= i < j}"),
        (isl.PwAff, "[n, m] -> {[(n - m)]}", "[m, n] -> {[(n - m)]}", "[m, n] -> {[(m - n)]}"),
        (isl.UnionMap, "{A[i] -> B[i]; C[] -> D[]}", "{C[] -> D[]; A[i] -> B[i]}",
         "{A[i] -> B[i]}"),
        (isl.Id, "a", "a", "b"),
    ],
)  # fmt: skip
def test_isl_objects_go_by_content(cls, text, same, other):
    assert fingerprint(cls(text)) == fingerprint(cls(same)) != fingerprint(cls(other))


def test_an_isl_context_has_a_key_so_that_a_generator_may_capture_it():
    assert fingerprint(isl.DEFAULT_CONTEXT) == fingerprint(isl.Context())
