"""Kernels in C++, CUDA, HIP and OpenCL are compared as C is, and returned as they are."""

import re

import loopy as lp
import numpy as np
import pytest
from support import opencl

from spmdcache import canonicalize, compare
from spmdcache.languages.c import compare as c_compare
from spmdcache.languages.canonical import for_caller, for_comparison

CUDA = """#include <cstdint>
#include <cuda_runtime.h>
#define KERNEL extern "C" __global__
#define TID threadIdx.x
struct P { double u, p; };
static __device__ __forceinline__ double NAME_sq(double NAME) { return NAME * NAME; }
static __constant__ double NAME_w[2] = {1, 0.25};
KERNEL void __launch_bounds__(256, 2)
k(const double *__restrict__ a, float4 *v, P *ps, std::size_t n) {
  extern __shared__ double NAME_s[];
  __shared__ __align__(16) float tile[16][17];
  constexpr int N = 4;
  const int NAME = blockIdx.x * blockDim.x + TID;
  if (NAME >= n) return;
  auto q = a[NAME];
  float4 z = v[NAME];
  v[NAME] = make_float4(z.y + float(NAME), 1.f, 2.f, static_cast<float>(q));
  #pragma unroll
  for (int j = 0; j < N; ++j)
    NAME_s[j] = std::sqrt(NAME_sq(a[j])) + reinterpret_cast<const float *>(a)[j] * NAME_w[0];
  __syncthreads();
  ps[NAME].p = __shfl_down_sync(0xffffffff, min(1.0, q), warpSize / 2);
  atomicAdd(&ps->u, NAME_s[1] + tile[threadIdx.y][TID]);
}
extern "C" void run(double *a, int NAME) {
  dim3 block(16, 16);
  k<<<dim3(NAME), block, 32 * sizeof(double)>>>(a, nullptr, nullptr, NAME);
  cudaDeviceSynchronize();
}
"""
WRAPPINGS = {
    "CUDA": CUDA,
    "HIP": """#include "hip/hip_runtime.h"
        __global__ void k(float *a) { int NAME = hipThreadIdx_x; a[NAME] *= 0.25; }
        void run(float *NAME) { hipLaunchKernelGGL(k, dim3(1), dim3(64), 0, 0, NAME); }""",
    "OpenCL": """#pragma OPENCL EXTENSION cl_khr_fp64 : enable
        __kernel void k(__global const float *a, __global float4 *b, __local float *s, uint n) {
          size_t NAME = get_global_id(0);
          float4 v = (float4)(a[NAME], 0.25, 2.0f, M_PI_F);
          s[get_local_id(0)] = dot(v, v) + native_sin(v.s0);
          barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
          b[NAME].xy = v.zw * s[n] + vload2(NAME, a); }""",
    "OpenCL without underscores": """kernel void k(global float *a, constant float *b) {
        local float NAME[4]; int private = get_local_id(0); NAME[private] = 0.25; *a = *NAME; }""",
    'extern "C"': 'extern "C" double f(double NAME) { return 0.25 * NAME; }',
    'a block of extern "C"': """#ifdef __cplusplus\nextern "C" {\n#endif
        double f(double NAME) { return 0.25 * NAME; }\n#ifdef __cplusplus\n}\n#endif""",
    "cooperative groups, halves and cuRAND": """#include <cooperative_groups.h>
        #include <curand_kernel.h>
        namespace cg = cooperative_groups;
        __global__ void k(float *NAME, __nv_bfloat16 h, __half2 g, curandState *state) {
          cg::thread_block block = cg::this_thread_block(); block.sync();
          *NAME = __bfloat162float(h) + __low2float(g) + 0.25 * curand_uniform(state); }""",
    "references": """struct P { float u; };
        __device__ void f(const float3 &NAME, P &p, float *&out) { *out = NAME.x + p.u; }
        __global__ void k(float3 *a, P *p, float *b, int n) { const auto &NAME = a[n & n];
          float &r = b[0]; f(NAME, *p, b); r *= 0.25; }""",
    "other names for types": """#include <cmath>
        using namespace std;
        using real = double;
        #define real4 float4
        struct __align__(8) P { float u, v; };
        __global__ void k(float *NAME, real4 w) { P p = {real(0.25), std::size_t(w.x)};
          *reinterpret_cast<float2 *>(NAME) = make_float2(p.u, uint32_t(p.v)); }
        void run(float *a, real4 w) { dim3 grid(1, 2), NAME(3, 4); k<<<grid, NAME>>>(a, w); }""",
    "an atomic sum in OpenCL": """#define T uint
        kernel void k(float global *a) { union { T u; float f; } NAME, next;
          do { NAME.f = *a; next.f = NAME.f + 0.25; }
          while (atomic_cmpxchg((volatile global T *) a, NAME.u, next.u) != NAME.u); }""",
    "a C++ header": "#include <cmath>\ndouble f(double NAME) { return std::pow(NAME, 0.25); }",
}


