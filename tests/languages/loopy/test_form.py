"""What the canonical form merges, and what it keeps."""

import pickle

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from support.loopy_running import bits, c_source, kernel

from spmdcache import canonicalize, fingerprint


def form(unit, **options):
    canonical = canonicalize(unit, **options)
    assert fingerprint(canonicalize(canonical, **options)) == fingerprint(canonical)
    return fingerprint(canonical)


def chain(text, inames="i", **options):
    return kernel(text.replace(";", "\n"), inames, seq_dependencies=True, **options)


SAME = {
    "names": (
        ("<> t9 = c[i]; <> t10 = d[i]; y[i] = t9 - t10", "i"),
        ("<> t10 = c[k]; <> t9 = d[k]; y[k] = t10 - t9", "k"),
    ),
    "equal right-hand sides": (
        ("<> s = c[i]; <> t = c[i]; y[i] = s / t", "i"),
        ("<> s = c[i]; <> t = c[i]; y[i] = t / s", "i"),
    ),
    "pairs of equal temporaries": (
        ("<> s = c[i]; <> t = c[i]; <> u = c[i]; <> v = c[i]; y[i] = s * t + u * v", "i"),
        ("<> s = c[i]; <> t = c[i]; <> u = c[i]; <> v = c[i]; y[i] = v * s + t * u", "i"),
    ),
    "ids": (("y[i] = 1 {id=one}", "i"), ("y[i] = 1 {id=two}", "i")),
    "independent statements in a chain": (
        ("x[0, i] = c[i]; x[1, i] = d[i]; y[i] = x[0, i]", "i"),
        ("x[1, i] = d[i]; x[0, i] = c[i]; y[i] = x[0, i]", "i"),
    ),
    "operands": (
        ("y[i] = c[i] * d[i] + 2 - a[i, 0] * b[i, 0]", "i"),
        ("y[i] = 2 + d[i] * c[i] - b[i, 0] * a[i, 0]", "i"),
    ),
    "the first two of three factors": (
        ("y[i] = c[i] * d[i] * 3", "i"),
        ("y[i] = d[i] * c[i] * 3", "i"),
    ),
    "a sign": (("y[i] = c[i] * (-1) * d[i]", "i"), ("y[i] = d[i] * (-c[i])", "i")),
    "indices": (("y[i] = c[(i + j + n) % 4]", "i j"), ("y[i] = c[(n + j + i) % 4]", "i j")),
    "conditions": (
        ("y[i] = 1 if c[i] > 0 and i != 2 and n < 5 else 2", "i"),
        ("y[i] = 1 if 5 > n and 2 != i and 0 < c[i] else 2", "i"),
    ),
    "rules": (
        ("f(k, v) := c[k] * v; g := 2; y[i] = f(i, g)", "i"),
        ("f := 2; g(v, k) := k * c[v]; y[i] = g(i, f)", "i"),
    ),
    "rules within rules": (
        ("g(i) := c[i]; f(i) := 2 * g(i); y[i] = f(i)", "i"),
        ("g(v) := c[v]; f(w) := 2 * g(w); y[k] = f(k)", "k"),
    ),
    "loops that may be exchanged": (
        ("<> t = a[i, j]; x[i, j] = t * t", "i j"),
        ("<> t = a[j, i]; x[j, i] = t * t", "i j"),
    ),
    "an outer loop beside two that add": (
        ("y[i] = y[i] + a[i, j] * b[j, k]", "i j k"),
        ("y[z] = y[z] + a[z, j] * b[j, k]", "j k z"),
    ),
    "the listing of a reduction's inames": (
        ("y[0] = sum([i, j], a[i, j])", "i j"),
        ("y[0] = sum([w, v], a[v, w])", "v w"),
    ),
}


@pytest.mark.parametrize(("first", "second"), SAME.values(), ids=SAME)
def test_respellings_get_one_form(first, second):
    assert form(chain(*first)) == form(chain(*second))
    assert canonicalize(chain(*first)) == canonicalize(chain(*second))


