"""What C++, CUDA, HIP and OpenCL add to C, as far as kernels use it.

Most of their keywords can be described as macros of C, and are then read as a file's own are.
They are printed as they are written, since macros are never expanded.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.libraries import is_library_name
from spmdcache.languages.c.vocabulary import words

#: Stands for `::` among tokens. It is made of letters, so that a qualified name is one word.
SCOPE = "\u02d0\u02d0"
#: Stands for the constructor, which is no type.
DIM3 = f"dim3{SCOPE}dim3"
AXES = words("x y z")
KERNELS = words("__global__ __kernel kernel")
CASTS = words("static_cast reinterpret_cast const_cast")
#: OpenCL also takes these without underscores. They are common names, so they go by position.
BARE_QUALIFIERS = words("kernel global local constant private read_only write_only read_write")
#: Members of the types that their headers define, other than the components of a vector.
MEMBERS = words("real imag sync size thread_rank block_rank num_threads")
#: Functions that glibc and CUDA declare unasked. Users also give these names to their macros.
_UNASKED = """
    (gamma|drem|finite|significand|scalb|roundeven|next(up|down)|r?norm)[fl]? ffsl{0,2} lerp"""
#: `throw e;` and `delete p;` would read as declarations.
_REFUSED_IN_CPP = words("operator throw delete co_await co_return co_yield")


@dataclass(frozen=True)
class Dialect:
    #: Types may have constructors and operators, and functions overloads.
    is_cpp: bool = False
    #: Its compilers fuse a product and a sum unless they are told not to.
    fuses: bool = False
    #: Definitions that stand for its keywords, attributes, constants and types of numbers.
    macros: tuple[str, ...] = ()
    #: Its own among the words that are refused in C.
    allowed: frozenset[str] = frozenset()
    #: Types that are not numbers, and have no constructor with an effect.
    vectors: frozenset[str] = frozenset()
    #: What tells a thread who it is, as in `threadIdx.x` and `get_global_id(0)`.
    indices: frozenset[str] = frozenset()
    #: Patterns of its functions that touch no memory, of its other names, and of its headers.
    pure: str = ""
    names: str = ""
    headers: str = ""

    def __bool__(self) -> bool:
        return self is not C

    def __or__(self, other: Dialect) -> Dialect:
        return Dialect(
            self.is_cpp or other.is_cpp,
            self.fuses or other.fuses,
            self.macros + other.macros,
            self.allowed | other.allowed,
            self.vectors | other.vectors,
            self.indices | other.indices,
            f"{self.pure} {other.pure}",
            f"{self.names} {other.names}",
            f"{self.headers} {other.headers}",
        )

    @property
    def refused(self) -> frozenset[str]:
        return vocabulary.REFUSED - self.allowed | (_REFUSED_IN_CPP if self.is_cpp else set())

    def is_pure(self, name: str) -> bool:
        return _unqualified(name) in vocabulary.PURE_FUNCTIONS or _matches(self.pure, name)

    def knows(self, name: str) -> bool:
        """Whether a file may use this name without declaring it, as it may a library's."""
        is_listed = name in self.vectors or name in self.indices or _matches(self.names, name)
        return is_listed or self.is_pure(name) or is_library_name(_unqualified(name))

    def may_declare(self, name: str) -> bool:
        """Whether a file's own function of this name may overload or replace a library's."""
        return self.knows(name) or (self.is_cpp and _matches(_UNASKED, name))

    def is_self_contained(self, header: str) -> bool:
        """Whether `#include header` means the same before and after any other such line."""
        name = header[1:-1]
        is_standard = name in vocabulary.STANDARD_HEADERS
        is_standard &= header[0] == "<" or name in vocabulary.SYSTEM_HEADERS
        return is_standard or _matches(self.headers, header)


def _unqualified(name: str) -> str:
    return name.removeprefix(f"std{SCOPE}")


def _matches(patterns: str, name: str) -> bool:
    return bool(patterns and _compiled(patterns).fullmatch(name))


@functools.cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.replace("::", SCOPE).split()))


def _defined(names: str, body: str = "") -> tuple[str, ...]:
    return tuple(f"#define {name.replace('::', SCOPE)} {body}" for name in names.split())


def _vectors(sizes: str, more: str) -> frozenset[str]:
    integers = [f"{sign}{name}" for sign in ("", "u") for name in ("char", "short", "int", "long")]
    return frozenset(name + size for name in integers + more.split() for size in sizes.split())


C = Dialect()

_STANDARD_INTEGERS = [
    name for name in vocabulary.NUMBER_TYPES & vocabulary.INTEGERS if "_t" in name
]
_CPP = Dialect(
    is_cpp=True,
    macros=(
        *_defined("constexpr", "const"),
        *_defined(" ".join(f"std::{name}" for name in _STANDARD_INTEGERS), "long"),
    ),
    allowed=words("auto"),
    pure="std::(min|max|clamp)",
    names="""
        auto nullptr PS_FP\\d+_\\w+ pystencils::runtime::\\w+
        std::((fill|copy)(_n)?|swap|lerp|beta|expint|riemann_zeta|cyl_bessel_[ijk])""",
    headers="""
        <(cuda/std/)?c(assert|ctype|errno|fenv|float|inttypes|limits|math|std(arg|def|int|io|lib))>
        <(cstring|ctime|algorithm|array|complex|iostream|limits|memory|numeric|string|utility)>
        <(type_traits|vector)> "pystencils_runtime/[\\w.]+" """,
)

