"""What merges, what must stay apart, and what keeps its name."""

import pytest

from spmdcache import canonicalize, compare

HEAD = """
extern double g; double next(void);
struct s { double x; double *data; };
void f(double *restrict a, double *restrict b, double *p, double *q, double x, double y,
       int i, int n, struct s *r)
"""


def kernel(body):
    return f"{HEAD}{{ {body} }}"


def test_the_result_is_plain_indented_c():
    text = """#include <math.h>
    void axpy(int n,double alpha,double const*restrict x,double*restrict y){ // y += alpha x
      double unused,scale=sqrt(alpha);
      for(int k=0;k<n;++k) if((x[k])>0) y[k]+=x[1+k*2]*scale; else y[k]=0;}"""
    assert canonicalize(text) == (
        "#include <math.h>\n"
        "\n"
        "void axpy(int p0, double p1, const double *restrict p2, double *restrict p3)\n"
        "{\n"
        "  double t0;\n"
        "  double t1 = sqrt(p1);\n"
        "  for (int i0 = 0; i0 < p0; ++i0) {\n"
        "    if (p2[i0] > 0) {\n"
        "      p3[i0] += t1 * p2[2 * i0 + 1];\n"
        "    } else {\n"
        "      p3[i0] = 0;\n"
        "    }\n"
        "  }\n"
        "}\n"
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            "double t9 = x / 2; double t10 = y / 3; a[0] = t9 - t10;",
            "double t10 = y / 3; double t11 = x / 2; a[0] = t11 - t10;",
        ),
        (  # equal values, told apart only by their uses
            "double u = x * y, v = x * y; a[0] = u; b[0] = v;",
            "double u = x * y, v = x * y; a[0] = v; b[0] = u;",
        ),
        (  # and not even by those
            "double s = x, t = x, u = x, v = x; a[0] = s * t + u * v;",
            "double s = x, t = x, u = x, v = x; a[0] = v * s + t * u;",
        ),
        (
            "double u, v; u = x; next(); v = y; g = u - v;",
            "double u; u = x; next(); double v; v = y; g = u - v;",
        ),
        ("a[0] = p[0]; b[0] = q[0];", "b[0] = q[0]; a[0] = p[0];"),
        ("p[0] = x; p[1] = y;", "p[1] = y; p[0] = x;"),
        ("a[n * i] = x; a[i * n + 1] = y;", "a[1 + n * i] = y; a[i * n] = x;"),
        ("a[0] = sin(x); b[0] = cos(x);", "b[0] = cos(x); a[0] = sin(x);"),
        ("a[0] = (x + y) * r->x;", "a[0] = r->x * (y + x);"),
        ("if (i < n && x > 0 && n != 3) g = 1;", "if (3 != n && (x > 0 && i < n)) { g = 1; }"),
        ("g = x < y && 2 <= n;", "g = n >= 2 && y > x;"),
        ("g = x > 0 && x < 1;", "g = x < 1 && x > 0;"),
        ("g = i + 1 < n && n - 2 > 0;", "g = n - 2 > 0 && i + 1 < n;"),
        ("int t; t = i; if (n && t) g = 1;", "int t; t = i; if (t && n) g = 1;"),
        ("if (i < n && i >= 0 && a[i] > 0) g = 1;", "if (i >= 0 && i < n && a[i] > 0) g = 1;"),
        (
            "for (int k = 0; k < n; k++) { if (a[k]) break; a[k] = 1; } b[0] = 1;",
            "b[0] = 1; for (int m = 0; m < n; m++) { if (a[m]) break; a[m] = 1; }",
        ),
        ("double t[2] = {1.0, /* one */ -2,}; g = t[i];", "double t[2] = {(1.0), - 2}; g = t[i];"),
    ],
)
def test_respellings_become_one_text(first, second):
    assert canonicalize(kernel(first)) == canonicalize(kernel(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("g = x - y;", "g = y - x;"),
        ("g = x < y;", "g = x > y;"),
        ("g = x < y;", "g = y >= x;"),
        ("g = next() < g;", "g = g > next();"),
        ("g = a[i];", "g = a[n];"),
        ("g = a[1];", "g = a[2];"),
        ("g = x;", "g = -x;"),
        ("g = 0.0;", "g = -0.0;"),
        ("g = 1 / 2;", "g = 1 / 2.0;"),
        ("g = 0.1;", "g = 0.1f;"),
        ("double t = x; g = t;", "float t = x; g = t;"),
        ("double t = 1; g = t++;", "static double t = 1; g = t++;"),
        ("g = x / y * x;", "g = x / (y * x);"),
        ("g = next() * g;", "g = g * next();"),
        ("if (i < n && a[i] > 0) g = 1;", "if (a[i] > 0 && i < n) g = 1;"),
        ("if (n && i / n) g = 1;", "if (i / n && n) g = 1;"),
        ("if (x && 1 / x > y) g = 1;", "if (1 / x > y && x) g = 1;"),
        ("if (x > 0 && log(x) > y) g = 1;", "if (log(x) > y && x > 0) g = 1;"),
        (
            "int t; if (n) t = i; if (n && t > 0) g = 1;",
            "int t; if (n) t = i; if (t > 0 && n) g = 1;",
        ),
        ("if (x < 1e9 && (int) x > 3) g = 1;", "if ((int) x > 3 && x < 1e9) g = 1;"),
        ("g = x < 1e100 && x * x > y;", "g = x * x > y && x < 1e100;"),
        ("g = n || x - y > 0;", "g = x - y > 0 || n;"),
        ("g = n < 9 && n * 1e307 > 1;", "g = n * 1e307 > 1 && n < 9;"),
        ("g = x == x && x > 0;", "g = x > 0 && x == x;"),
        ("g = x > 0 && y > 0;", "g = y > 0 && x > 0;"),
        ("if (r && r->x) g = 1;", "if (r->x && r) g = 1;"),
        ("if (n && i++) g = i;", "if (i++ && n) g = i;"),
        ("if (n) if (i) g = 1; else g = 2;", "if (n) { if (i) g = 1; } else g = 2;"),
        ("{ double x = 1; g = x; }", "{ double z = 1; g = x; }"),
        (
            "Matrix u = m(x), v = m(y); g = det(u * v);",
            "Matrix u = m(x), v = m(y); g = det(v * u);",
        ),
        ('puts("a  b");', 'puts("a b");'),
    ],
)
def test_other_meanings_stay_apart(first, second):
    assert canonicalize(kernel(first)) != canonicalize(kernel(second))
    assert compare(kernel(first), kernel(second)).kind == "different"