def assert_kind(first, second, kind):
    """Strict mode must agree with `compare`, and the caller gets the text itself."""
    assert compare(first, second).kind == kind
    is_mild = kind in ("formatting", "rename", "statement-order", "operand-order")
    assert (for_comparison([first]) == for_comparison([second])) == is_mild
    assert for_caller(first) is first is canonicalize(first)


@pytest.mark.parametrize("name", WRAPPINGS)
def test_a_renaming_is_one_and_a_changed_literal_is_not(name):
    first, second = (WRAPPINGS[name].replace("NAME", new) for new in ("i", "index"))
    assert_kind(first, second, "rename")
    assert compare(first, second).renames["i"] == "index"
    assert_kind(first, second.replace("0.25", "0.5"), "different")
    assert_kind(first, f"// a comment\r\n{first.replace(', ', ' , ')}", "formatting")


def cuda(body, head=""):
    parameters = "double *__restrict__ a, double *__restrict__ b, double x, double y, int n"
    return f"{head}\n__global__ void k({parameters}) {{ __shared__ double s[8]; {body} }}"


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("a[2 * threadIdx.x] = x;", "a[2 * threadIdx.x + 1] = y;", "statement-order"),
        ("a[threadIdx.x] = fmax(x, y);", "b[blockIdx.x] = min(n, 2);", "statement-order"),
        ("a[threadIdx.x] = x;", "a[threadIdx.y + 1] = y;", "different"),
        ("s[0] = x;", "__syncthreads();", "different"),
        ("double t = x * y;", "__syncthreads();", "different"),
        ("double t;", "__syncwarp();", "different"),
        ("a[0] = x;", "__threadfence();", "different"),
        ("a[0] = x;", "atomicAdd(b, y);", "different"),
        ("atomicAdd(a, x);", "atomicAdd(a, y);", "different"),
        ("a[0] = x;", "if (n) b[0] = __shfl_sync(~0u, y, 1);", "different"),
        ("Timer first;", "a[0] = x;", "different"),
    ],
)
def test_nothing_moves_across_a_barrier_or_an_atomic(first, second, kind):
    assert_kind(cuda(f"{first} {second}"), cuda(f"{second} {first}"), kind)


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("a[0] = x * y + b[0];", "a[0] = b[0] + y * x;", "operand-order"),
        ("a[n * n + 4 * blockIdx.x] = x;", "a[4 * blockIdx.x + n * n] = x;", "operand-order"),
        ("a[0] = x * y + b[0] * y;", "a[0] = b[0] * y + x * y;", "summation-order"),
        (
            "double t = x * y; *a = t + x * x;",
            "double t = x * y; *a = x * x + t;",
            "summation-order",
        ),
        ("a[threadIdx.x] = 1;", "a[threadIdx.y] = 1;", "different"),
        ("float2 v; v.x = x; a[0] = v.x;", "float2 v; v.y = x; a[0] = v.x;", "different"),
        ("double t[8]; a[0] = t[0];", "__shared__ double t[8]; a[0] = t[0];", "different"),
        ("*a = *static_cast<int *>(0);", "*a = *reinterpret_cast<int *>(0);", "different"),
        ("*a = atomicAdd<1>(x) * y;", "*a = atomicAdd<1>(x * y);", "different"),
        ("*a = AT(x); x = 1;", "*a = AT(y); y = 1;", "different"),
        *[
            (
                *(f"{head} {body}" for body in (f"{u} = 1; {v} = 2;", f"{v} = 2; {u} = 1;")),
                "different",
            )
            for head, u, v in [
                ("extern __shared__ int u[]; extern __shared__ int v[];", "u[0]", "v[0]"),
                ("double *p = &(n ? x : y);", "*p", "x"),
            ]
        ],
    ],
)
def test_what_a_gpu_can_tell_apart_stays_apart(first, second, kind):
    assert_kind(cuda(first), cuda(second), kind)


def swapped(head, first, second, tail=' extern "C" int f() { return 0; }'):
    return head + first + second + tail, head + second + first + tail


def filled(text, *choices):
    return tuple(text.replace("@", choice) for choice in choices)


