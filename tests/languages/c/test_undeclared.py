"""A function keeps its values behind macros that the canonical form never saw."""

import pytest
from support import c_code

from spmdcache import canonicalize
from spmdcache.languages.canonical import may_be_unsound

#: The caller's preamble, the generator's text, and the right value of `f(3)`.
CASES = [
    ("#define AT(i, j) ((i) * n + (j))", "int f(int n) { return AT(1, 0); }", 3),
    ("int t0 = 3;\n#define SCALED(x) (x / t0)", "int f(int n) { int z = 6; return SCALED(z); }", 2),
    ("#define twice (2 * n)", "int f(int n) { return twice; }", 6),
    ("#define I (n + 1)", "int f(int n) { return I; }", 4),
    ("#define max(a) (a + n)", "int f(int n) { return max(1); }", 4),
    ("#define MatAt(i) (i * n)", "int f(int n) { return MatAt(2); }", 6),
    ("#define N 1 + 2", "int f(int n) { return n * (N) + N * n; }", 16),
    ("#define N n", "#ifndef N\n#define N 5\n#endif\nint f(int n) { return N; }", 3),
    ("#define TW(x) 2 * x", "int f(int n) { return TW(1 + n); }", 5),
    ("#define LEN(x) sizeof #x", "int f(int n) { return LEN(n+n); }", 4),
    ("#define LEN(x) sizeof #x", "int f(int n) {\n#if 1\nreturn LEN(n+n);\n#endif\n}", 4),
    ("#define INNER n", "#define OUTER (INNER + 1)\nint f(int n) { return OUTER; }", 4),
    ("#define SETUP int k = n + 1", "int f(int n) { SETUP; return k; }", 4),
    ("#define ALWAYS if (1)", "int f(int n) { { ALWAYS n = 7; } return n; }", 7),
    ("#define SIZE (n + 1)", "int f(int n) { char a[SIZE]; return sizeof a; }", 4),
    (
        "struct row { int a[4]; };\n#define last a[n]",
        "int f(int n) { struct row r = {{1, 2, 3, 9}}; return r.last; }",
        9,
    ),
    (
        "#define OWN firstprivate(n) num_threads(1)",
        "int f(int n) {\n#pragma omp parallel OWN\nn = 0; return n; }",
        3,
    ),
    ("#define FIRST table[0]", "static int table[] = {5}; int f(int n) { return FIRST; }", 5),
]


@pytest.mark.parametrize(("preamble", "text", "right"), CASES, ids=[case[0] for case in CASES])
def test_a_preamble_means_what_it_did(preamble, text, right, tmp_path):
    canonical = canonicalize(text, entry_points=["f"])
    assert canonicalize(canonical, entry_points=["f"]) == canonical
    main = '#include <stdio.h>\nint main(void) { printf("%d", f(3)); }'
    source = f"int n = 8;\n{preamble}\n{canonical}\n{main}"
    assert c_code.output_of(source, tmp_path, "-fopenmp") == str(right)


@pytest.mark.parametrize(
    "body",
    [
        'printf("%d", n); memset(p, 0, sizeof(double)); assert(p != NULL); free(p);',
        "*p = frexp(*p, &n) + DBL_EPSILON + omp_get_thread_num() + __builtin_expect(n, 0);",
        "Mat m = NULL; PetscCall(MatSetValuesLocal(m, n, &n, n, &n, p, ADD_VALUES));",
        "double complex z = n * I; *p = creal(z);",
        "real_t x = n; *p = x;",
        "\n#pragma GCC ivdep\nwhile (n) n--;",
    ],
)
def test_the_names_of_libraries_and_of_types_do_not_stop_it(body):
    assert "f(int p0, double *p1)" in canonicalize(f"void f(int n, double *p) {{ {body} }}")


@pytest.mark.parametrize(
    ("value", "unsound"),
    [
        ("TWICE", True),
        ("p0 * p0 > 2 && p0 < 1e100", True),
        ("sqrt(p0) * M_PI", False),
        ("p1 > 0 && p0 > 0", False),
    ],
)
def test_results_that_older_rules_may_have_broken_are_recognised(value, unsound):
    result = {"name": "f", "code": [f"double f(double p0, int p1)\n{{\n  return {value};\n}}\n"]}
    assert may_be_unsound(result) is unsound