APART = {
    "a difference": ("y[i] = c[i] - d[i]", "y[i] = d[i] - c[i]"),
    "a third term": ("y[i] = c[i] + d[i] + a[i, 0]", "y[i] = c[i] + a[i, 0] + d[i]"),
    "a third factor": ("y[i] = -c[i] * d[i] * y[i]", "y[i] = -c[i] * y[i] * d[i]"),
    "parentheses that loopy drops": ("y[i] = y[i] + (c[i] + d[i])", "y[i] = y[i] + (d[i] + c[i])"),
    "a sum under a sum": ("y[i] = sum(j, a[i, j] + c[j])", "y[i] = sum(j, c[j] + a[i, j])"),
    "a square": ("y[i] = c[i] * d[i]**2", "y[i] = d[i]**2 * c[i]"),
    "a rule's body": (
        "f(k) := c[k] * d[k]; y[i] = y[i] * f(i)",
        "f(k) := d[k] * c[k]; y[i] = y[i] * f(i)",
    ),
    "a rule's argument": (
        "f(v) := y[0] + v; x[i, 0] = f(c[i] + d[i])",
        "f(v) := y[0] + v; x[i, 0] = f(d[i] + c[i])",
    ),
    "arguments that loopy puts in twice": (
        "g(i, j) := a[i, j]; f(i, j) := 2 * g(i, j); x[i, j] = f(j, i)",
        "g(v, w) := a[v, w]; f(v, w) := 2 * g(v, w); x[i, j] = f(j, i)",
    ),
    "an argument that reaches into another rule": (
        "g(k) := c[k] + d[i]; f(i) := 2 * g(i); y[i] = f(3)",
        "g(k) := c[k] + d[i]; f(v) := 2 * g(v); y[i] = f(3)",
    ),
    "a reduction's order": ("y[0] = sum([i, j], a[i, j])", "y[0] = sum([i, j], a[j, i])"),
    "an accumulation's order": ("y[0] = y[0] + a[i, j]", "y[0] = y[0] + a[j, i]"),
    "the last store": ("y[(i + j) % 4] = a[i, j]", "y[(i + j) % 4] = a[j, i]"),
    "two additions to one cell": (
        "y[i] = y[i] + c[i]; y[i] = y[i] + d[i]",
        "y[i] = y[i] + d[i]; y[i] = y[i] + c[i]",
    ),
    "stores that may meet": ("y[p[i]] = 1; y[p[j]] = 2", "y[p[j]] = 2; y[p[i]] = 1"),
    "a read after a write": ("y[i] = c[i]; x[i, 0] = y[i]", "x[i, 0] = y[i]; y[i] = c[i]"),
}


@pytest.mark.parametrize(("first", "second"), APART.values(), ids=APART)
def test_kernels_that_compute_other_bits_stay_apart(first, second):
    first, second = chain(first, "i j"), chain(second, "i j")
    assert bits(canonicalize(first)) == bits(first) != bits(second)
    assert form(first) != form(second)


def test_operands_stay_where_their_order_decides_an_inferred_type():
    def build(*factors):
        value = p.Product(tuple(map(p.Variable, factors)))
        first = lp.Assignment("t", value, temp_var_type=lp.Optional(None))
        data = [lp.ValueArg("z", np.complex64), lp.ValueArg("s", np.float32)]
        return kernel([first, "y[0] = real(t)"], data=data)

    assert "float complex t0;" in c_source(canonicalize(build("z", "s", "n")))
    assert "double complex t0;" in c_source(canonicalize(build("s", "z", "n")))