_CUDA = Dialect(
    fuses=True,
    macros=(
        *_defined("__global__ __device__ __host__ __forceinline__ __noinline__ __grid_constant__"),
        *_defined("__shared__ __constant__ __managed__", "static"),
        *_defined("__launch_bounds__(...) __align__(...) __maxnreg__(...)", "__attribute__(())"),
        *_defined("warpSize", "32"),
    ),
    allowed=words("__global__ __device__ __host__ __shared__ __constant__"),
    vectors=_vectors("1 2 3 4", "float double longlong ulonglong")
    | words("dim3 __half __half2 half2 cuComplex cuFloatComplex cuDoubleComplex")
    | words("__nv_bfloat16 __nv_bfloat162 hipComplex hipFloatComplex hipDoubleComplex"),
    indices=words("threadIdx blockIdx blockDim gridDim"),
    pure="""
        u?(ll)?(min|max) (r(sqrt|cbrt|hypot)|(sin|cos)pi|erf(c?inv|cx)|normcdf(inv)?)f? fdividef?
        __[fd](add|sub|mul|div|rcp|r?sqrt|maf?)_r[nzud] __(fdivide|saturate|sin|cos|tan|pow)f
        __(exp|log)(2|10)?f __(popc|clz|ffs|brev)(ll)? __u?mul(24|hi|64hi) __\\w+_as_\\w+
        __(floats?|double|half|halves|bfloat16|lows?|highs?|u?short|u?int|u?ll)2\\w+
        make_\\w+[1-4] make_(cu|hip)\\w+ (cu|hip)C[a-z]+ r?norm[34]df? cyl_bessel_i[01]f?
        __(byte_perm|funnelshift_[lr]c?|u?sad|dp4a|u?r?hadd)""",
    names="""
        __sync(threads|warp)\\w* __threadfence\\w* __(shfl|match|reduce)\\w*
        __(all|any|ballot)(_sync)?
        __activemask __ld(g|c[gasv]|lu) __st(wb|c[gs]|wt) __trap __nanosleep __h\\w+ sincospif? half
        __sincosf h2?(r?sqrt|rcp|exp|log|sin|cos) (cu|hip)rand\\w* ushort ulong
        (cg|cooperative_groups)::\\w+
        (unsafeA|a)tomic[A-Z]\\w+ (cuda|hip)[A-Z]\\w+ hip(Thread|Block|Grid)\\w+ CUDART_\\w+
        HIP_KERNEL_NAME __CUDA_ARCH__ clock64 uint dim3::dim3""",
    headers="""
        [<"](cuda(_runtime(_api)?|_fp16|_bf16)?|cuComplex|hip/hip_(runtime|fp16|complex))\\.h[>"]
        [<"](cooperative_groups|curand_kernel|math_constants|device_launch_parameters)\\.h[>"]""",
)

_OPENCL = Dialect(
    fuses=True,
    macros=(
        *_defined("__kernel __global __private __generic __read_only __write_only __read_write"),
        *_defined("__local __constant", "static"),
        *_defined("uchar ushort uint ulong", "unsigned"),
        *_defined("half", "float"),
    ),
    allowed=words("__kernel __global __local"),
    vectors=_vectors("2 3 4 8 16", "half float double"),
    indices=words(
        """get_global_id get_local_id get_group_id get_global_size get_local_size get_num_groups
        get_global_offset"""
    ),
    pure="""
        get_(work_dim|(global|local)_linear_id|(max_|num_)?sub_group\\w+) min max clamp mad mix step
        smoothstep sign degrees radians rsqrt rootn pow[nr] (a?(sin|cos|tan)|atan2)pi m(ax|in)mag
        (native|half)_\\w+ (fast_)?(length|distance|normalize) dot cross (bit)?select any all
        (mul|mad)(24|_hi) (add|sub|mad)_sat r?hadd abs_diff c[lt]z popcount rotate upsample
        (convert|as)_\\w+ is(not)?equal shuffle2?""",
    names="""
        (sub_group_|work_group_)\\w+ barrier (read_|write_)?mem_fence CLK_\\w+ atom(ic)?_\\w+
        memory_scope_\\w+ v(load|store)\\w+ async_work_group_\\w+ wait_group_events prefetch fract
        (read|write|get)_image\\w+ (image[123]d\\w*|sampler|event)_t M_\\w+_F MAXFLOAT
        c(float|double)_\\w+""",
)

#: None of these occurs in C that is understood, outside its strings.
_SIGNS = re.compile(
    r"""(?P<cuda>\b__(?:global|device|host|shared|constant)__\b)
    |(?P<opencl>\b__(?:kernel|global|local)\b|\bkernel\s+(?:void|__attribute__)\b(?!\s*;))
    |(?P<cpp>\bextern\s*"C"|\w::\w|\#[ \t]*include[ \t]*<[\w/]+>)
    |"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)++'""",
    re.VERBOSE,
)
_HINTS = ("__global", "__device__", "__host__", "__shared__", "__constant__", "__kernel", "__local")
_OTHER_HINTS = re.compile(r'"C"|::|kernel\s+(?:void|__attribute__)|include[ \t]*<[\w/]+>')


def may_be_dialect(text: str) -> bool:
    """A quick test, which a comment can mislead."""
    return any(hint in text for hint in _HINTS) or bool(_OTHER_HINTS.search(text))


def dialect_of(code: str) -> Dialect:
    """The dialect of a text without comments. One that is written for several has them all."""
    if not may_be_dialect(code):
        return C
    found = {sign.lastgroup for sign in _SIGNS.finditer(code)}
    parts = [_CPP] * bool(found & {"cpp", "cuda"})
    parts += [_CUDA] * ("cuda" in found) + [_OPENCL] * ("opencl" in found)
    return functools.reduce(Dialect.__or__, parts) if parts else C
