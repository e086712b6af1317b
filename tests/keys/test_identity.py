"""Objects that are equal only to themselves: in arguments, among captures and in results."""

import dataclasses

import pytest

from spmdcache import cached

pytestmark = pytest.mark.usefixtures("cache")


class Index:
    def __init__(self, extent=3, parent=None):
        self.extent, self.parent = extent, parent


@dataclasses.dataclass(frozen=True)
class Kernel:
    code: str
    indices: tuple


INTEGER, REAL = Index(4), Index(4)
NAMES = {INTEGER: "int", REAL: "float"}


def twice(kernel, *args):
    """The result in this job and in a new one, which must find it stored."""
    first = kernel(*args)
    kernel.cache_clear()
    second = kernel(*args)
    assert kernel.cache_info().misses == 0
    return first, second


def subscripts(*indices):
    names = {}
    return "".join(names.setdefault(each, "ijk"[len(names)]) for each in indices)


def in_a_cycle():
    parent = Index()
    parent.children = [Index(parent=parent), Index(parent=parent)]
    return parent.children


@pytest.mark.parametrize("make", [lambda: (Index(), Index()), in_a_cycle])
def test_twins_are_told_apart_by_where_they_occur(make):
    kernel = cached(subscripts)
    for pattern in ("iij", "iji", "ijj", "iii"):
        for _ in range(2):
            indices = dict(zip("ij", make(), strict=True))
            assert twice(kernel, *map(indices.get, pattern)) == (pattern, pattern)


def test_twins_in_a_set_give_one_key_in_any_order():
    kernel = cached(lambda indices, index: index in indices)
    indices = [Index() for _ in range(8)]
    assert [kernel(set(indices), each) for each in indices] == [True] * 8
    assert kernel.cache_info().misses == 1
    assert not kernel(set(indices), Index())


def test_which_captured_object_an_argument_is_counts(monkeypatch):
    named = cached(lambda kind: NAMES.get(kind, "other"))
    is_real = cached(lambda kind: kind is REAL)
    for kind, name in [*NAMES.items(), (Index(4), "other")] * 2:
        assert twice(named, kind) == (name, name)
        assert twice(is_real, kind) == (kind is REAL,) * 2
    monkeypatch.setitem(NAMES, REAL, "double")
    assert [named(INTEGER), named(REAL)] == ["int", "double"]


def result_with(indices):
    return Kernel("A", (*reversed(indices),)), {indices[0]: REAL}, {indices[1]}, Index(9)


def test_a_result_holds_the_callers_own_objects():
    kernel = cached(result_with)
    for is_new_job in (False, False, True):
        i, j = Index(), Index()
        if is_new_job:
            kernel.cache_clear()
        for _ in range(2):
            *same, made = kernel([i, j])
            assert same == [Kernel("A", (j, i)), {i: REAL}, {j}] and made.extent == 9
        assert kernel.cache_info().misses == (not is_new_job)


@pytest.mark.mpi
def test_each_rank_gets_its_own_objects(comm):
    kernel = cached(result_with, comm=comm)
    for _ in range(2):
        i, j = Index(), Index()
        assert kernel([i, j])[:3] == (Kernel("A", (j, i)), {i: REAL}, {j})
    assert kernel.cache_info().misses == 1
