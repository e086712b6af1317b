"""PyOP2's local kernels: their keys, and the shape in which they are stored."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyop2.local_kernel import Kernel, LocalKernel, LoopyLocalKernel

from spmdcache import fingerprint
from spmdcache.errors import UnkeyableError
from spmdcache.integrations.firedrake import shortcuts
from spmdcache.integrations.firedrake.generators import abridged

_OPTIONS = (
    "cpp",
    "flop_count",
    "headers",
    "include_dirs",
    "ldargs",
    "requires_zeroed_output_arguments",
    "user_code",
    "events",
)

_text_digest = functools.lru_cache(maxsize=1024)(fingerprint)  # each interpolation makes a kernel
_host_key = LocalKernel._immutable_cache_key.func


class _Parts(NamedTuple):
    """A local kernel as plain data, so that strict mode finds the loopy kernel in it."""

    code: Any
    name: str
    accesses: Any
    options: dict[str, Any]


@dataclass(frozen=True)
class SplitKernels:
    """What compiling a form or a Slate expression gives."""

    stored: tuple[Any, ...]

    @classmethod
    def of(cls, kernels: Iterable[Any]) -> SplitKernels:
        return cls(tuple(_with_kernel(each, _parts(each.kinfo.kernel)) for each in kernels))

    @functools.cached_property
    def restored(self) -> tuple[Any, ...]:
        return tuple(_with_kernel(each, _kernel(each.kinfo.kernel)) for each in self.stored)

    def __getstate__(self) -> dict[str, Any]:
        return {"stored": self.stored}


class Packed(NamedTuple):
    """Unpickles as `kernels`, but with their loopy code left pickled until it is needed."""

    kernels: SplitKernels

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self.kernels.restored
        light = (_with_kernel(each, _PickledKernel(each.kinfo.kernel)) for each in whole)
        return _unpacked, (tuple(light),)


class _FromRestored:
    """`stored`, of one that was packed. Only comparisons need it."""

    def __get__(self, kernels: SplitKernels | None, owner: type) -> Any:
        if kernels is None:
            return self
        return vars(kernels).setdefault("stored", SplitKernels.of(kernels.restored).stored)


SplitKernels.stored = _FromRestored()  # type: ignore[assignment]


def _unpacked(kernels: tuple[Any, ...]) -> SplitKernels:
    result = object.__new__(SplitKernels)
    vars(result)["restored"] = kernels
    return result


class _PickledKernel(LoopyLocalKernel):  # type: ignore[misc]
    """A local kernel that knows its key and its types, which is all that a warm run asks of it."""

    def __init__(self, kernel: Any) -> None:
        known = ("name", "accesses", "opts", *_OPTIONS, "_immutable_cache_key", "_loopy_arguments")
        for name in known:
            setattr(self, name, getattr(kernel, name))
        self._pickle = shortcuts.dumps(kernel.code)
        self.size = len(self._pickle)

    @functools.cached_property
    def code(self) -> Any:
        return pickle.loads(self._pickle)


def _with_kernel(split: Any, kernel: Any) -> Any:
    return split._replace(kinfo=split.kinfo._replace(kernel=kernel))


def _parts(kernel: Any) -> _Parts:
    options = {name: getattr(kernel, name) for name in _OPTIONS}
    return _Parts(kernel.code, kernel.name, kernel.accesses, options)


def _kernel(parts: _Parts) -> Any:
    return Kernel(parts.code, parts.name, accesses=parts.accesses, **parts.options)


def key_with_code(kernel: Any, code: Any) -> str:
    """The key that `kernel` would have if this were its code."""
    options = abridged([getattr(kernel, name) for name in ("name", *_OPTIONS)])
    digest = _text_digest(options) if type(options) is str else fingerprint(options)
    return fingerprint(code) + digest


def _key(kernel: Any) -> str:
    """Stands in for PyOP2's key, which for loopy kernels changes with the hash seed."""
    try:
        return key_with_code(kernel, kernel.code)
    except UnkeyableError:
        return str(_host_key(kernel))


_cached_key = functools.cached_property(_key)
_cached_key.__set_name__(LocalKernel, "_immutable_cache_key")

ATTRIBUTES = {(LocalKernel, "_immutable_cache_key"): _cached_key}
