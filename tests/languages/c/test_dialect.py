"""C as people write it: macros, pragmas, attributes and names that mean several things."""

import pytest
from support import c_code

from spmdcache import canonicalize

#: The text before `main`, the body of `main`, which sets `r`, and the right value of `r`.
PROGRAMS = {
    "shadowing": ("", "int x = 1; { int y = x + 1; int x = 10; r = x + y; } r += x;", 13),
    "canonical names": ("int t0 = 5, p0 = 6;", "int t1 = 1, i0 = 2; r = t0 * t1 + p0 * i0;", 17),
    "a field's name": (
        "struct s { int x, y; };",
        "int x = 2, y = 1; struct s v = {.x = y, .y = x}; int a[3] = {[1] = x};"
        " r = v.x * 10 + a[1];",
        12,
    ),
    "a label's name": ("", "int end = 3; if (end) goto end; end = 4; end: r = end;", 3),
    "a libm name": ("", "double y = cos(0); { double cos = 2; r = cos + y; }", 3),
    "a type's name": ("typedef int T;", "T a = 2; { int T = 3; r = T * a; }", 6),
    "a name in a string": ("", 'int x = 1; r = x + ("x // t0"[5] == \'t\') + sizeof "a" "b";', 5),
    "a name in a macro": ("#define NEXT (n += 1)", "int n = 1, k = n; r = NEXT; r += k + n;", 5),
    "a macro without brackets": ("#define N 1 + 2", "int a = 3; r = a * N + (N) * a;", 14),
    "a careless macro": (
        "#define SQ(x) x * x",
        "int a = 2, b = 3; r = SQ(b + a) + SQ((a + b));",
        36,
    ),
    "a careless argument": (
        "#define TW(x) (2 * x)",
        "int a = 2, b = 3; r = TW(b + a) + 100 * TW(a + b);",
        708,
    ),
    "a macro of statements": (
        "#define BOTH(a, b) a = 1; b = 2",
        "int x = 0, y = 0; if (x) BOTH(x, y); r = x + y;",
        2,
    ),
    "a macro that declares": (
        "#define NEW(n) int *n = &r;",
        "int v = 1; { NEW(v) *v = 2; r += 1; } r += v;",
        4,
    ),
    "pasted names": ("#define V(n) (v##n)", "int v1 = 4, v2 = 5; r = V(1) * 10 + V(2);", 45),
    "a name from a macro": ("#define V(n) (v##n)\nint V(1) = 4;", "int a = 2; r = V(1) * a;", 8),
    "pasted new names": ("#define T(n) int t##n = 7;", "int a = 1; { T(0) T(1) r = a; }", 1),
    "a field as an argument": (
        "#define GET(s, f) ((s).f)\nstruct s { int x; };",
        "int x = 2; struct s v = {x}; r = GET(v, x);",
        2,
    ),
    "a name made a string": (
        "#define LEN(x) sizeof(#x)",
        "int abc = 0; r = LEN(abc+abc) + abc;",
        8,
    ),
    "a pointer macro": ("#define INT int", "INT a = 1, *b = &a; *b = 2; r = a;", 2),
    "conditional lines": ("", "int a = 1;\n#if 0\n a = 2;\n#else\n a += 5;\n#endif\n r = a;", 6),
    "a cast or a difference": (
        "#include <sys/types.h>",
        "int b = 3; r = (off_t) -b * 2 + (off_t) (b);",
        -3,
    ),
    "a declaration or a call": (
        "#include <sys/types.h>",
        "long m[1][2] = {{4, 5}}; int p = 1; { off_t (*p)[2] = m; r = p[0][1]; } r += p;",
        6,
    ),
    "a static named before it is declared": (
        'int seven(void) __attribute__((alias("real"))); static int real(void) { return 7; }',
        "r = seven();",
        7,
    ),
    "a local enum": ("", "int N = 1; { r = N; enum { N = 5 }; int k = N; r += k; }", 6),
    "a local typedef": ("", "int n = 2; typedef int V[n]; n = 9; V v; r = sizeof v;", 8),
    "a variable length": ("", "int n = 2; n += 1; int v[n]; n = 9; r = sizeof v;", 12),
    "an extern in a block": ("int k = 4;", "int k = 1; { extern int k; r = k; } r += k;", 5),
    "a switch": (
        "",
        "for (int i = 0; i < 4; ++i) switch (i) { int t; case 0: t = 1; r += t; case 1: r += 10;"
        " break; default: continue; }",
        21,
    ),
    "signs": ("", "int a = 2, b = 3; r = a - -b + - -a - (a - b) + +b; r += a-- - --b;", 11),
    "declarators": (
        "static int one(void) { return 1; } static int (*pick(int n))(void) { return one; }",
        "int m[2][2] = {{1, 2}, {3, 4}}, (*row)[2] = m + 1, (*f)(void) = pick(0);"
        " r = (*row)[1] + f();",
        5,
    ),
    "commas and literals": ("", "int a = (1, 2), *p = (int[]){a, 3}; r = a ? (a, p[1]) : 0;", 3),
    "complex numbers": ("#include <complex.h>", "double complex z = 2 * I; r = creal(z * z);", -4),
    "a statement as a value": ("", "int a = 2; r = ({ int b = a; b * 3; });", 6),
    "a generic selection": ("", "float a = 1; r = _Generic(a, float: 1, default: 2);", 1),
    "offsetof": (
        "#include <stddef.h>\nstruct s { int a, b; };",
        "int b = 1; r = offsetof(struct s, b) + b;",
        5,
    ),
    "attributes": (
        "struct __attribute__((packed)) s { char c; int i; };\n"
        "__attribute__((noinline)) static int h(int x __attribute__((unused))) { return 1; }",
        "_Alignas(32) int a = 1; char b[2] __attribute__((aligned(64))), c = 0;"
        " r = sizeof(struct s) + __alignof__(b) + h(a) + c;",
        70,
    ),
    "cleanup": (
        "static int seen; static void note(int *p) { seen = seen * 10 + *p; }",
        "{ int b __attribute__((cleanup(note))) = 2;"
        " int a __attribute__((cleanup(note))) = 1; } r = seen;",
        12,
    ),
    "its own name": ("static int helper(void) { return sizeof __func__; }", "r = helper();", 7),
    "OpenMP clauses": (
        "",
        "int i, dynamic = 2, max = 0, parallel = 1, sum = 0;\n"
        "#pragma omp parallel for private(i) schedule(dynamic, dynamic) reduction(max:max)"
        " reduction(+:sum) num_threads(parallel) default(none) shared(dynamic)\n"
        "for (i = 0; i < 5; i = i + 1) { max = i > max ? i : max; sum += i; } r = max + sum;",
        14,
    ),
    "OpenMP loops that count down": (
        "",
        "int m = 1;\n#pragma omp parallel for collapse(2) reduction(+:r)\n"
        "for (int i = 4; i > m; i--) for (int j = 5; j >= i; j--) r += j;",
        35,
    ),
    "an atomic capture": (
        "",
        "int x = 1, v;\n#pragma omp atomic capture\n{ v = x; x = x + (r + 2); } r = 10 * v + x;",
        13,
    ),
    "a pragma about parameters": (
        "#pragma omp declare simd uniform(step)\nint add(int x, int step) { return x + step; }",
        "r = add(1, 2);",
        3,
    ),
    "a macro as a loop's condition": (
        "#define MORE i < 3",
        "int i; for (i = 0; MORE; i++) r += i;",
        3,
    ),
    "a macro as a cast": (
        "typedef double real;\n#define REAL real",
        "int b = 3; r = (REAL)(b) / 2 * 4 + (REAL) -b / 2 * 40;",
        -54,
    ),
    "a macro for static": (
        "#define KEPT static\nstatic int h(void) { KEPT int t; return ++t; }",
        "int a[2]; a[1] = h(); a[0] = h(); r = 10 * a[0] + a[1];",
        21,
    ),
    "a macro for extern": ("#define EXTERN extern\nint k = 4;", "EXTERN int k; r = k;", 4),
    "a macro defined after a call": (
        "#include <stdlib.h>\nint h(void) { int a[2]; srand(1); a[1] = rand(); a[0] = rand();"
        " srand(1); return a[1] == rand(); }\n#define rand() (4)",
        "r = h() + rand();",
        5,
    ),
    "a label as an argument": (
        "#define DO(s) do { s; } while (0)",
        "int x = 1; DO(x: r += x); if (r < 3) goto x;",
        3,
    ),
    "a negative macro as an index": ("#define M -1", "int a[] = {4, 5}; r = (M)[a + 1];", 4),
    "commas in a macro's argument": (
        "#include <assert.h>",
        "int i = 1, a[2] = {1, 2}; assert(((int[]){1, 2})[i]); assert(a[(r++, i)]);",
        1,
    ),
    "a function and not its macro": ("#include <tgmath.h>", "r = sizeof((sqrt)(2.0f));", 8),
    "a struct completed after its typedef": (
        "typedef struct s S; struct s { int a, b; }; S v = {1, 2};",
        "r = v.b;",
        2,
    ),
    "a tag declared again": (
        "struct s { int a; };",
        "struct s; struct s *p; struct s { int b, c; }; r = sizeof *p;",
        8,
    ),
    "a function through a typedef": (
        "int seven(void) { return 7; }",
        "typedef int F(void); F seven; r = seven();",
        7,
    ),
    "a parameter's bound with an effect": (
        "int g = 1; static int h(int a[g++]) { return 1; }",
        "int a = g, b = h(0), c = g; r = 100 * a + 10 * c + b;",
        121,
    ),
    "two names for one variable": (
        'int g = 1; extern int h __attribute__((alias("g")));',
        "h = 3; g = 2; r = h; g = 5; h = 4; r += 10 * g;",
        42,
    ),
    "text beyond ASCII": ("", 'int \xe9 = 2; r = \xe9 * sizeof "\xe9\u2028{";', 14),
    "joined lines": ("#define TWO \\\n 2", "int a\\\nb = TWO; // gone \\\n ab = 5;\n r = ab;", 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_canonical_form_means_the_same(name, tmp_path):
    before, body, right = PROGRAMS[name]
    text = (
        f"#include <math.h>\n#include <stdio.h>\n{before}\n"
        f'int main(void) {{ /* why */ int r = 0; {body} printf("%d", r); }}'
    )
    canonical = canonicalize(text, entry_points=["main"])
    assert "why" not in canonical
    assert c_code.output_of(canonical, tmp_path, "-fopenmp") == str(right)
    assert canonicalize(canonical, entry_points=["main"]) == canonical


def test_unknown_types_and_qualifiers_survive():
    text = """FUNC_PREFIX void f(const real_t *RESTRICT const in, Mat mat, __m256d *out) {
        Vec *v = (Vec *) mat; out[0] = (__m256d) in[0]; free(v); }"""
    assert canonicalize(text) == (
        "FUNC_PREFIX void f(const real_t *RESTRICT const p0, Mat p1, __m256d *p2)\n"
        "{\n  Vec *t0 = (Vec *) p1;\n  p2[0] = (__m256d) p0[0];\n  free(t0);\n}\n"
    )


def test_an_unknown_qualifier_may_mean_extern():
    assert "PETSC_EXTERN int k;" in canonicalize("int f(void) { PETSC_EXTERN int k; return k; }")


def test_names_in_pragmas_follow_their_variables():
    text = "void f(double *u, int n) {\n#pragma omp simd aligned(u:32) if(n > 8)\nwhile (n) n--; }"
    assert "#pragma omp simd aligned(p0:32) if(p1 > 8)\n  while (p1)" in canonicalize(text)


def test_a_pragma_under_a_condition_is_still_a_pragma():
    lines = "#ifdef _OPENMP\n#pragma omp simd aligned({}:32)\n#endif\n"
    text = "void f(double *u) {\n" + lines.format("u") + "for (;;) *u = 1; }"
    assert lines.format("p0") + "  for (;;)" in canonicalize(text)


def test_only_the_arguments_that_a_macro_spells_keep_their_names():
    text = "#define STOP(S, T) T->S = end_##S;\nvoid f(struct s *all, int lap) { STOP(lap, all) }"
    assert "(struct s *p0, int lap)\n{\n  STOP(lap, p0)\n" in canonicalize(text)


@pytest.mark.parametrize("use", ["n = I;", "\n#pragma omp parallel CLAUSES\n n = 1;", "Vec v;"])
def test_any_undeclared_name_may_be_a_quoted_headers_macro(use):
    assert "void f(int n)" in canonicalize(f'#include "mine.h"\nvoid f(int n) {{ {use} }}')


def test_only_a_function_that_may_use_a_quoted_headers_macro_keeps_its_names():
    text = (
        '#include "mine.h"\nint f(int n) { return SCALED; } double g(double x) { return sin(x); }'
    )
    canonical = canonicalize(text)
    assert "int f(int n)" in canonical
    assert "double g(double p0)" in canonical


@pytest.mark.parametrize(
    "messy",
    [
        "int f(int x)\r\n{\r\n\treturn x;\r\n}",
        "\ufeffint f(int x) { return x; } // caf\xe9",
        "int f(int x) /* a */\r{ return/**/x; }\n\n",
    ],
)
def test_line_ends_marks_and_comments_do_not_matter(messy):
    assert canonicalize(messy) == "int f(int p0)\n{\n  return p0;\n}\n"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "The kernel f(x) {see above} is fast.",
        "def f(x):\n    return g(x) {1: 2}",
        '{"source": "int f(void) { return 1; }"}',
        "function f() { return 1; }",
        "template <typename T> T f(T x) { return x; }",
        "void f(double &x) { x = 1; }",
        "void f(double x) { Real &y = x; }",
        "#include <cmath>\ndouble f(double x) { return x; }",
        "double f(double x) { auto y = std::sin(x); return y; }",
        "__global__ void f(double *x) { x[threadIdx.x] = 1; }",
        "for (int i = 0; i < n; ++i) { a[i] = 0; }",
        "int f(int x);  struct s { int a; };",
        "int f(int x) { return x; ",
        "int f(int x) { return x; } /* open",
        "int f(int x) { double t[2] = {1.0,, 2.0}; return x; }",
        "int f(int x) { return __LINE__; }",
        "int f(int *x) { return x[0] _Alignas(16); }",
        "int f(x) int x; { return x; }",
        "void f(double _Complex z) { { __real__ z = 2; } }",
        "int f(int rem) { return __builtin_offsetof(div_t, rem); }",
        "#define AT(x) (x + r)\nint f(int *a, int r) { return AT(a<:1:>); }",
        "#define OPEN {\nint f(int x) { if (x) OPEN return x; } }",
        "int f(int x) { return " + "(" * 2000 + "x" + ")" * 2000 + "; }",
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_complete_c_is_returned_as_it_is(text):
    assert canonicalize(text) is text
