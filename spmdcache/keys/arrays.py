"""NumPy arrays and scalars, by dtype, shape and content. Imported only once NumPy is."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def contents(array: Any) -> tuple[object, ...]:
    """What identifies `array`, free of strides, padding bytes and NaN payloads."""
    array = np.asarray(array)
    return (str(array.dtype), array.shape, _values(array.reshape(-1)))


def _values(flat: Any) -> object:
    dtype = flat.dtype
    if dtype.names is not None:
        return [flat[name] for name in dtype.names]
    if dtype.hasobject:
        return flat.tolist()
    if dtype.kind == "c":
        return (_values(flat.real), _values(flat.imag))
    if dtype.kind == "f":
        if dtype.itemsize > 8:  # a long double has padding that holds anything
            return [np.format_float_scientific(number) for number in flat]
        if (gaps := np.isnan(flat)).any():
            flat = np.where(gaps, dtype.type("nan"), flat)
    return np.ascontiguousarray(flat).view(np.uint8).data if flat.nbytes else b""


def beyond_contents(array: Any) -> dict[str, Any]:
    """A dtype's metadata, and how a masked array treats its gaps, where that is not as usual."""
    found: dict[str, Any] = {}
    dtype = np.asarray(array).dtype
    if dtype.metadata:
        found["dtype metadata"] = dict(dtype.metadata)
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(array, masked.MaskedArray):
        own = vars(array)
        if own.get("_hardmask"):
            found["hard mask"] = True
        # Reading fill_value stores the default, so that must count as none.
        fill, usual = own.get("_fill_value"), masked.array(np.empty(0, dtype)).fill_value
        if fill is not None and not _same_fill(fill, usual, dtype):
            found["fill value"] = fill
    return found


def _same_fill(fill: Any, usual: Any, dtype: Any) -> bool:
    with np.errstate(all="ignore"):  # the default is cast to the dtype by some operations only
        one, other = (np.asarray(each).astype(dtype) for each in (fill, usual))
    return bool(one.tolist() == other.tolist())
