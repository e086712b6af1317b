"""Directives, OpenMP clauses and stores to fields, which generators often emit from a set."""

import random

import pytest
from support import c_code

from spmdcache import canonicalize, compare
from spmdcache.languages.c import vocabulary

FUNCTION = "\nint f(int n) { return n; }"
STRUCT = "typedef struct { double u, p, a[4], b[4], *q, *r; struct { int x, y; } in; } S;"


def lines(*lines):
    return "\n".join(lines) + FUNCTION, "\n".join(lines[::-1]) + FUNCTION


def clauses(first, second, call=""):
    head = "void f(double *a, double *b, int n) { double x = 1, y = 2, z = 3;\n#pragma omp "
    loop = f"\nfor (int i = 0; i < n; i++) {{ x = i; y = 2 * x; z += y; a[i] = b[i]; {call} }} }}"
    return head + first + loop, head + second + loop


def stores(first, second, types=STRUCT):
    head = f"{types}\nvoid f(S *s, S *t, int i, int j) {{ S own; "
    return f"{head}{first} {second} }}", f"{head}{second} {first} }}"


MERGED = {
    "standard headers": lines("#include <math.h>", "#include<stdint.h>", "#include <complex.h>"),
    "standard headers in quotes": lines('#include "stdlib.h"', '#include "sys/time.h"'),
    "tables and helpers with attributes": lines(
        "static const int t[1] __attribute__((aligned(64))) = {1};",
        "static inline __attribute__((always_inline, unused)) int g(void) { return 2; }",
    ),
    "a qualifier that is a macro": stores(
        "s->u = 0;", "s->p = 1;", "#define R restrict\ntypedef struct { double *R q, u, p; } S;"
    ),
    "macros": lines("#define NX 4", "#define NY 5", "#undef NZ"),
    "a macro that uses another": lines("#define N 4", "#define M (2 * N)", "#define AT(i) (i)"),
    "macros that use each other": lines("#define A B", "#define B A"),
    "fields": stores("s->u = 0;", "s->p = 1;"),
    "a field that is read": stores("s->u += s->a[i];", "s->p = s->a[j];"),
    "fields of a local": stores("own.u = 0;", "own.p = 1;"),
    "fields of any two elements": stores("s[i].u = 0;", "s[j].p = 1;"),
    "arrays as fields": stores("s->a[i] = 0;", "s->b[j] = 1;"),
    "cells of one field": stores("s->a[i] = 0;", "s->a[i + 1] = 1;"),
    "nested fields": stores("s->in.x = 0;", "s->in.y = 1;"),
    "pointers as fields": stores("s->q = 0;", "s->r = 0;"),
    "a tag": stores("s->u = 0;", "s->p = 1;", "typedef struct T S; struct T { double u, p; };"),
}
CLAUSES = {
    "private": clauses("parallel for private(x, y)", "parallel for private( y,x )"),
    "reduction": clauses("simd reduction(+: y, z)", "simd reduction(+:z,y)"),
    "aligned": clauses("simd aligned(a, b: 32)", "simd aligned(b, a: 32)"),
    "sections": clauses("target map(to: a[0:n], b[:n])", "target map(to: b[:n], a[0:n])"),
    "clauses": clauses("for private(x) reduction(+:z)", "for reduction(+:z) private(x)"),
    "names that stay": clauses("for private(x, y)", "for private(y, x)", "UNKNOWN(z);"),
}
APART = {
    "your own headers": lines('#include "a.h"', '#include "b.h"'),
    "a header that is not standard": lines("#include <mine.h>", "#include <math.h>"),
    "constructors": lines(
        *(
            f"static __attribute__((cold, constructor)) void g{n}(void) {{ exit({n}); }}"
            for n in "12"
        )
    ),
    "a macro that a header may read": lines("#define NDEBUG", "#include <assert.h>"),
    "two lines about one macro": lines("#define N 4", "#undef N"),
    "a condition between macros": tuple(
        f"#define {a} 1\n#ifdef A\n#define C 1\n#endif\n#define {b} 1{FUNCTION}"
        for a, b in ("AB", "BA")
    ),
    "another clause": clauses("for private(x) shared(y)", "for private(y) shared(x)"),
    "a vector of indices": clauses("ordered depend(sink: x, y)", "ordered depend(sink: y, x)"),
    "a list of sizes": clauses("tile sizes(4, 8)", "tile sizes(8, 4)"),
    "one field": stores("s[i].u = 0;", "s[j].u = 1;"),
    "a field that the other reads": stores("s->u = s->p;", "s->p = 1;"),
    "two pointers": stores("s->u = 0;", "((S *) &s->u)->u = 1;"),
    "the whole struct": stores("*s = own;", "s->p = 1;"),
    "the whole of a field": stores("s->in = own.in;", "s->in.x = 1;"),
    "what fields point to": stores("s->q[0] = 0;", "s->r[0] = 1;"),
    "a pointer that moves": stores("s->u = 0;", "s = t;"),
    **{
        name: stores("s->u = 0;", "s->p = 1;", types)
        for name, types in {
            "a union": "typedef union { double u, p; } S;",
            "a union without a name": "typedef struct { union { double u, p; }; } S;",
            "a header's type": "#include <mine.h>\nstruct other { double u, p; };",
            "a doubtful definition": "#ifdef A\ntypedef struct { double u, p; } S;\n#endif",
            "a field that is a macro": "#define p u\ntypedef struct { double p; } S;",
            "volatile fields": "typedef struct { volatile double u, p; } S;",
        }.items()
    },
    "a union that hides the struct": tuple(
        f"struct s {{ int u, p; }}; int f(void) {{ typedef union {{ int u, p; }} s; s v; {body} }}"
        for body in ("v.u = 0; v.p = 1; return v.u;", "v.p = 1; v.u = 0; return v.u;")
    ),
}


