"""The environment variables that change what a compiler, a linker or a wrapper makes.

Those that only affect messages, speed or temporary files are left out.
"""

from __future__ import annotations

import functools
import os
import re
import shutil

from spmdcache.native import gpu
from spmdcache.native.command import CompileCommand


def _names(text: str) -> tuple[str, ...]:
    return tuple(re.sub("#.*", "", text).split())


# They count through the headers that are found in them, so that a project can move.
INCLUDE_PATHS = _names("CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH")

# Every build records these.
_ALWAYS = _names("""
    COMPILER_PATH GCC_EXEC_PREFIX LD_RUN_PATH LIBRARY_PATH SDKROOT
    MPICH_CC MPICH_CXX OMPI_CC OMPI_CXX I_MPI_CC I_MPI_CXX PE_ENV CRAY_CPU_TARGET
""")
# The rest of what GCC and GNU ld read.
_GNU = _names("GNUTARGET LDEMULATION SOURCE_DATE_EPOCH MACOSX_DEPLOYMENT_TARGET")

# These are part of the command in all but name, so even a frozen job must have the same.
OPTIONS = _names("""
    CCC_OVERRIDE_OPTIONS CLANG_NO_DEFAULT_CONFIG                                # clang
    OMPI_CPPFLAGS OMPI_CFLAGS OMPI_CXXFLAGS OMPI_LDFLAGS OMPI_LIBS              # Open MPI
    OMPI_MPICC OMPI_MPICXX OMPI_MPICPPFLAGS OMPI_MPICFLAGS OMPI_MPICXXFLAGS     # its older names
    OMPI_MPILDFLAGS OMPI_MPILIBS
    OSHMEM_CC OSHMEM_CXX OSHMEM_CPPFLAGS OSHMEM_CFLAGS OSHMEM_CXXFLAGS OSHMEM_LDFLAGS OSHMEM_LIBS
    MPICC_PROFILE MPICXX_PROFILE PROFILE_INCPATHS PROFILE_PRELIB PROFILE_POSTLIB  # MPICH
    I_MPI_CFLAGS I_MPI_CXXFLAGS I_MPI_LDFLAGS I_MPI_LINK                        # Intel MPI
    I_MPI_CC_PROFILE I_MPI_CXX_PROFILE I_MPI_TRACE_PROFILE I_MPI_CHECK_PROFILE
    __INTEL_PRE_CFLAGS __INTEL_POST_CFLAGS ICCCFG ICPCCFG ICXCFG ICPXCFG        # Intel compilers
    NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN NVCC_WRAPPER_DEFAULT_COMPILER
    HIPCC_COMPILE_FLAGS_APPEND HIPCC_LINK_FLAGS_APPEND
    CCACHE_COMPILER CCACHE_CC
    NIX_CFLAGS_COMPILE NIX_CFLAGS_LINK NIX_LDFLAGS
""")
# These describe an installation, which may differ between login and compute nodes.
_INSTALLATION = _names("""
    OPAL_PREFIX OPAL_DESTDIR OPAL_INCLUDEDIR OPAL_LIBDIR OPAL_PKGDATADIR
    I_MPI_ROOT I_MPI_COMPILER_CONFIG_DIR
    CRAYPE_LINK_TYPE CRAY_ACCEL_TARGET CRAY_ADD_RPATH CRAYPE_NETWORK_TARGET PE_PKGCONFIG_LIBS
    CRAY_CC_VERSION CRAY_MPICH_DIR GCC_PATH
    NVLOCALRC HIP_PLATFORM HIP_CLANG_PATH HCC_AMDGPU_TARGET
    CCACHE_PATH CCACHE_PREFIX CCACHE_PREFIX_CPP CCACHE_CONFIGPATH
""")

_ALL = ("PATH", *INCLUDE_PATHS, *_ALWAYS, *_GNU, *OPTIONS, *_INSTALLATION, *gpu.VARIABLES)
_ENCODED = tuple(map(os.fsencode, _ALL))
_GCC = re.compile(r"(.*-)?(gcc|g\+\+)(-[\d.]+)?")

Snapshot = tuple[bytes | None, ...]


def snapshot() -> Snapshot:
    """The values now. Every memory hit takes one, for which `os.environ.get` is too slow."""
    return tuple(map(os.environb._data.get, _ENCODED))  # type: ignore[attr-defined]


def state(name: str) -> str:
    """What a build records. An empty value counts: it removes a wrapper's own flags."""
    value = os.environ.get(name)
    return "" if value is None else value if name in _ALWAYS else f"={value}"


def read_by(command: CompileCommand) -> tuple[str, ...]:
    """The variables to record. What stands behind a wrapper is not known, so all count for it."""
    if _is_gcc(command.compiler[0]) and not command.linker:
        return (*_ALWAYS, *(name for name in _GNU if name in os.environ))
    return (*_ALWAYS, *_GNU, *OPTIONS, *_INSTALLATION)


def flags(values: Snapshot) -> list[str]:
    """The words that variables may add to a command."""
    texts = [os.fsdecode(v) for name, v in zip(_ALL, values, strict=True) if v and name in OPTIONS]
    return [word.lstrip("+^") for text in texts for word in text.split()]  # clang's edits


@functools.lru_cache(maxsize=256)
def differ(command: CompileCommand, old: Snapshot, new: Snapshot) -> bool:
    """Whether a resolved command may make another library under `new` than under `old`."""
    changed = {name for name, a, b in zip(_ALL, old, new, strict=True) if a != b}
    if not changed.isdisjoint((*INCLUDE_PATHS, *_GNU, *read_by(command))):
        return True
    paths = [os.fsdecode(values[0] or b"") for values in (old, new)]
    words = (*command.compiler, *command.linker[:1])
    return any(shutil.which(w, path=paths[0]) != shutil.which(w, path=paths[1]) for w in words)


def _is_gcc(word: str) -> bool:
    """Whether this runs GCC's own driver, and no script or cache of its name."""
    path = os.path.realpath(shutil.which(word) or os.devnull)
    if not _GCC.fullmatch(os.path.basename(path)):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False
