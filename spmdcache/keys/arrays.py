"""NumPy arrays and scalars, by dtype, shape and content. Imported only once NumPy is."""

from __future__ import annotations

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