@pytest.mark.parametrize("name", MERGED | CLAUSES)
def test_an_order_that_means_nothing_is_repaired(name):
    first, second = (MERGED | CLAUSES)[name]
    assert compare(first, second).kind == (
        "operand-order" if name in CLAUSES else "statement-order"
    )
    assert canonicalize(first) == canonicalize(second) == canonicalize(canonicalize(first))


@pytest.mark.parametrize("name", APART)
def test_an_order_that_may_matter_stays(name):
    first, second = APART[name]
    assert compare(first, second).kind == "different"
    assert canonicalize(first) != canonicalize(second)


@pytest.mark.parametrize("clause", ["reduction(+ . : ", "private(x) reduction(+:  [ y, "])
def test_a_malformed_clause_stays_as_it_is(clause):
    canonical = canonicalize(clauses(f"for {clause}z)", "")[0])
    assert " ".join(clause.split()).rpartition(" reduction")[2] in canonical
    assert canonicalize(canonical) == canonical


def test_the_evidence_names_the_directives_that_moved():
    found = compare(*MERGED["macros"])
    assert found.lines == ("#define NX 4", "#undef NZ")


def test_a_macro_follows_those_that_it_uses():
    text = canonicalize("#define A (2 * Z)\n#define Z 4\nint f(int n) { return A * n; }")
    assert text.startswith("#define Z 4\n#define A (2 * Z)\n")


def test_the_standard_headers_do_compile_to_one_program_in_any_order():
    names = [name for name in sorted(vocabulary.STANDARD_HEADERS) if "intrin" not in name]
    code = set()
    for seed in range(4):
        includes = "".join(f"#include <{name}>\n" for name in names)
        code.add(c_code.machine_code(includes + "double f(float x) { return sqrt(x); }", "-O1"))
        random.Random(seed).shuffle(names)
    assert (
        len({text.partition(".cfi_startproc")[2].partition(".cfi_endproc")[0] for text in code})
        == 1
    )
