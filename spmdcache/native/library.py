"""Loading a shared object from bytes, without a file."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

_MFD_CLOEXEC = 1
_FENV_SIZE = 1024  # far more than any platform's `fenv_t`

# By digest. Equal bytes are one library, as one file is to `dlopen`, and none is ever unloaded.
_loaded: dict[str, ctypes.CDLL] = {}


class _CxxLibrary(ctypes.CDLL):
    """Explains why a function is missing that the source does define."""

    _mangled: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name)
        except AttributeError:
            if name not in self._mangled:
                raise
        raise AttributeError(
            f'undefined symbol: {name}. C++ has given it another name: declare it extern "C"'
        )


def _dlopen(path: str, data: bytes) -> ctypes.CDLL:
    symbols = re.findall(rb"\0_Z(\d{1,3})(\w+)", data)
    with _same_floating_point_mode():
        if not symbols:
            return ctypes.CDLL(path)
        library = _CxxLibrary(path)
    library._mangled = frozenset(rest[: int(length)].decode() for length, rest in symbols)
    return library


def load(data: bytes, file: str | None = None) -> ctypes.CDLL:
    """Load a library into this process, or raise `OSError` in the loader's words.

    `file` holds the same bytes, and is preferred: debuggers and profilers can read it.
    """
    digest = hashlib.sha256(data).hexdigest()[:24]
    return _loaded.get(digest) or _loaded.setdefault(digest, _open(data, digest, file))


def _open(data: bytes, digest: str, file: str | None) -> ctypes.CDLL:
    if file is not None:
        with contextlib.suppress(OSError):
            return _dlopen(file, data)
    # A security policy can let us make a memory file, and then refuse to map it.
    failures: list[str] = []
    for place in (_in_memory, _in_file):
        with contextlib.suppress(OSError), place(data, digest) as path:
            try:
                library = _dlopen(path, data)
            except OSError as error:
                failures.append(str(error).replace(f"{path}: ", ""))
            else:
                library._name = f"spmdcache-{digest}"  # the path no longer leads anywhere
                return library
    raise OSError(
        "; ".join(dict.fromkeys(failures))
        or "there is no memfd_create, and no temporary folder to write to: set TMPDIR"
    )


@contextlib.contextmanager
def _same_floating_point_mode() -> Iterator[None]:
    """Undo what a library's start-up code does to this thread's floating-point environment.

    Before GCC 13, `-Ofast` links in code that flushes subnormal numbers to zero, also in NumPy.
    """
    libm, saved = _libm(), ctypes.create_string_buffer(_FENV_SIZE)
    libm.fegetenv(saved)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@functools.cache
def _libm() -> ctypes.CDLL:
    process = ctypes.CDLL(None)
    return process if hasattr(process, "fegetenv") else ctypes.CDLL("libm.so.6")


@contextlib.contextmanager
def _in_memory(data: bytes, digest: str) -> Iterator[str]:
    # Not /proc/self, which a debugger would take to mean itself.
    folder = f"/proc/{os.readlink('/proc/self')}/fd"
    descriptor = _memory_file(f"spmdcache-{digest}")
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        # dlopen answers a name it has seen with the old library, and descriptors must be closed,
        # so their numbers recur. The digest, spelled in "/" and "./", tells the names apart.
        bits = f"{int(digest, 16):b}"
        yield f"{folder}/{bits.replace('0', '/').replace('1', './')}{descriptor}"


@contextlib.contextmanager
def _in_file(data: bytes, digest: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix=f"spmdcache-{digest}-", suffix=".so") as file:
        file.write(data)
        file.flush()
        yield file.name


def _memory_file(name: str) -> int:
    # Through libc, because conda's Python is built without os.memfd_create.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    descriptor: int = create(name.encode(), _MFD_CLOEXEC) if create else -1
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create is not available")
    return descriptor