@pytest.mark.parametrize(
    ("setup", "first", "second"),
    [
        ("", "p[0] = x;", "q[1] = y;"),
        ("", "p[0] = x;", "g = y;"),
        ("", "p[0] = x;", "r->x = y;"),
        ("", "p[0] = x;", "r->data[1] = y;"),
        ("", "a[0] += x;", "a[0] += y;"),
        ("", "a[i] = x;", "a[n] = y;"),
        ("", "a[1] = x;", "*(a + 1) = y;"),
        ("", "a[1] = x;", "1[a] = y;"),
        ("", "a[8] = x;", "a[010] = y;"),
        ("", "a[i - 1] = x;", "a[-1 + i] = y;"),
        ("", "a[i++] = x;", "a[i + 1] = y;"),
        ("", "x = 1;", "a[0] = x;"),
        ("", "x = next();", "y = next();"),
        ("", "fesetround(0);", "x = x / y;"),
        ("static volatile double port;", "x = port;", "y = port;"),
        ("", "x = *(volatile double *) p;", "y = *(volatile double *) q;"),
        ("", "x = log(y);", "i = errno;"),
        ("", "if (n) return;", "a[0] = 1;"),
        ("", "again: a[0] = 1;", "b[0] = 1;"),
        ("", "\n#pragma omp barrier\n a[0] = 1;", "b[0] = 1;"),
        ("p = a;", "p[1] = x;", "a[1] = y;"),
        ("p = &a[1];", "p[0] = x;", "a[1] = y;"),
        ("p = &x;", "*p = 1;", "a[0] = x;"),
        ("b = a;", "b[0] = x;", "a[0] = y;"),
        ("double t[2][2]; p = t[1];", "p[0] = x;", "t[1][0] = y;"),
        ("double t[2]; keep(t);", "p[0] = x;", "t[0] = y;"),
        ("struct s t = {0, a};", "t.data[0] = x;", "a[0] = y;"),
        ("vector t;", "t[0] = x;", "vector u = t;"),
        ("union { double d; long l; } t;", "t.d = x;", "n = t.l;"),
    ],
)
def test_statements_that_may_interfere_keep_their_order(setup, first, second):
    one, other = kernel(setup + first + second), kernel(setup + second + first)
    assert canonicalize(one) != one
    assert canonicalize(one) != canonicalize(other)
    assert compare(one, other).kind in ("different", "summation-order")


