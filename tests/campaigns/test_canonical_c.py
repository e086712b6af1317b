"""A quick run of the canonical C campaign, and proof that it can fail."""

import importlib
from collections import Counter

import pytest
from support.jobs import TESTS

from spmdcache.languages.c import dependence, operators


@pytest.fixture
def campaign(monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent / "scripts/campaigns")
    return importlib.import_module("canonical_c")


def test_random_programs_converge_and_keep_their_bits(campaign):
    counts = Counter()
    assert list(campaign.check_programs(range(500), counts)) == []
    assert 0 < counts["mutants merged"] < 250


def test_damaged_programs_come_back_as_they_are_or_still_compile(campaign):
    counts = Counter()
    assert list(campaign.check_damaged(range(600), counts)) == []
    assert counts["damaged but understood"] > 100


@pytest.mark.parametrize(
    ("module", "name", "fault"),
    [
        (dependence, "_is_restricted", lambda pointer: True),
        (operators, "_COMMUTES", {"+", "*", "!=", "-"}),
    ],
)
def test_an_unsound_rule_is_found(campaign, monkeypatch, module, name, fault):
    monkeypatch.setattr(module, name, fault)
    faults = [what for _, what, _ in campaign.check_programs(range(120), Counter())]
    assert any("other bits" in what for what in faults)
