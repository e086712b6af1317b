import pytest

from spmdcache.languages.c.compare import compare_c

KERNEL = """void f(double *restrict out, double x, double y, double z)
{
  static const double w[2][2] = {{0.25, 0.1666666666666667},
                                 {0.75, 0.6666666666666665}};
  double t3 = x * y;
  double t4 = x - z;
  out[0] = t3 + t4 + w[1][1];
  out[1] += x;
  out[1] += y;
}
"""


def edited(*changes):
    text = KERNEL
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text


SWAP_NAMES = [("t3", "tmp"), ("t4", "t3"), ("tmp", "t4")]
SWAP_LINES = [
    ("double t3 = x * y;\n  double t4 = x - z;", "double t4 = x - z;\n  double t3 = x * y;")
]
SWAP_OPERANDS = [("x * y", "y * x")]
REGROUP = [("t3 + t4 + w[1][1]", "t3 + w[1][1] + t4")]
LAST_DIGIT = [("0.6666666666666665", "0.6666666666666667")]
SIGN = [("x - z", "z - x")]


@pytest.mark.parametrize(
    ("changes", "kind", "lines"),
    [
        ([], "identical", None),
        ([("x * y;", "(x*y); /* area */"), ("\n", "\r\n")], "formatting", None),
        (SWAP_NAMES, "rename", None),
        (SWAP_LINES, "statement-order", ("double t3 = x * y;", "double t4 = x - z;")),
        (SWAP_OPERANDS, "operand-order", ("double t3 = x * y;", "double t3 = y * x;")),
        (
            REGROUP,
            "summation-order",
            ("out[0] = t3 + t4 + w[1][1];", "out[0] = t3 + w[1][1] + t4;"),
        ),
        (
            [("+= x;\n  out[1] += y", "+= y;\n  out[1] += x")],
            "summation-order",
            ("out[1] += x;", "out[1] += y;"),
        ),
        (
            LAST_DIGIT,
            "last-digits",
            ("{0.75, 0.6666666666666665}};", "{0.75, 0.6666666666666667}};"),
        ),
        (
            [("0.75", "0.7500001")],
            "different",
            ("{0.75, 0.6666666666666665}};", "{0.7500001, 0.6666666666666665}};"),
        ),
        (SIGN, "different", ("double t4 = x - z;", "double t4 = z - x;")),
        ([("  out[1] += y;\n", "")], "different", ("out[1] += y;", "")),
    ],
)
def test_each_kind_comes_with_the_first_line_that_really_differs(changes, kind, lines):
    difference = compare_c(KERNEL, edited(*changes))
    assert (difference.kind, difference.lines) == (kind, lines)


def test_the_worst_kind_is_reported_and_milder_ones_do_not_hide_its_line():
    changes = []
    for change, kind in [
        (SWAP_LINES, "statement-order"),
        (SWAP_OPERANDS, "operand-order"),
        (REGROUP, "summation-order"),
        (LAST_DIGIT, "last-digits"),
        (SIGN, "different"),
    ]:
        changes += change
        difference = compare_c(KERNEL, edited(*changes, *SWAP_NAMES))
        assert difference.kind == kind
    assert difference.evidence == (
        "line 6 and line 5: `double t4 = x - z;` against `double t3 = z - x;`"
    )


def test_the_rename_map_survives_a_reordering():
    assert compare_c(KERNEL, edited(*SWAP_NAMES)).evidence == "t3 <-> t4"
    difference = compare_c(KERNEL, edited(*SWAP_LINES, ("t4", "gap"), ("out", "A")))
    assert difference.renames == {"out": "A", "t4": "gap"}


@pytest.mark.parametrize(
    "changes",
    [
        [("void f", "void g")],
        [("double x, double y", "double y, double x")],
        [
            ("double t3 = x * y;\n  double t4", "double t4 = x * y;\n  double t3"),
            ("t3 + t4", "t3 - t4"),
        ],
        [("out[1] += y", "out[1] *= y")],
        [("0.25", "0.25f")],
        [("void f", "#define x z\nvoid f"), ("double x, ", "")],
    ],
)
def test_a_change_of_interface_or_meaning_is_never_called_harmless(changes):
    assert compare_c(KERNEL, edited(*changes)).kind == "different"


def test_an_addition_that_reads_another_total_is_no_mere_summation_order():
    head = "void f(double *restrict a)"
    one, other = "{ a[0] += a[1]; a[1] += a[0]; }", "{ a[1] += a[0]; a[0] += a[1]; }"
    assert compare_c(head + one, head + other).kind == "different"


def test_single_precision_literals_have_their_own_last_digit():
    text = "float f(void) { return 0.333333343f; }"
    assert compare_c(text, text.replace("343", "313")).kind == "last-digits"
    assert compare_c(text.replace("3f", "3"), text.replace("343f", "313")).kind == "different"


def test_a_static_name_is_internal_only_beside_a_public_function():
    helper, caller = "static int h(void) { return 1; }", "int f(void) { return h(); }"
    both = helper + caller
    assert compare_c(both, both.replace("h(", "k(")).renames == {"h": "k"}
    assert compare_c(helper, helper.replace("h(", "k(")).kind == "different"


def test_a_long_line_is_shown_around_its_difference():
    text = "double f(double x) { return " + "x + " * 100 + "x * 2.5" + " + x" * 100 + "; }"
    evidence = compare_c(text, text.replace("2.5", "3.5")).evidence
    assert "x * 2.5" in evidence
    assert "x * 3.5" in evidence
    assert len(evidence) < 160


def test_swapped_parameters_are_blamed_on_the_signature():
    difference = compare_c(KERNEL, edited(("double y, double z", "double z, double y")))
    assert difference.lines[1] == "void f(double *restrict out, double x, double z, double y)"


def test_other_text_is_left_to_the_caller():
    assert compare_c(KERNEL, "def f(x): pass") is None
    assert compare_c("x = 1;", KERNEL) is None