@pytest.mark.parametrize(("dtype", "merges"), [(float, True), (complex, False), (None, False)])
def test_complex_operands_stay_where_loopy_fuses_them_for_opencl(dtype, merges):
    first, second = (
        chain(text, data=[lp.GlobalArg("z", dtype, (4,))], target=lp.OpenCLTarget())
        for text in ("z[0] = z[1] * z[2] + z[3]", "z[0] = z[2] * z[1] + z[3]")
    )
    assert (form(first) == form(second)) is merges


def test_a_barrier_that_another_instruction_counts_on_stays_in_front_of_it():
    text = "s[i] = c[i] {id=put}; t[i] = d[i] + a[0, i]; x[0, i] = t[3 - i]"
    data = [lp.TemporaryVariable(name, np.float64, (4,), lp.AddressSpace.LOCAL) for name in "st"]
    unit = chain(text + "; y[i] = s[3 - i] {nosync=put}", data=data, target=lp.OpenCLTarget())
    code = c_source(canonicalize(lp.tag_inames(unit, "i:l.0")))
    assert code.index("c[lid") < code.index("barrier(") < code.index("y[lid")


def test_a_guard_stays_in_front_of_what_it_guards():
    texts = ["i < 3 and c[i + 1] > 0", "n != 0 and 6 // n > 1"]
    for text in texts:
        (insn,) = canonicalize(chain(f"y[i] = 1 if {text} else 2"))["demo"].instructions
        assert str(insn.expression.condition.children[0]) in ("i0 < 3", "n != 0", "0 != n")
        swapped = " and ".join(text.split(" and ")[::-1])
        assert form(chain(f"y[i] = 1 if {text} else 2")) != form(
            chain(f"y[i] = 1 if {swapped} else 2")
        )


def test_calls_that_may_have_effects_keep_their_order():
    assert form(chain("y[0] = f(1) + f(2)")) != form(chain("y[0] = f(2) + f(1)"))
    assert form(chain("y[0] = f(1); x[0, 0] = f(2)")) != form(chain("x[0, 0] = f(2); y[0] = f(1)"))


def test_nothing_moves_between_instructions_that_share_a_call_in_their_predicate():
    first, second, other = "y[0] = 1 {if=f(1)}", "y[1] = 2 {if=f(1)}", "x[0, 0] = 3"
    assert form(chain(f"{first};{second};{other}")) != form(chain(f"{first};{other};{second}"))


def test_priorities_free_the_names_of_a_reduction():
    def build(outer, inner):
        unit = chain(f"y[0] = sum([{outer}, {inner}], a[{outer}, {inner}])", "i j")
        return lp.prioritize_loops(unit, [outer, inner])

    assert form(build("i", "j")) == form(build("j", "i"))
    assert bits(canonicalize(build("j", "i"))) == bits(build("j", "i"))


def test_the_scheduler_that_nests_downwards_gets_the_same_order():
    unit = chain("y[0] = sum([j, k], a[k, j]) {priority=1}", "j k")
    assert (
        bits(canonicalize(unit)) == bits(unit) != bits(chain("y[0] = sum([j, k], a[k, j])", "j k"))
    )


def test_more_than_ten_inames_still_sort_as_they_did():
    lines = [f"x[{n % 4}, 0] = x[0, 0] + sum([v{n}, w{n}], a[w{n}, v{n}])" for n in range(6)]
    unit = chain(";".join(["y[i] = 1", *lines]), " ".join(["i", *(f"v{n} w{n}" for n in range(6))]))
    assert bits(canonicalize(unit)) == bits(unit)


def test_ids_stay_where_they_decide_the_schedule():
    def build(first, second):
        return kernel(
            [f"y[0] = c[0] {{id={first}, nosync=*}}", f"y[0] = d[0] {{id={second}, nosync=*}}"]
        )

    for unit in (build("e", "f"), build("f", "e")):
        assert bits(canonicalize(unit)) == bits(unit)
    assert form(build("e", "f")) != form(build("f", "e"))


