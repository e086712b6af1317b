"""The names of the standard library and of known hosts.

A file may use these without declaring them. If they are macros, they mention none of its variables.
Names that people also give their own macros are left out, such as `min`, `index` and `MatAt`.
"""

from __future__ import annotations

import re

from spmdcache.languages.c import vocabulary

_STANDARD = """
    NULL errno EDOM ERANGE EINVAL ENOMEM assert static_assert alignof __alignof__ unreachable
    __func__ __FUNCTION__ __PRETTY_FUNCTION__ __FILE__ va_list va_start va_end va_copy
    FILE EOF stdin stdout stderr fopen fclose fflush fread fwrite fseek ftell rewind feof ferror
    SEEK_(SET|CUR|END) v?(f|s|sn)?(printf|scanf) f?(put|get)[cs] putchar getchar perror
    malloc calloc realloc free aligned_alloc posix_memalign alloca abort _Exit exit atexit getenv
    EXIT_(SUCCESS|FAILURE) s?rand s?random [ds]rand48 RAND_MAX qsort bsearch l{0,2}div(_t)?
    ato(f|i|l|ll) strto(d|f|ld|u?ll?) mem(cpy|move|set|cmp|chr) strn?(len|cpy|cat|cmp|dup)
    str(r?chr|str|c?spn|tok|error) is(alnum|alpha|digit|lower|print|punct|space|upper|xdigit)
    to(lower|upper) time time_t difftime clock clock_t CLOCKS_PER_SEC clock_gettime
    CLOCK_(MONOTONIC|REALTIME) gettimeofday timeval timespec tv_[nu]?sec
    (u|nano)?sleep getpid off_t pid_t wchar_t max_align_t signal raise SIG(ABRT|FPE|INT|SEGV|TERM)
    (frexp|modf|remquo|lgamma|nan|ilogb|scalbln|nexttoward|sincos|exp10)[fl]? fpclassify signgam
    is(normal|unordered|lessgreater|(less|greater)(equal)?) FP_(NAN|INFINITE|ZERO|(SUB)?NORMAL)
    fe(get|set)(round|env) fe(clear|test|raise|hold|enable|disable|get)except fenv_t
    FE_(INVALID|DIVBYZERO|(OVER|UNDER)FLOW|INEXACT|ALL_EXCEPT|TONEAREST|TOWARDZERO|(UP|DOWN)WARD)
    (FLT|L?DBL)_(MIN|MAX|EPSILON|DIG|MANT_DIG|TRUE_MIN|RADIX|M(IN|AX)(_10)?_EXP) HUGE_VALL
    CHAR_BIT ([SU]?CHAR|U?SHRT|U?L?LONG|U?INT(8|16|32|64|PTR|MAX)|PTRDIFF)_M(IN|AX)
    PRI[diux](8|16|32|64) atomic_(load|store|exchange|fetch_|compare_exchange_|thread_fence)\\w*
    memory_order_\\w+ __(builtin|atomic|sync)_\\w+ omp_\\w+ _mm(256|512)?_\\w+ _MM_\\w+ __m\\d+[di]?
"""
# `PetscOptionsInt` and its like mention the variable `PetscOptionsObject`.
_HOSTS = """
    MPI_\\w+ PETSC_\\w+ Petsc(?!Options)[A-Z]\\w* CHKERRQ SETERRQ (ADD|INSERT|MAX|MIN)_VALUES
    Mat Vec DM IS KSP InsertMode (Mat|Vec)(Set|Get)Values?(Blocked)?(Local|Stencil)?
    (Vec|MatDense)(Get|Restore)Array(Read|Write)? MatAssembly(Begin|End) MAT_(FINAL|FLUSH)_ASSEMBLY
    (BLAS|LAPACK)[a-z0-9]+_ cblas_\\w+ LAPACKE_\\w+ ufcx_\\w+ UFCX_\\w+ loopy_\\w+
"""
_STANDARD_NAME, _HOST_NAME = (re.compile("|".join(text.split())) for text in (_STANDARD, _HOSTS))
_LISTED = vocabulary.KEYWORDS | vocabulary.NUMBERS | vocabulary.PURE_FUNCTIONS
_LISTED |= vocabulary.CONSTANTS - {"I"} | vocabulary.LITERAL_MACROS | vocabulary.ATTRIBUTES


def is_library_name(name: str) -> bool:
    return name in _LISTED or bool(_STANDARD_NAME.fullmatch(name)) or is_host_name(name)


def is_host_name(name: str) -> bool:
    return bool(_HOST_NAME.fullmatch(name))
