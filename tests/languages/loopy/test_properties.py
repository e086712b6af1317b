"""A few of the random programs that `scripts/campaigns/loopy_kernels.py` runs at length."""

from collections import Counter

from support.loopy_spelling import check, check_transformed


def test_respellings_merge_bits_stay_and_mutants_stay_apart():
    counts = sum(map(check, range(8)), Counter())
    assert counts["programs"] >= 6
    assert counts["mutants"] > counts["merged"] > 0


def test_transformed_programs_keep_their_bits():
    assert sum(map(check_transformed, range(4)), Counter())["transformed"] >= 2
