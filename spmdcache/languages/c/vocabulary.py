"""The names whose meaning is known without reading a header."""

from __future__ import annotations


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESTRICT = words("restrict __restrict __restrict__")
NUMBER_KEYWORDS = words("char short int long signed unsigned _Bool __int128 float double _Complex")
TYPE_KEYWORDS = NUMBER_KEYWORDS | {"void"}
TAG_KEYWORDS = words("struct union enum")
ATTRIBUTES = words("__attribute__ __attribute __declspec _Alignas alignas")
#: The words of attributes that mean the same wherever their declaration stands.
PLAIN_ATTRIBUTES = ATTRIBUTES | {
    spelling
    for name in words("aligned always_inline cold const flatten hot noinline nothrow pure unused")
    for spelling in (name, f"__{name}__")
}
VOLATILE = words("volatile __volatile__ _Atomic")
STORAGE = words("static extern register _Thread_local __thread")
#: Specifiers that do not change what reading or writing a variable does.
HARMLESS = RESTRICT | STORAGE | words("const inline __inline __inline__ _Noreturn")
SPECIFIERS = HARMLESS | VOLATILE | TYPE_KEYWORDS | TAG_KEYWORDS | {"typedef"}
KEYWORDS = SPECIFIERS | words(
    """break case continue default do else for goto if return sizeof switch while
    _Alignof _Generic offsetof"""
)

NUMBER_TYPES = words(
    """bool size_t ssize_t ptrdiff_t intptr_t uintptr_t intmax_t uintmax_t
    PetscInt PetscInt32 PetscInt64 PetscBLASInt PetscMPIInt PetscBool PetscErrorCode
    float_t double_t _Float16 __float128 PetscScalar PetscReal PetscComplex"""
) | {
    f"{sign}int{speed}{bits}_t"
    for sign in ("", "u")
    for speed in ("", "_fast", "_least")
    for bits in (8, 16, 32, 64)
}
NUMBERS = NUMBER_KEYWORDS | NUMBER_TYPES | {"complex"}
INTEGERS = NUMBERS - words(
    """float double complex _Complex float_t double_t _Float16 __float128
    PetscScalar PetscReal PetscComplex"""
)

CONSTANTS = words(
    """true false I _Complex_I INFINITY NAN HUGE_VAL HUGE_VALF
    M_E M_LOG2E M_LOG10E M_LN2 M_LN10 M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI M_SQRT2 M_SQRT1_2
    DBL_EPSILON DBL_MAX DBL_MIN FLT_EPSILON FLT_MAX FLT_MIN PETSC_PI PETSC_TRUE PETSC_FALSE
    INT_MAX INT_MIN UINT_MAX LONG_MAX LONG_MIN INT32_MAX INT32_MIN INT64_MAX INT64_MIN SIZE_MAX"""
)
INTEGER_CONSTANTS = words("true false PETSC_TRUE PETSC_FALSE") | {
    name for name in CONSTANTS if name.startswith(("INT", "UINT", "LONG", "SIZE"))
}
#: Macros that paste a suffix to their argument, which therefore stays as it is written.
LITERAL_MACROS = frozenset(f"{u}INT{bits}_C" for u in ("", "U") for bits in (8, 16, 32, 64, "MAX"))

#: They touch no memory but `errno`. Not `lgamma`, which sets `signgam`.
PURE_FUNCTIONS = words("abs labs llabs isnan isinf isfinite signbit CMPLX CMPLXF CMPLXL") | {
    name + suffix
    for name in words(
        """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2
        expm1 fabs fdim floor fma fmax fmin fmod hypot ldexp llrint llround log log10 log1p log2
        logb lrint lround nearbyint nextafter pow remainder rint round scalbn sin sinh sqrt tan tanh
        tgamma trunc j0 j1 jn y0 y1 yn
        cabs cacos cacosh carg casin casinh catan catanh ccos ccosh cexp cimag clog conj cpow cproj
        creal csin csinh csqrt ctan ctanh"""
    )
    for suffix in ("", "f", "l")
}

#: loopy defines its integer divisions through this macro, where we do not see them.
LOOPY_MACRO = "LOOPY_CALL_WITH_INTEGER_TYPES"
LOOPY_DIVISIONS = frozenset(
    f"loopy_{operation}{sign}_int{bits}"
    for operation in ("floor_div", "mod")
    for sign in ("", "_pos_b")
    for bits in (8, 16, 32, 64)
)

#: Clauses that, short of a modifier and its colon, hold only expressions.
OPENMP_EXPRESSIONS = words(
    """aligned collapse copyin copyprivate final firstprivate flush if lastprivate nontemporal
    num_teams num_threads priority private safelen shared simdlen thread_limit threadprivate"""
)

#: Clauses that hold a list of variables in any order: alone, or before or after a colon.
OPENMP_LISTS = words(
    """copyin copyprivate firstprivate flush has_device_addr is_device_ptr lastprivate nontemporal
    private shared threadprivate uniform use_device_addr use_device_ptr"""
)
OPENMP_LISTS_BEFORE_COLON = words("aligned linear")
OPENMP_LISTS_AFTER_COLON = words("depend in_reduction lastprivate map reduction task_reduction")
#: Clauses whose order among each other means nothing.
OPENMP_SHARING = words("aligned copyin firstprivate lastprivate linear private reduction shared")

#: Headers that may be included in any order.
STANDARD_HEADERS = frozenset(
    f"{name}.h"
    for name in words(
        """assert complex ctype errno fenv float inttypes limits locale math setjmp signal stdalign
        stdarg stdatomic stdbool stddef stdint stdio stdlib string tgmath threads time wchar wctype
        strings unistd sys/time sys/types omp emmintrin immintrin pmmintrin xmmintrin"""
    )
)
#: Headers whose macros behave like constants and functions, even when included in quotes.
SYSTEM_HEADERS = frozenset(
    f"{name}.h"
    for name in words(
        """assert complex ctype errno fenv float inttypes limits math signal stdalign stdarg stdbool
        stddef stdint stdio stdlib string tgmath time unistd sys/time omp mpi ufcx
        emmintrin immintrin pmmintrin xmmintrin"""
    )
)

#: With one of these the text is CUDA or OpenCL, or its meaning depends on what we would change.
REFUSED = words(
    """__global__ __device__ __host__ __shared__ __constant__ __kernel __global __local
    __LINE__ __COUNTER__ asm __asm __asm__ auto __auto_type typeof __typeof __typeof__
    typeof_unqual __typeof_unqual__ __real __real__ __imag __imag__ __extension__ __label__
    __builtin_offsetof <: <% %:"""
)
#: Keywords of other languages, which would otherwise pass for the name of a type.
NOT_TYPES = words(
    "class def fn func function import let namespace new package template typename using var"
)
