"""A few of the random programs that `scripts/campaigns/loopy_kernels.py` runs at length."""

from collections import Counter

from support.loopy_spelling import check


def test_respellings_merge_bits_stay_and_mutants_stay_apart():
    counts = sum(map(check, range(12)), Counter())
    assert counts["programs"] >= 10
    assert counts["mutants"] > counts["merged"] > 0