@pytest.mark.parametrize(
    ("definition", "merges"),
    [
        ("#define R __restrict__", True),
        ("#define R", False),
        ("#if X\n#define R restrict\n#else\n#define R\n#endif", False),
    ],
)
def test_a_macro_counts_as_restrict_only_if_it_always_is(definition, merges):
    head = definition + "\nvoid f(double *R a, double *R b)"
    one, other = head + "{ *a = 1; *b = 2; }", head + "{ *b = 2; *a = 1; }"
    assert (canonicalize(one) == canonicalize(other)) is merges


def test_a_test_of_integers_goes_before_a_comparison_that_may_meet_a_nan():
    for guard in "n > 0", "n", "i != n":
        condition = canonicalize(kernel(f"g = {guard} && x > y;")).partition("g = ")[2]
        assert condition.endswith("&& p5 < p4;\n}\n")


def test_calls_of_a_static_function_move_only_if_it_touches_nothing_else():
    def merges(body):
        head = f"static double h(double x) {{ {body} }} void f(double *restrict a)"
        one, other = "{ a[0] = h(1); a[1] = h(2); }", "{ a[1] = h(2); a[0] = h(1); }"
        return canonicalize(head + one) == canonicalize(head + other)

    assert merges("double t = x * x; return t;")
    assert not merges("static double t; return t += x;")
    assert not merges("return rand();")


def test_ties_that_use_cannot_break_still_give_a_fixed_point():
    # Every variable is in two products, but there are two rings of three and one of six.
    pairs = ["ab", "bc", "ca", "de", "ef", "fd", "gh", "hi", "ij", "jk", "kl", "lg"]
    declared = "".join(f"double {name} = x;" for name in "gadhbeicfjkl")
    products = "".join(f"double {u}{v}_ = {u} * {v};" for u, v in pairs)
    canonical = canonicalize(f"void rings(double x) {{ {declared} {products} }}")
    assert "double t23 = " in canonical
    assert canonicalize(canonical) == canonical


TABLES = "static const double first[1] = {1.0};", "static const double second[1] = {2.0};"
HELPER = "static double helper(double x) { return x * first[0] - second[0]; }"
ENTRY = "static double entry(double x) { return helper(x); } double shown = 1;"


def test_independent_declarations_at_file_scope_are_ordered_but_keep_their_names():
    canonical = canonicalize("".join([*TABLES, HELPER, ENTRY]))
    assert canonical == canonicalize("".join([*reversed(TABLES), HELPER, ENTRY]))
    assert "return p0 * first[0] - second[0];" in canonical
    assert "return helper(p0);" in canonical


def test_entry_points_free_the_other_static_names():
    text = "".join([*TABLES, HELPER, ENTRY])
    canonical = canonicalize(text, entry_points=["entry"])
    other = text.replace("first", "z").replace("helper", "aid")
    assert canonical == canonicalize(other, entry_points=["entry"])
    assert "static double entry(double p0)" in canonical
    assert "double shown = 1;" in canonical
    assert "helper" in canonicalize(text, entry_points=["entry"], keep=["helper"])


def test_kept_names_stay_and_new_names_avoid_them():
    text = "double f(double x, double p0) { double y = x - p0; return y; }"
    assert canonicalize(text, keep=["p0", "y"]) == (
        "double f(double p1, double p0)\n{\n  double y = p1 - p0;\n  return y;\n}\n"
    )