def test_overlapping_strides_and_shared_storage_are_seen():
    rows = lp.GlobalArg("z", np.float64, (2, 2), strides=(1, 1))
    stores = ["z[0, 1] = 1", "z[1, 0] = 2"]
    assert form(chain(";".join(stores), data=[rows])) != form(
        chain(";".join(stores[::-1]), data=[rows])
    )
    pool = [lp.TemporaryVariable(name, np.float64, (1,), base_storage="pool") for name in "st"]
    assert form(chain("s[0] = 1; t[0] = 2; y[0] = s[0]", data=pool)) != form(
        chain("t[0] = 2; s[0] = 1; y[0] = s[0]", data=pool)
    )


@pytest.mark.parametrize(
    "domains",
    [
        ["{{[{i}, {j}]: 0 <= {j} <= {i} < 4}}"],
        ["{{[{i}, {j}]: 0 <= {i} < 4 and {j} = 3 - {i}}}"],
        ["{{[{j}, {i}]: 0 <= {i}, {j} < 4 and {i} mod 2 = 0}}"],
        ["{{[{i}]: 0 <= {i} < 4}}", "{{[{j}]: {i} <= {j} < 4}}"],
    ],
    ids=["triangle", "equality", "stride", "nested"],
)
def test_domains_follow_their_inames(domains):
    def build(i, j):
        return kernel(f"x[{i}, {j}] = c[{i}]", domains=[text.format(i=i, j=j) for text in domains])

    assert form(build("v", "w")) == form(build("w", "v"))
    assert bits(canonicalize(build("w", "v"))) == bits(build("w", "v"))


def test_a_computed_bound_is_set_before_its_loop():
    def build(i, j, length):
        domains = [f"{{[{i}]: 0 <= {i} < 4}}", f"{{[{j}]: 0 <= {j} < {length} and {j} < 4}}"]
        text = f"for {i}; <> {length} = p[{i}]; y[{i}] = sum({j}, a[{i}, {j}]); end"
        return chain(text, domains=domains)

    assert form(build("i", "j", "m")) == form(build("z", "k", "e"))
    assert bits(canonicalize(build("z", "k", "e"))) == bits(build("i", "j", "m"))


@pytest.mark.parametrize(
    "stage", [lp.preprocess_program, lambda u: lp.linearize(lp.preprocess_program(u))]
)
def test_preprocessed_and_scheduled_kernels_are_renamed_too(stage):
    first = stage(chain("<> t = sum(j, a[i, j]); y[i] = sin(t)", "i j"))
    second = stage(chain("<> s = sum(k, a[z, k]); y[z] = sin(s)", "k z"))
    assert form(first) == form(second)
    assert bits(canonicalize(second)) == bits(first)


def test_the_interface_stays():
    unit = chain("<> t = c[i]; y[i] = t")
    canonical = canonicalize(unit)
    assert canonical.entrypoints == {"demo"}
    assert canonical["demo"].args == unit["demo"].args
    assert canonicalize(unit["demo"]) == canonical["demo"]
    assert fingerprint(pickle.loads(pickle.dumps(canonical))) == fingerprint(canonical)


def test_keep_protects_names_and_the_order_they_take_part_in():
    unit = chain("f := 2; <> t = sum([j, k], a[k, j]) {id=mine}; <> u = f; y[0] = t * u", "j k")
    kept = canonicalize(unit, keep=["k", "t", "f", "mine"])
    assert set(kept["demo"].temporary_variables) == {"t", "t0"}
    assert set(kept["demo"].substitutions) == {"f"}
    assert set(kept["demo"].id_to_insn) == {"mine", "s0", "s1"}
    assert kept["demo"].all_inames() == {"j", "k"}
    assert bits(kept) == bits(unit)


def test_new_names_avoid_arguments_functions_and_macros():
    unit = chain(
        "<> sin = t0[i]; y[i] = sin(sin)",
        data=[lp.GlobalArg("t0", np.float64, (4,))],
        preambles=[("10", "#define t1 oops\n#define i0 oops")],
    )
    assert set(canonicalize(unit)["demo"].temporary_variables) == {"t2"}
    assert "sin(t2)" in c_source(canonicalize(unit))


