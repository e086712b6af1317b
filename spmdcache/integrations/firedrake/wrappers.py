"""PyOP2's global kernels: the loop around a local kernel, as C and as a function to call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from pyop2 import compilation, global_kernel
from pyop2.parloop import generate_single_cell_wrapper as _host_single_cell_wrapper
from pyop2.types import Subset

from spmdcache import canonicalize, fingerprint, host
from spmdcache.errors import KeyMismatchError
from spmdcache.integrations.firedrake import announced, libraries
from spmdcache.integrations.firedrake.generators import generator
from spmdcache.integrations.firedrake.kernels import key_with_code

_host_generate_code = inspect.unwrap(global_kernel._generate_code_from_global_kernel)

# By the identity of a cached source, which is kept alive beside its function. Each
# communicator's cache has its own copy of a source, so its ranks agree on what is loaded.
_loaded: dict[int, tuple[str, Any]] = {}

_NAME = "firedrake.generate_wrapper"
# What to do with a new source, on the rank that has generated it.
_compile_next: ContextVar[Callable[[str, Any], None] | None] = ContextVar("next", default=None)


def _plain(value: Any) -> Any:
    """PyOP2's key, with integers that compare equal written alike and classes by name."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, (int, np.integer, np.bool_)):
        return int(value)
    return value.__name__ if isinstance(value, type) else value


@functools.cache
def _layout(host_key: tuple[Any, ...]) -> str:
    """A digest of all that PyOP2's key holds beside the local kernel's code."""
    (_, *signature), *loop = host_key
    return fingerprint(_plain((*signature, *loop)))


def _key(comm: Any, kernel: Any, code_key: str) -> host.KeyParts:
    return host.KeyParts(name=kernel.name, code=code_key, layout=_layout(kernel.cache_key))


def _unprofiled(source: str) -> str:
    """PyOP2 adds a line under `-log_view` that `petsc.h` makes needless: one source serves both."""
    return source.replace("#include <petsclog.h>\n", "", 1)


def _forget_builder(kernel: Any) -> None:
    """PyOP2 restarts its counters as it generates, so an older builder's loop names would clash."""
    vars(kernel).pop("builder", None)


def _generate(comm: Any, kernel: Any, code_key: str) -> str:
    _forget_builder(kernel)
    source = _unprofiled(_host_generate_code(kernel, comm))
    if (then := _compile_next.get()) is not None:
        then(source, kernel)
    return source


@contextlib.contextmanager
def _with_the_announced(comm: Any, needed: Any, code_key: str) -> Iterator[None]:
    """For the block in which a wrapper must be generated: make the others too, and compile all."""
    if not announced.is_worthwhile(comm):
        yield
        return
    kernels = sorted(announced.global_kernels(comm), key=_cost, reverse=True)
    commands = host.tentatively(comm, _NAME, lambda: _commands(comm, [needed, *kernels])) or {}

    def compile_next(source: str, kernel: Any) -> None:
        if command := commands.get(_build_options(kernel)):
            start(source, command)

    with host.building_ahead(comm, **libraries.OPTIONS) as start:
        token = _compile_next.set(compile_next)
        try:
            for kernel in kernels:
                args = (comm, kernel, kernel.cache_key[0][0])
                if comm.size > 1:
                    _source.prefetch(*args)
                else:
                    host.tentatively(comm, _NAME, functools.partial(_source, *args))
            yield
        finally:
            _compile_next.reset(token)


def _cost(kernel: Any) -> int:
    return int(getattr(kernel.local_kernel, "size", 0))


def _build_options(kernel: Any) -> tuple[Any, ...]:
    return "cpp" if kernel.local_kernel.cpp else "c", kernel._cppargs, kernel._ldargs


def _commands(comm: Any, kernels: list[Any]) -> dict[tuple[Any, ...], host.CompileCommand]:
    return {
        (extension, cppargs, ldargs): libraries.command(extension, cppargs, ldargs, comm)
        for extension, cppargs, ldargs in dict.fromkeys(map(_build_options, kernels))
    }


# As generated: compiler errors and debuggers show the user's own names.
_source: Any = generator(
    _generate, "generate_wrapper", key=_key, canonical="compare", around_miss=_with_the_announced
)


def generate_code(kernel: Any, comm: Any) -> Any:
    try:
        return _source(comm, kernel, kernel.cache_key[0][0])
    except KeyMismatchError as error:
        if error.parts != ("argument code",):
            raise
    # Each rank built the local kernel for itself: perhaps they differ only in names and order.
    return _source(comm, kernel, _canonical_key(kernel.local_kernel))


@functools.cache
def _canonical_key(local_kernel: Any) -> str:
    return key_with_code(local_kernel, canonicalize(local_kernel.code))


def compile_global_kernel(kernel: Any, comm: Any) -> Any:
    """Replaces PyOP2's memory cache too, behind which strict mode would not see the hits."""
    source = generate_code(kernel, comm)
    if id(source) not in _loaded:
        _loaded[id(source)] = (source, _load(source, kernel, comm))
    return _loaded[id(source)][1]


def _load(source: str, kernel: Any, comm: Any) -> Any:
    extension, cppargs, ldargs = _build_options(kernel)
    library = compilation.load(source, extension, cppargs, ldargs, comm)
    compilation.add_profiling_events(library, kernel.local_kernel.events)
    function = getattr(library, kernel.name)
    function.argtypes = kernel.argtypes
    _forget_builder(kernel)  # for PyOP2's sake, after `uninstall`
    function.restype = ctypes.c_int
    return function


def _cell_key(comm: Any, iterset: Any, args: Any, *names: Any) -> host.KeyParts:
    """Not the loopy kernel that PyOP2 builds, whose loops are named in the order of a set."""
    layers = iterset._extruded and iterset.constant_layers
    loop = (isinstance(iterset, Subset), iterset._extruded, iterset._extruded_periodic, layers)
    layouts = [arg.global_kernel_arg for arg in args]
    maps = [each for layout in layouts for each in layout.maps]
    data = [(arg.access, arg.data.dtype) for arg in args]
    layout = (*loop, *data, *(each.cache_key for each in layouts), *map(maps.index, maps))
    return host.KeyParts(names=names, layout=_plain(layout))


def _generate_for_cell(comm: Any, iterset: Any, args: Any, *names: Any) -> str:
    return _unprofiled(_host_single_cell_wrapper(iterset, args, *names))


_cell_source = generator(
    _generate_for_cell, "generate_cell_wrapper", key=_cell_key, canonical="compare"
)


def generate_single_cell_wrapper(
    iterset: Any,
    args: Any,
    forward_args: Any = (),
    kernel_name: str | None = None,
    wrapper_name: str | None = None,
) -> Any:
    return _cell_source(iterset.comm, iterset, args, forward_args, kernel_name, wrapper_name)


FUNCTIONS = {
    global_kernel._generate_code_from_global_kernel: generate_code,
    global_kernel.compile_global_kernel: compile_global_kernel,
    _host_single_cell_wrapper: generate_single_cell_wrapper,
}
