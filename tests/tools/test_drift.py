from math import inf, nan

import numpy as np
import pytest

from spmdcache.tools.compare.drift import Tolerance, between

EXACT, LOOSE = Tolerance(), Tolerance(rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: np.array([0, x])], ids=["number", "array"])
@pytest.mark.parametrize(
    ("a", "b", "tolerance", "agree"),
    [
        (1.0, 1.0 + 2**-52, EXACT, False),
        (1, 1.0, EXACT, True),
        (2**60, 2**60 + 1, EXACT, False),
        (1.0, 1.0009, LOOSE, True),
        (1.0, 1.0011, LOOSE, False),
        (0.0, 9e-7, LOOSE, True),
        (0.0, 2e-6, LOOSE, False),
        (1j, 1.0005j, LOOSE, True),
        (1j, -1j, LOOSE, False),
        (nan, nan, EXACT, True),
        (nan, 1.0, LOOSE, False),
        (inf, inf, LOOSE, True),
        (inf, -inf, LOOSE, False),
        (inf, 1e308, LOOSE, False),
    ],
)
def test_numbers_and_arrays_follow_one_rule_both_ways_round(wrap, a, b, tolerance, agree):
    assert (between(wrap(a), wrap(b), tolerance) is None) == agree
    assert (between(wrap(b), wrap(a), tolerance) is None) == agree


def test_the_worst_entry_is_shown():
    drift = between(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1.0, 2.1], [4.0, 4.0]]), EXACT)
    assert (drift.position, drift.absolute, drift.relative) == ((1, 0), 1.0, 0.25)
    assert drift.evidence.startswith("2 of 4 entries differ")


def test_a_nan_is_worse_than_any_distance():
    drift = between(np.array([1.0, 2.0]), np.array([1e9, nan]), EXACT)
    assert (drift.position, drift.absolute) == ((1,), None)
    assert drift.evidence.endswith("2.0 against nan")


def test_unsigned_integers_do_not_wrap_round():
    assert between(np.uint8([1]), np.uint8([2]), Tolerance(atol=1)) is None


def test_shapes_are_never_broadcast():
    assert between(np.ones(3), np.ones((3, 1)), LOOSE).evidence == "shape (3,) against (3, 1)"
    assert between(1.0, np.ones(3), LOOSE).evidence == "shape () against (3,)"