def test_names_in_c_instructions_stay():
    code = lp.CInstruction("i", "y[i] = mine;", {"mine"}, "y[i]", within_inames=frozenset("i"))
    unit = kernel(["<> other = c[i]", "<> mine = other * 2", code], seq_dependencies=True)
    assert set(canonicalize(unit)["demo"].temporary_variables) == {"mine", "t0"}
    assert bits(canonicalize(unit)) == bits(unit)


def with_callees(first, second, t="t"):
    def callee(name, operation):
        text = f"<> {t} = v[k]\n w[k] = {t} {operation} 3"
        data = [lp.GlobalArg("w, v", np.float64, (4,))]
        options = {"name": name, "target": lp.CTarget(), "lang_version": (2018, 2)}
        return lp.make_function("{[k]: 0 <= k < 4}", text, data, **options)

    text = f"[i]: y[i] = {first}([i]: c[i]); [j]: x[0, j] = {second}([j]: d[j])"
    return lp.merge([chain(text, "i j"), callee(first, "+"), callee(second, "*")])


def test_callees_are_canonical_and_keep_their_names():
    assert form(with_callees("f", "g")) == form(with_callees("f", "g", t="s"))
    assert set(canonicalize(with_callees("f", "g")).callables_table) == {"demo", "f", "g"}


def test_entry_points_let_other_callees_be_renamed():
    first, second = with_callees("f", "g"), with_callees("g", "f")
    assert form(first) != form(second)
    assert form(first, entry_points=["demo"]) == form(second, entry_points=["demo"])
    assert bits(canonicalize(second, entry_points=["demo"])) == bits(first)
    renamed = canonicalize(first, entry_points=["demo", "g"])
    assert set(renamed.callables_table) == {"demo", "g", "callee0"}


def test_a_kernel_with_an_unknown_part_is_left_as_it_is():
    known = chain("<> t = c[i]; y[i] = t")["demo"]
    first, second = known.instructions
    strange = second.copy(expression=p.Substitution(second.expression, ("t",), (1,)))
    cyclic = first.copy(depends_on=frozenset([second.id]))
    for instructions in ([first, strange], [cyclic, second]):
        given = known.copy(instructions=instructions)
        assert canonicalize(given) is given


def test_a_sum_of_many_terms_is_understood():
    known = chain("<> t = c[i]; y[i] = t")["demo"]
    first, second = known.instructions
    long = second.copy(expression=p.Sum((second.expression,) * 20_000))
    canonical = canonicalize(known.copy(instructions=[first, long]))
    assert canonical.instructions[1].expression == p.Sum((p.Variable("t0"),) * 20_000)


def test_a_predicate_in_two_spellings_counts_once():
    others = [f"x[{n}, 0] = {n}" for n in range(4)]
    once = kernel("\n".join(["y[i] = 1 {if=i < 2}", *others]), "i")
    first, *rest = once.default_entrypoint.instructions
    mirrored = p.Comparison(2, ">", p.Variable("i"))
    instructions = [first.copy(predicates=first.predicates | {mirrored}), *rest]
    twice = once.with_kernel(once.default_entrypoint.copy(instructions=instructions))
    assert form(twice) == form(once)


def test_loops_with_slabs_still_compile():
    unit = kernel("x[i, j] = a[i, j]", domains=["{[i]: 0 <= i < 3}", "{[j]: 0 <= j < 3}"])
    unit = lp.split_iname(unit, "i", 2, slabs=(0, 1))
    unit = lp.split_iname(unit, "j", 2, slabs=(0, 1), inner_tag="unr")
    unit = lp.prioritize_loops(unit, "i_outer, i_inner, j_outer, j_inner")
    assert bits(canonicalize(unit)) == bits(unit)
