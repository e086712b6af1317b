"""By how much two recorded values differ."""

from __future__ import annotations

import cmath
import math
from typing import Any, NamedTuple

Number = int | float | complex


class Tolerance(NamedTuple):
    """Finite `a` and `b` agree if `|a - b| <= atol + rtol * max(|a|, |b|)`."""

    rtol: float = 0.0
    atol: float = 0.0


class Drift(NamedTuple):
    """How two values differ. `absolute` and `relative` are `None` if that is not finite."""

    evidence: str
    absolute: float | None = None
    relative: float | None = None
    position: tuple[int, ...] | None = None


def between(a: Any, b: Any, tolerance: Tolerance) -> Drift | None:
    """The drift, or `None` if they agree. NaN agrees with NaN, and an infinity with itself."""
    if isinstance(a, Number) and isinstance(b, Number):
        return _of_numbers(a, b, tolerance)
    return _of_arrays(a, b, tolerance)


def _of_numbers(a: Number, b: Number, tolerance: Tolerance) -> Drift | None:
    if a == b or (a != a and b != b):
        return None
    try:
        finite = cmath.isfinite(a) and cmath.isfinite(b)
        distance, scale = float(abs(a - b)), float(max(abs(a), abs(b)))
    except OverflowError:
        finite = False
    if not finite or math.isinf(distance):
        return Drift(f"{a!r} against {b!r}")
    if any(tolerance) and distance <= tolerance.atol + tolerance.rtol * scale:
        return None
    relative = distance / scale
    evidence = f"{a!r} against {b!r}: off by {distance:.3g} (relative {relative:.3g})"
    return Drift(evidence, distance, relative)


def _of_arrays(first: Any, second: Any, tolerance: Tolerance) -> Drift | None:
    import numpy

    a, b = numpy.asarray(first), numpy.asarray(second)
    if a.shape != b.shape:
        return Drift(f"shape {a.shape} against {b.shape}")
    shape, a, b = a.shape, a.ravel(), b.ravel()
    with numpy.errstate(all="ignore"):
        wide = numpy.result_type(a, b, float)  # integers would wrap round
        x, y = a.astype(wide), b.astype(wide)
        distance = numpy.abs(x - y)
        odd = (a != b) & ~(numpy.isnan(x) & numpy.isnan(y))
        if any(tolerance):
            allowed = tolerance.atol + tolerance.rtol * numpy.maximum(numpy.abs(x), numpy.abs(y))
            odd &= ~(numpy.isfinite(distance) & (distance <= allowed))
    if not odd.any():
        return None
    worst = int(numpy.where(odd, distance, -1).argmax())  # a NaN counts as the largest
    drift = _of_numbers(a[worst].item(), b[worst].item(), Tolerance())
    if drift is None or not shape:
        return drift
    index = tuple(map(int, numpy.unravel_index(worst, shape)))
    count = f"{int(odd.sum()):,} of {a.size:,} entries differ, most at {list(index)}"
    return drift._replace(evidence=f"{count}: {drift.evidence}", position=index)
