"""A shared object held as bytes, and loaded without a file."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.machinery
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import ClassVar, TypeVar

T = TypeVar("T")

_MFD_CLOEXEC = 1


class Library:
    """Loading is local to the process, and lasts as long as the process does."""

    _known: ClassVar[dict[str, Library]] = {}

    def __init__(self, data: bytes, digest: str) -> None:
        self.data = data
        self._digest = digest
        self._cdll: ctypes.CDLL | None = None
        self._modules: dict[str, ModuleType] = {}

    @classmethod
    def of(cls, data: bytes) -> Library:
        """Equal bytes are one library, as one file is to `dlopen`."""
        digest = hashlib.sha256(data).hexdigest()[:24]
        return cls._known.setdefault(digest, cls(data, digest))

    def cdll(self) -> ctypes.CDLL:
        if self._cdll is None:
            self._cdll = self._open(ctypes.CDLL)
            self._cdll._name = f"spmdcache-{self._digest}"  # the path no longer leads anywhere
        return self._cdll

    def module(self, name: str) -> ModuleType:
        """The extension module `name`. It is not entered in `sys.modules`."""
        if name not in self._modules:
            self._modules[name] = self._open(lambda path: _import(name, path))
        return self._modules[name]

    @contextlib.contextmanager
    def path(self) -> Iterator[str]:
        """A name that `dlopen` can load during the block."""
        with contextlib.ExitStack() as stack:
            try:
                path = stack.enter_context(self._in_memory())
            except OSError:
                path = stack.enter_context(self._in_file())
            yield path

    def _open(self, load: Callable[[str], T]) -> T:
        # A security policy can let us make a memory file, and then refuse to map it.
        failures: list[str] = []
        for place in (self._in_memory, self._in_file):
            with contextlib.suppress(OSError), place() as path:
                try:
                    return load(path)
                except (OSError, ImportError) as error:
                    failures.append(str(error).replace(f"{path}: ", ""))
        raise OSError(
            "; ".join(dict.fromkeys(failures))
            or "there is no memfd_create, and no temporary folder to write to: set TMPDIR"
        )

    @contextlib.contextmanager
    def _in_memory(self) -> Iterator[str]:
        # Not /proc/self, which a debugger would take to mean itself.
        folder = f"/proc/{os.readlink('/proc/self')}/fd"
        descriptor = _memory_file(f"spmdcache-{self._digest}")
        with open(descriptor, "wb") as file:
            file.write(self.data)
            file.flush()
            # dlopen answers a name it has seen with the old library, and descriptors must be
            # closed, so their numbers recur. The digest, spelled in "/" and "./", tells the
            # names apart.
            bits = f"{int(self._digest, 16):b}"
            yield f"{folder}/{bits.replace('0', '/').replace('1', './')}{descriptor}"

    @contextlib.contextmanager
    def _in_file(self) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(prefix=f"spmdcache-{self._digest}-", suffix=".so") as file:
            file.write(self.data)
            file.flush()
            yield file.name


def _memory_file(name: str) -> int:
    # Through libc, because conda's Python is built without os.memfd_create.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    descriptor: int = create(name.encode(), _MFD_CLOEXEC) if create else -1
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create is not available")
    return descriptor


def _import(name: str, path: str) -> ModuleType:
    loader = importlib.machinery.ExtensionFileLoader(name, path)
    module = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(name, loader, origin=path)
    )
    loader.exec_module(module)
    return module
