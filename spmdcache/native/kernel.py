"""Calling a compiled loopy kernel, with every argument checked first: C checks nothing."""

from __future__ import annotations

import ctypes
import enum
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spmdcache.native.sizes import broken_assumption, evaluate, solve


class Role(enum.Enum):
    INPUT = "input"
    OUTPUT = "output"
    SCALAR = "scalar"
    OFFSET = "offset"  # a scalar that is 0, since an array's address is its first element's
    SCRATCH = "scratch"  # a global temporary, which the caller has to allocate


class Parameter(NamedTuple):
    """Sizes are numbers or expressions, and strides count elements. `None` is unknown."""

    name: str
    role: Role
    dtype: np.dtype[Any]
    shape: tuple[Any, ...] | None = None
    strides: tuple[Any, ...] | None = None


# What the checks depend on: an array's shape and strides in bytes, or an integer's value.
_Layout = tuple[tuple[int, ...], tuple[int, ...]] | int | None


class _Plan(NamedTuple):
    scalars: dict[str, Any]  # those that the caller left out
    scratch_bytes: dict[str, int]


_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class Kernel:
    """A compiled loopy kernel. Call it with NumPy arrays and scalars, by keyword."""

    def __init__(
        self, function: Callable[[Any], object], parameters: Sequence[Parameter], origin: Any
    ) -> None:
        self._function = function
        self._parameters = parameters
        self._name: str = origin.name
        self._assumptions = origin.assumptions
        self._index_dtype = origin.index_dtype.numpy_dtype
        self._public = {p.name: p for p in parameters if p.role not in (Role.OFFSET, Role.SCRATCH)}
        arrays = [p for p in parameters if p.role in (Role.INPUT, Role.OUTPUT)]
        self._apart = [
            (a.name, b.name)
            for place, a in enumerate(arrays)
            for b in arrays[:place]
            if Role.OUTPUT in (a.role, b.role)
        ]
        self._addresses = ctypes.c_void_p * len(parameters)
        self._plan = functools.lru_cache(maxsize=64)(self._make_plan)

    def __repr__(self) -> str:
        return f"<compiled loopy kernel {self._name}({', '.join(self._public)})>"

    def __call__(self, /, *positional: object, **given: Any) -> None:
        if positional or not given.keys() <= self._public.keys():
            unknown = ", ".join(sorted(given.keys() - self._public.keys()))
            raise TypeError(
                f"{self._name} takes {', '.join(self._public)} by keyword, "
                f"not {unknown or 'by position'}"
            )
        values, layouts = {}, []
        for name, value in given.items():
            parameter = self._public[name]
            layout: _Layout
            if parameter.role is Role.SCALAR:
                values[name] = self._scalar(parameter, value)
                layout = int(value) if parameter.dtype.kind in "iu" else None
            else:
                values[name] = self._array(parameter, value)
                layout = (value.shape, value.strides)
            layouts.append((name, layout))
        plan = self._plan(tuple(layouts))
        for a, b in self._apart:
            if np.shares_memory(values[a], values[b]):
                raise ValueError(
                    f"{self._name}: {b} and {a} share memory, and the kernel, which writes to "
                    "one, is compiled to assume that they do not: pass a copy"
                )
        values |= plan.scalars
        for name, size in plan.scratch_bytes.items():
            values[name] = np.empty(size, np.uint8)
        self._function(self._addresses(*[values[p.name].ctypes.data for p in self._parameters]))

    def _scalar(self, parameter: Parameter, value: Any) -> Any:
        name, dtype = parameter.name, parameter.dtype
        probe = np.asarray(value)
        kind = "i" if isinstance(value, int) and not isinstance(value, bool) else probe.dtype.kind
        if probe.ndim or kind not in _ACCEPTED_KINDS.get(dtype.kind, dtype.kind):
            raise TypeError(f"{self._name}: {name} must be one {dtype} number, not {value!r}")
        if dtype.kind in "iu" and not np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:
            raise ValueError(f"{self._name}: {name}={value} does not fit in the kernel's {dtype}")
        return probe.astype(dtype)

    def _array(self, parameter: Parameter, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype != parameter.dtype:
            found = (
                f"of {value.dtype}"
                if isinstance(value, np.ndarray)
                else f"a {type(value).__name__}"
            )
            raise TypeError(
                f"{self._name}: {parameter.name} must be a NumPy array of dtype "
                f"{parameter.dtype}, not {found}"
            )
        if not value.flags.aligned:
            raise ValueError(f"{self._name}: {parameter.name} is not aligned: pass a copy")
        if parameter.role is Role.OUTPUT and not value.flags.writeable:
            raise ValueError(f"{self._name}: {parameter.name} is an output, and is read-only")
        return value

    def _make_plan(self, items: tuple[tuple[str, _Layout], ...]) -> _Plan:
        layouts = dict(items)
        arrays = [(self._public[name], *each) for name, each in items if isinstance(each, tuple)]
        self._require([p for p in self._public.values() if p.role is not Role.SCALAR], layouts)
        for parameter, shape, _ in arrays:
            if parameter.shape is not None and len(shape) != len(parameter.shape):
                raise self._wrong_shape(parameter, shape, "")
        given = {name: each for name, each in items if isinstance(each, int)}
        given |= {p.name: 0 for p in self._parameters if p.role is Role.OFFSET}
        sizes = solve(list(_equations(arrays)), given)
        scalars = [p for p in self._parameters if p.role in (Role.SCALAR, Role.OFFSET)]
        self._require(scalars, layouts | sizes)
        for array in arrays:
            self._check_layout(*array, sizes)
        if assumption := broken_assumption(self._assumptions, sizes):
            raise ValueError(
                f"{self._name} assumes {assumption}, which is false for {_shown(sizes)}"
            )
        return _Plan(
            {p.name: self._scalar(p, sizes[p.name]) for p in scalars if p.name not in layouts},
            {
                p.name: max(0, evaluate(p.shape[0], sizes))
                for p in self._parameters
                if p.role is Role.SCRATCH and p.shape
            },
        )

    def _require(self, parameters: Sequence[Parameter], known: Mapping[str, object]) -> None:
        if missing := [each for each in parameters if each.name not in known]:
            names = ", ".join(each.name for each in missing)
            outputs = any(each.role is Role.OUTPUT for each in missing)
            hint = ": outputs are written in place, so pass them too" if outputs else ""
            raise TypeError(f"{self._name} is missing {names}{hint}")

    def _check_layout(
        self,
        parameter: Parameter,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        sizes: Mapping[str, int],
    ) -> None:
        for size, length in zip(parameter.shape or (), shape, strict=False):
            if size is not None and max(0, evaluate(size, sizes)) != length:
                raise self._wrong_shape(parameter, shape, _shown(sizes))
        if parameter.strides is None:
            steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        else:
            steps = [evaluate(step, sizes) for step in parameter.strides]
        expected = tuple(step * parameter.dtype.itemsize for step in steps)
        # Nothing steps along an axis of one element, and NumPy gives those any stride.
        axes = zip(shape, strides, expected, strict=False)
        if all(shape) and any(length > 1 and found != wanted for length, found, wanted in axes):
            raise ValueError(
                f"{self._name}: {parameter.name} has strides {strides}, and the kernel needs "
                f"{expected}: pass a copy in the kernel's order, as numpy.ascontiguousarray "
                "or numpy.asfortranarray makes"
            )
        reach = sum(abs(step) * (n - 1) for step, n in zip(steps, shape, strict=False))
        if reach > np.iinfo(self._index_dtype).max:
            raise ValueError(
                f"{self._name}: {parameter.name} is too large to index with {self._index_dtype}: "
                "make the kernel with index_dtype=numpy.int64"
            )

    def _wrong_shape(self, parameter: Parameter, shape: tuple[int, ...], sizes: str) -> ValueError:
        wanted = ", ".join(map(str, parameter.shape or ()))
        return ValueError(
            f"{self._name}: {parameter.name} has shape {shape}, and the kernel needs ({wanted})"
            + (f" with {sizes}" if sizes else "")
        )


def _equations(
    arrays: Sequence[tuple[Parameter, tuple[int, ...], tuple[int, ...]]],
) -> Iterator[tuple[Any, int]]:
    """Sizes and what they are found to be, the most telling first."""
    for parameter, shape, _ in arrays:
        yield from zip(parameter.shape or (), shape, strict=False)
    for parameter, _, strides in arrays:
        steps = (stride // parameter.dtype.itemsize for stride in strides)
        yield from zip(parameter.strides or (), steps, strict=False)


def _shown(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(sizes.items()))
