"""From a loopy kernel to C, and to a description of what that C must be given."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import cachetools
import loopy
import numpy as np
from loopy.kernel.array import FixedStrideArrayDimTag
from loopy.schedule.tools import get_subkernel_arg_info
from pymbolic.primitives import Product, Sum

from spmdcache import formats, locks
from spmdcache.engine.decorator import wrap
from spmdcache.engine.options import KeyParts, Options
from spmdcache.errors import CompileError
from spmdcache.keys import fingerprint
from spmdcache.keys.origin import checkouts
from spmdcache.languages.canonical import canonicalize
from spmdcache.languages.loopy.canonical.unit import kernels_of
from spmdcache.native.kernel import Parameter, Role

# One signature for every kernel: ctypes cannot pass a complex number by value.
ENTRY = "spmdcache_entry"


class Lowered(NamedTuple):
    """`ENTRY` takes an array of addresses, one for each parameter."""

    source: str
    parameters: tuple[Parameter, ...]


def entry_kernel(kernel: Any) -> Any:
    """The one kernel that the caller means."""
    if isinstance(kernel, loopy.LoopKernel):
        return kernel
    names = sorted(kernel.entrypoints or kernels_of(kernel))
    if len(names) != 1:
        raise ValueError(
            f"compile_loopy needs one entry point, and this could be any of {', '.join(names)}: "
            "choose with kernel.with_entrypoints(NAME)"
        )
    return kernel[names[0]]


@cachetools.cached(cachetools.LRUCache(256), key=fingerprint, lock=locks.new())
def _canonical(kernel: Any) -> Any:
    """Ranks whose kernels differ only in their own names are to get one result."""
    return canonicalize(kernel)


def _lower(kernel: Any, comm: object) -> Lowered:
    with contextlib.suppress(loopy.LoopyError):
        return _to_c(_canonical(kernel))
    return _to_c(kernel)  # to fail again, in the names that the user knows


lower = wrap(
    _lower,
    Options(
        name="compile_loopy.lower",
        key=lambda kernel, comm: KeyParts(kernel=_canonical(kernel)),
        identity=(
            formats.LOWERED_KEYS,
            loopy.version.DATA_MODEL_VERSION,
            checkouts("loopy", "pymbolic"),
        ),
    ),
)


def _to_c(kernel: Any) -> Lowered:
    name = entry_kernel(kernel).name
    _check_offsets(entry_kernel(kernel))
    # In strict mode this runs on every rank, and loopy's own caches are files.
    with loopy.CacheMode(False):
        unit = loopy.linearize(loopy.preprocess_kernel(_typed(_for_c(kernel, name), name)))
        code = _generate(unit, name)
    entry = unit[name]
    function = entry.linearization[0].kernel_name
    passed = get_subkernel_arg_info(entry, function).passed_names
    names = list(dict.fromkeys([*entry.arg_dict, *passed]))
    call = f"{function}({', '.join(_argument(entry, each, names.index(each)) for each in passed)})"
    return Lowered(
        f"{code}\n\nvoid {ENTRY}(void **{ENTRY}_at) {{ {call}; }}\n",
        tuple(_parameter(entry, entry.get_var_descriptor(each)) for each in names),
    )


def _check_offsets(entry: Any) -> None:
    for arg in entry.args:
        if getattr(arg, "offset", 0) not in (0, None, loopy.auto):
            raise CompileError(
                f"{arg.name} in {entry.name} has the offset {arg.offset}, which would reach past "
                "the end of an array of its shape: leave the offset out, and pass a slice"
            )


def _for_c(kernel: Any, name: str) -> Any:
    """`make_kernel` assumes OpenCL unless it is told otherwise."""
    unit = loopy.make_program(kernel) if isinstance(kernel, loopy.LoopKernel) else kernel
    target = unit.target if isinstance(unit.target, loopy.CTarget) else loopy.CTarget()
    unit = unit.copy(target=target).with_entrypoints(name)
    for each in kernels_of(unit).values():
        unit = unit.with_kernel(each.copy(target=target))
    return unit


def _typed(unit: Any, name: str) -> Any:
    entry = unit[name]
    inputs = entry.get_read_variables() - entry.get_written_variables()
    unknown = [arg.name for arg in entry.args if arg.dtype is None]
    try:
        return loopy.infer_unknown_types(unit, expect_completion=True)
    except loopy.LoopyError as error:
        if not unknown:
            raise
        needed = [each for each in unknown if each in inputs] or unknown
        raise TypeError(
            f"{name} has no dtype for {', '.join(needed)}, and it is compiled before it is "
            f"called: use loopy.add_dtypes(kernel, {{{needed[0]!r}: numpy.float64, ...}})"
        ) from error


def _generate(unit: Any, name: str) -> str:
    if any(unit[name].get_grid_size_upper_bounds(unit.callables_table)):
        raise CompileError(f"{name} cannot be plain C: remove iname tags such as g.0 and l.0")
    try:
        code: str = loopy.generate_code_v2(unit).device_code()
    except NotImplementedError as error:
        raise CompileError(f"{name} cannot be plain C: remove its barriers and atomics") from error
    return code


def _argument(entry: Any, name: str, place: int) -> str:
    variable = entry.get_var_descriptor(name)
    if isinstance(variable, loopy.ValueArg):
        return f"*({entry.target.dtype_to_typename(variable.dtype)} *) {ENTRY}_at[{place}]"
    return f"{ENTRY}_at[{place}]"


def _parameter(entry: Any, variable: Any) -> Parameter:
    name, dtype = variable.name, np.dtype(variable.dtype.numpy_dtype)
    if isinstance(variable, loopy.ValueArg):
        offsets = {str(getattr(arg, "offset", 0)) for arg in entry.args}
        return Parameter(name, Role.OFFSET if name in offsets else Role.SCALAR, dtype)
    if isinstance(variable, loopy.TemporaryVariable):
        return Parameter(name, Role.SCRATCH, np.dtype(np.uint8), (_ordered(variable.nbytes),))
    tags = variable.dim_tags or ()
    if not all(isinstance(tag, FixedStrideArrayDimTag) for tag in tags):
        raise CompileError(
            f"{name} in {entry.name} has axes tagged 'sep' or 'vec', which compile_loopy cannot "
            "pass: give it plain strides"
        )
    return Parameter(
        name,
        Role.OUTPUT if name in entry.get_written_variables() else Role.INPUT,
        dtype,
        None if variable.shape is None else tuple(map(_ordered, variable.shape)),
        None if variable.dim_tags is None else tuple(_ordered(tag.stride) for tag in tags),
    )


def _ordered(size: Any) -> Any:
    """Loopy writes `m + n` or `n + m` by hash seed, and strict mode compares our result."""
    if isinstance(size, (Sum, Product)):
        return type(size)(tuple(sorted(map(_ordered, size.children), key=str)))
    return size
