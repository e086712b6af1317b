"""A quick run of the canonical C campaign, and proof that it can fail."""

from collections import Counter

import pytest
from support.c_checks import check_damaged, check_hazards, check_kernels, check_programs, check_sets

from spmdcache.languages.c import dependence, operators, records, scope


def test_random_programs_converge_and_keep_their_bits():
    counts = Counter()
    assert list(check_programs(range(300), counts)) == []
    assert 0 < counts["mutants merged"] < 150


def test_undeclared_macros_and_guards_keep_their_effect():
    counts = Counter()
    assert list(check_hazards(range(500, 700), counts)) == []
    assert 0 < counts["hazards merged"] < 150


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (scope.Scope, "may_be_macro", lambda self, name: False),
        (operators.Operators, "_commuting", lambda self, run: [[each.node for each in run]]),
    ],
)
def test_a_rule_that_overlooks_a_macro_or_a_trap_is_found(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert any("other values or traps" in f[1] for f in check_hazards(range(30), Counter()))


def test_directives_clauses_fields_and_static_names_converge_and_keep_their_bits():
    counts = Counter()
    assert list(check_sets(range(60), counts)) == []
    assert 0 < counts["sets merged"] < 45


def test_a_rule_that_takes_a_union_for_a_struct_is_found(monkeypatch):
    def field(self, base, path):
        return records.Field(path[-1] in "ab", None, path[-1] not in ("in", "q", "r"))

    monkeypatch.setattr(records.Records, "field", field)
    assert any("other bits" in what for _, what, _ in check_sets(range(40), Counter()))


@pytest.mark.needs("clinfo")
def test_opencl_kernels_that_compare_as_equal_give_equal_bits():
    counts = Counter()
    assert list(check_kernels(range(12), counts)) == []
    assert 0 < counts["kernels merged"] < 12


def test_damaged_programs_come_back_as_they_are_or_still_compile():
    counts = Counter()
    assert list(check_damaged(range(400), counts)) == []
    assert counts["damaged but understood"] > 60


@pytest.mark.parametrize(
    ("module", "name", "fault"),
    [
        (dependence, "_is_restricted", lambda pointer: True),
        (operators, "_COMMUTES", {"+", "*", "!=", "-"}),
    ],
)
def test_an_unsound_rule_is_found(monkeypatch, module, name, fault):
    monkeypatch.setattr(module, name, fault)
    faults = [what for _, what, _ in check_programs(range(120), Counter())]
    assert any("other bits" in what for what in faults)