APART = {
    "initializers that call": swapped("int next();", "int a = next();", "int b = next();"),
    "initializers that write": swapped("int c;", "int a = c++;", "int b = c;"),
    "initializers that follow a pointer": swapped(
        "extern int a; int c, *p = &a;", "int a = c + 1;", "int b = *p;"
    ),
    "initializers with no sign of C++": swapped(
        "int next();", "int a = next();", "int b = next();", "int f() { return a - b; }"
    ),
    "constructors at file scope": swapped("", "Timer a;", "Timer b;"),
    "a member's constructor": swapped(
        'struct S { Timer t; }; extern "C" void f(int *p) {', "S a;", "*p = 1;", "}"
    ),
    "shared memory behind a macro": swapped(
        "#define L extern __shared__\nL int u[]; L int v[]; __global__ void k() {",
        *("u[0] = 1;", "v[0] = 2;", "}"),
    ),
    "a reference": swapped('extern "C" int f(int x) { int &r = x;', "r = 1;", "x = 2;", "}"),
    "a reference and a copy": filled(
        'extern "C" void f(int x) { int &a = x@ b = x; }', ",", "; int &"
    ),
    "an address that a call takes": swapped(
        'int *at(int &x) { return &x; } extern "C" int f(int x) { int *p = at(x);',
        *("*p = 1;", "x = 2;", "return x; }"),
    ),
    "an initializer in parentheses": filled(
        'int u, v; int y(EDOM * @); extern "C" int f() { return y; }', "u", "v"
    ),
    "throw": filled('extern "C" void f() { throw @; }', "EDOM", "ERANGE"),
    "delete": filled('extern "C" void f() { delete @; }', "u", "v"),
    "a raw string": filled('#define S R"("x@y")"\nextern "C" int f() { return 0; }', " ", "  "),
    "a line's number": filled("int f(void) {@return __builtin_LINE(); }", " ", "\n"),
    "an overload of glibc's": filled(
        'static int @(double x) { return 7; } extern "C" int f() { return @(8); }', "ffs", "g"
    ),
    "an overload of std's": filled(
        'using namespace std; static int @(long x) { return 7; } extern "C" int f() { @(8); }',
        *("arg", "g"),
    ),
    "a vector from a comma": filled(
        "kernel void k(global int2 *p) { *p = (int2) @; }", "(1, 2)", "((1, 2))"
    ),
}


@pytest.mark.parametrize("name", APART)
def test_what_cxx_and_opencl_can_tell_apart_stays_apart(name):
    first, second = APART[name]
    assert compare(first, second).kind == "different"
    assert for_comparison(canonicalize(first)) != for_comparison(canonicalize(second))


@pytest.mark.parametrize("terms", [("p", "q"), ("t[0]", "t[1]")])
def test_products_may_reach_a_sum_through_an_inlined_call_or_an_array(terms):
    text = "__device__ float f(float p, float q) { float t[2] = {p * p, q * q}; return @; }"
    assert_kind(*filled(text, "+".join(terms), "+".join(terms[::-1])), "summation-order")


@pytest.mark.parametrize(
    ("head", "kind"), [("__global__ void k(", "statement-order"), ("kernel void k(", "different")]
)
def test_the_components_of_a_vector_are_fields_where_it_has_no_swizzles(head, kind):
    assert_kind(*swapped(head + "float4 *v) {", "v->x = 1;", "v->y = 2;", "}"), kind)


def test_a_call_stays_on_its_side_of_an_overload():
    old, new = "__device__ int g(double);", "__device__ int g(int x) { return 2; }"
    call = "__global__ void k(int *a) { *a = g(1); }"
    assert_kind(old + call + new, old + new + call, "different")


def test_a_kernel_keeps_the_name_that_it_is_looked_up_by():
    assert_kind(cuda(""), cuda("").replace(" k(", " other("), "different")


@pytest.mark.parametrize(
    "text",
    [
        "template <typename T> __global__ void k(T *NAME) { *NAME = 1; }",
        "__device__ float2 operator+(float2 NAME, float2 b) { return NAME; }",
        "struct F { __device__ int operator()(int NAME) { return NAME; } };",
    ],
)
def test_templates_and_operators_are_not_understood(text):
    assert_kind(text.replace("NAME", "u"), text.replace("NAME", "v"), "different")


def test_a_kernel_that_is_too_large_to_parse_can_still_be_a_renaming(monkeypatch):
    monkeypatch.setattr(c_compare, "MAX_TOKENS", 10)
    first, second = (cuda(f"double {name} = x; a[threadIdx.x] = {name};") for name in "uv")
    assert compare(first, second).renames == {"u": "v"}


