import types

import numpy as np
import pytest

from spmdcache.report import render
from spmdcache.report.render import as_text


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ("void f(void)\n{}\n", ".c"),
        ("def f():\n    return {}", ".py"),
        ("void f() // none\n{}", ".c"),
        ("some words", ".txt"),
    ],
)
def test_source_is_kept_as_it_is(source, suffix):
    assert as_text(source) == (source, suffix)


def test_a_structure_is_listed_with_a_path_on_each_line():
    value = types.SimpleNamespace(table=np.eye(2), names={"b", "a"}, code=["int a;\nint b;"])
    assert as_text(value)[0].splitlines() == [
        "result: SimpleNamespace",
        "result.code: list",
        "result.code[0] =",
        "    int a;",
        "    int b;",
        "result.names: set",
        "result.names{0} = 'a'",
        "result.names{1} = 'b'",
        "result.table = float64 array of shape (2, 2)",
        "    1.0, 0.0",
        "    0.0, 1.0",
    ]


def test_a_cycle_is_a_reference():
    value = []
    value.append(value)
    assert as_text(value)[0] == "result: list\nresult[0] is result\n"


def test_no_address_is_shown():
    assert as_text([object(), len])[0] == "result: list\nresult[0]: object\nresult[1] = len\n"


def test_long_arrays_are_cut_but_still_tell_apart():
    a, b = np.zeros(300_000), np.zeros(300_000)
    b[-1] = 1
    assert as_text(a)[0] != as_text(b)[0]
    assert len(as_text(a)[0]) < 1_000_000


def test_a_huge_result_is_cut_off(monkeypatch):
    monkeypatch.setattr(render, "MAX_CHARACTERS", 10)
    assert as_text("x" * 11)[0] == "xxxxxxxxxx\n... cut off after 10 characters\n"
