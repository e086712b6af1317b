"""Results whose unpickling is collective, and exceptions that pickle alone cannot rebuild."""

import dataclasses
import errno
import json
import threading

import pytest
from mpi4py import MPI

from spmdcache import CacheMissError, CodeMismatchError, cached, configure

pytestmark = pytest.mark.mpi

MODES = {"root": {}, "strict": {"strict": True}, "all": {"generate": "all", "key": lambda n: n}}
every_mode = pytest.mark.parametrize("options", MODES.values(), ids=MODES)


class Operator:
    def __init__(self, code):
        self.code = code

    def __setstate__(self, state):
        vars(self).update(state)
        assert len(set(MPI.COMM_WORLD.allgather(self.code))) == 1


@every_mode
def test_all_ranks_unpickle_at_one_point(comm, options):
    make = cached(lambda n: Operator(f"operator {n}"), comm=comm, **options)
    for _ in ("cold", "from disk"):
        make.cache_clear()
        assert make(0).code == "operator 0"
        assert [each.code for each in make.map(range(6))] == [f"operator {n}" for n in range(6)]
    assert make.cache_info().disk_hits == (0 if "strict" in options else 6)


def test_results_that_differ_are_unpickled_together_too(comm):
    with pytest.raises(CodeMismatchError):
        cached(lambda: Operator(str(comm.rank)), comm=comm, strict=True)()
    texts = iter("ab")
    changing = cached(lambda: Operator(next(texts)), comm=comm, ignore=["texts"])
    changing()
    if comm.rank:
        next(texts)
    with configure(strict=True), pytest.raises(CodeMismatchError, match="has been removed"):
        changing()


@every_mode
@pytest.mark.parametrize("mapped", [False, True])
def test_an_entry_whose_class_is_gone_is_a_miss(comm, options, mapped, monkeypatch):
    old = type("Removed", (), {"__module__": "json"})
    monkeypatch.setattr(json, "Removed", old, raising=False)
    kinds = [old]
    make = cached(lambda n: kinds[0](), comm=comm, ignore=["kinds"], **options)
    call = (lambda: make.map([1, 2])) if mapped else (lambda: [make(1), make(2)])
    call()
    monkeypatch.delattr(json, "Removed")
    kinds[0] = list
    make.cache_clear()
    with configure(frozen=True), pytest.raises(CacheMissError):
        call()
    assert (call(), make.cache_info().misses) == ([[], []], 2)
    make.cache_clear()
    with configure(frozen=True):
        assert call() == [[], []]


class Unsupported(Exception):
    def __init__(self, cell, degree=1, *, form=None):
        super().__init__(f"{cell} of degree {degree}")
        self.degree, self.form = degree, form


class Missing(FileNotFoundError):
    __slots__ = ("degree",)

    def __new__(cls, path, degree):
        return super().__new__(cls)

    def __init__(self, path, degree):
        super().__init__(errno.ENOENT, "no table", path)
        self.degree = degree


@dataclasses.dataclass
class Record(Exception):
    cell: str
    degree: int


def test_an_exception_keeps_its_type_message_and_attributes(comm):
    class Local(Unsupported, KeyError):
        pass

    def hidden():
        class Hidden(Unsupported):
            pass

        return Hidden("prism", 3)

    makers = [
        lambda: Unsupported("prism", 3),
        lambda: Unsupported("prism", degree=3, form=threading.Lock()),
        lambda: Missing("table.h", 3),
        lambda: Record(cell="prism", degree=3),
        lambda: Local("prism", 3),
        lambda: ExceptionGroup("several", [Unsupported("prism", 3)]),
        lambda: json.JSONDecodeError("bad", "[1,\n", 4),
        lambda: SyntaxError("bad", ("form.ufl", 2, 3, "a +")),
        lambda: UnicodeDecodeError("ascii", b"\xff", 0, 1, "too high"),
        lambda: MPI.Exception(MPI.ERR_RANK),
        hidden,
    ]

    @cached(comm=comm, ignore=["makers"])
    def fail(index):
        raise makers[index]()

    for index, make in enumerate(makers):
        with pytest.raises(Exception) as caught:
            fail(index)
        error, right = caught.value, make()
        assert type(error).__qualname__ == type(right).__qualname__
        assert isinstance(error, Unsupported if make is hidden else type(right))
        assert str(error) == str(right)
        for name in ("degree", "errno", "lineno"):
            assert getattr(error, name, None) == getattr(right, name, None)