def from_loopy(target, i="i", k="k", scale=2, *, atomic=False):
    """A tiled product with a barrier, or sums of columns by an atomic update."""
    body = f"c[{i}, j] = sum({k}, {scale} * a[{i}, {k}] * b[{k}, j]) + sin(a[{i}, j])"
    if atomic:
        body = f"c[0, j] = c[0, j] + sum({k}, {scale} * a[{i}, {k}] * b[{k}, j]) {{atomic}}"
    arrays = [lp.GlobalArg(n, np.float64, "n, n", for_atomic=atomic and n == "c") for n in "abc"]
    domain = f"{{[{i}, j, {k}]: 0 <= {i}, j, {k} < n}}"
    unit = lp.make_kernel(domain, body, [*arrays, ...], target=target, lang_version=(2018, 2))
    unit = lp.split_iname(unit, i, 4, outer_tag="g.0", inner_tag="l.1")
    unit = lp.split_iname(unit, "j", 4, outer_tag="g.1", inner_tag="l.0")
    if not atomic:
        unit = lp.add_prefetch(
            lp.split_iname(unit, k, 4),
            "b",
            [f"{k}_inner", "j_inner"],
            fetch_outer_inames=f"{i}_outer, j_outer, {k}_outer",
            temporary_name=f"{k}_tile",
            default_tag="l.auto",
        )
    with lp.CacheMode(False):
        return lp.generate_code_v2(unit).device_code()


def with_conditions_swapped(text):
    """As loopy does by itself under another hash seed."""
    swapped = re.sub(r"if \((.*) && (.*)\)$", r"if (\2 && \1)", text, flags=re.MULTILINE)
    assert swapped != text
    return swapped


@pytest.mark.filterwarnings("ignore::loopy.diagnostic.LoopyWarning")
@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("target", [lp.CudaTarget, lp.OpenCLTarget])
def test_loopys_gpu_targets(target, atomic):
    text = from_loopy(target(), atomic=atomic)
    assert ("atom" if atomic else "barrier" if "__kernel" in text else "__syncthreads") in text
    assert_kind(text, re.sub(r"(?<![a-z])k(?![a-z])", "m", text), "rename")
    assert_kind(text, with_conditions_swapped(text), "operand-order")
    assert_kind(text, re.sub(r"\b2(\.0)? \* a", r"3\1 * a", text), "different")


@pytest.mark.needs("clinfo")
@pytest.mark.filterwarnings("ignore::loopy.diagnostic.LoopyWarning")
def test_what_is_called_equal_gives_equal_bits_on_pocl():
    text, other = from_loopy(lp.OpenCLTarget()), from_loopy(lp.OpenCLTarget(), "row", "m")
    texts = [text, with_conditions_swapped(other), for_comparison(text), text.replace("2.0", "2.5")]
    assert for_comparison(texts[1]) == texts[2]
    first, *same, changed = opencl.results(texts)
    assert same == [first, first]
    assert changed != first


def from_pystencils(target, name, weight):
    """A stencil and a reduction, each wrapped as pystencils wraps it for CuPy."""
    import pystencils as ps
    import sympy

    source, result = ps.fields("f, g: double[2D]")
    local, total = sympy.Symbol(name), ps.TypedSymbol("total", "double")
    first = ps.Assignment(local, sympy.sqrt(source[1, 0]) + weight * source[0, 1])
    for last in ps.Assignment(result.center, local**2), ps.MaxReductionAssignment(total, local):
        kernel = ps.create_kernel([first, last], target=getattr(ps.Target, target))
        headers = sorted({"<cuda/std/cstdint>", *kernel.required_headers}, reverse=name == "t")
        includes = "".join(f"#include {header}\n" for header in headers)
        yield includes, f'#define RESTRICT __restrict__\nextern "C" {kernel.get_c_code()}'


@pytest.mark.parametrize("target", ["CUDA", "HIP"])
def test_pystencils_gpu_targets(target):
    variants = (from_pystencils(target, *each) for each in [("t", 3), ("xi_0", 3), ("t", 5)])
    for (head, text), (other_head, renamed), (_, changed) in zip(*variants, strict=True):
        assert_kind(text.partition('"C" ')[2], renamed.partition('"C" ')[2], "rename")
        assert_kind(head + text, head + renamed, "rename")
        assert_kind(head + text, other_head + renamed, "statement-order")
        assert_kind(head + text, head + changed, "different")
