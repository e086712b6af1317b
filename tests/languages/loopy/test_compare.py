import loopy as lp
import numpy as np
import pytest
from support.loopy_running import kernel

from spmdcache import compare
from spmdcache.languages.loopy.compare import loopy_text

T, U, Y = "<> t = c[i] * d[i]", "<> u = a[i, 0] + 0.1", "y[i] = t - u + y[i]"


def build(*lines, inames="i", **options):
    return kernel(list(lines), inames, seq_dependencies=True, **options)


def with_table(values):
    table = lp.TemporaryVariable(
        "w", initializer=np.array(values), read_only=True, shape=lp.auto,
        address_space=lp.AddressSpace.PRIVATE,
    )  # fmt: skip
    return build("y[i] = w[i]", data=[table])


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ((T, U, Y), "identical"),
        (("<> s = c[i] * d[i]", U, "y[i] = s - u + y[i]"), "rename"),
        ((U, T, Y), "statement-order"),
        ((U, "<> t = d[i] * c[i]", Y), "operand-order"),
        ((U, T, "y[i] = y[i] + t - u"), "summation-order"),
        ((U.replace("0.1", "0.10000000000000003"), T, "y[i] = y[i] + t - u"), "last-digits"),
        ((T, U.replace("0.1", "0.1000001"), Y), "different"),
        ((T, U, "y[i] = u - t + y[i]"), "different"),
        ((T.replace("<>", "<float32>"), U, Y), "different"),
    ],
)
def test_the_worst_kind_that_applies_is_reported(lines, kind):
    assert compare(build(T, U, Y), build(*lines)).kind == kind
    assert compare(build(*lines)["demo"], build(T, U, Y)["demo"]).kind == kind


def test_a_rename_comes_with_its_map():
    other = build("<> u = c[k] * d[k]", "<> t = a[k, 0] + 0.1", "y[k] = u - t + y[k]", inames="k")
    found = compare(build(T, U, Y), other)
    assert (found.kind, found.evidence) == ("rename", "i -> k, t <-> u")
    assert found.renames == {"i": "k", "t": "u", "u": "t"}


def test_the_evidence_is_the_line_that_really_differs():
    other = build("<> v = a[i, 1] + 0.1", "<> s = d[i] * c[i]", "y[i] = s - v + y[i]")
    found = compare(build(T, U, Y), other)
    assert found.kind == "different"
    assert "u = a[i, 0] + 0.1" in found.lines[0]
    assert "v = a[i, 1] + 0.1" in found.lines[1]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('#define  A  "x y" /* why */\n', "formatting"),
        ('#define A "x  y"', "different"),
        ('#define A\n"x y"', "different"),
    ],
)
def test_only_blanks_and_comments_in_c_are_formatting(text, kind):
    first = build(T, U, Y, preambles=[("10", '#define A "x y"')])
    assert compare(first, build(T, U, Y, preambles=[("10", text)])).kind == kind


def test_a_rename_that_exchanges_a_sums_loops_is_no_rename():
    first = build("y[0] = sum([i, j], a[i, j])", inames="i j")
    assert compare(first, build("y[0] = sum([v, w], a[v, w])", inames="v w")).kind == "rename"
    assert (
        compare(first, build("y[0] = sum([i, j], a[j, i])", inames="i j")).kind == "summation-order"
    )
    by_priority = [lp.prioritize_loops(first, order) for order in ("i,j", "j,i")]
    assert compare(*by_priority).kind == "summation-order"


def test_additions_to_one_cell_commute_up_to_rounding_and_stores_do_not():
    adds = "y[i] = y[i] + c[i]", "y[i] = y[i] + d[i]"
    assert compare(build(*adds), build(*adds[::-1])).kind == "summation-order"
    stores = "y[i] = c[i]", "y[i] = d[i]"
    assert compare(build(*stores), build(*stores[::-1])).kind == "different"


def test_tables_are_compared_by_their_numbers():
    first = with_table([1 / 3, 1e-17, 0.5, 1])
    found = compare(first, with_table([np.nextafter(1 / 3, 1), -2e-17, 0.5, 1]))
    assert found.kind == "last-digits"
    assert found.lines[0].startswith("0.3333333333333333,")
    assert compare(first, with_table([1 / 3, 1e-17, 0.51, 1])).kind == "different"


def test_what_the_listing_cannot_show_is_named():
    def generating(text):
        return build(T, U, Y, preamble_generators=[lambda info: [("10", text)]])

    found = compare(generating("#define A 1"), generating("#define A 2"))
    assert (found.kind, found.evidence) == (
        "different",
        "the preamble_generators of kernel demo differ",
    )


def test_a_kernel_is_not_its_translation_unit():
    assert compare(build(T, U, Y), build(T, U, Y)["demo"]).kind == "different"


def test_the_listing_has_what_loopys_own_leaves_out():
    text = loopy_text(lp.prioritize_loops(with_table([0.25, 2, 3, 4]), "i"))
    assert text.startswith("kernel demo\n  insn: y[i] = w[i]  [within_inames={i}]\n")
    assert "    0.25, 2.0, 3.0, 4.0\n" in text
    assert "  loop_priority: {(i)}\n" in text
