"""A host's global counters stay level between ranks. Each test runs on every rank of one job."""

import collections

import pytest
import ufl

from spmdcache import cached, configure, host

pytestmark = pytest.mark.mpi


@pytest.fixture
def serials():
    counts = collections.Counter()
    host.register_counters(
        "test", lambda comm: counts, lambda comm, name, n: counts.update({name: n})
    )
    yield counts
    host.register_counters("test", lambda comm: {}, print)


def test_every_rank_draws_what_a_generator_drew(comm, serials):
    def draw(n):
        serials["mesh"] += n
        return 12 // (n - 7)

    inner = host.step(draw, name="inner", identity=1, comm=comm)
    outer = host.step(lambda n: inner(n) + draw(1), name="outer", identity=1, comm=comm)
    serials["mesh"] = start = 100 * comm.rank  # ranks keep their own histories

    def drawn():
        return comm.allgather(serials["mesh"] - start)

    assert (inner(3), inner(3), drawn()) == (-3, -3, [3] * comm.size)
    inner.cache_clear()
    assert (inner(3), drawn()) == (-3, [3] * comm.size)  # from disk
    assert (outer(4), drawn()) == (-6, [8] * comm.size)
    with configure(strict=True):
        assert (inner(5), drawn()) == (-6, [13] * comm.size)
    with pytest.raises(ZeroDivisionError):
        inner(7)
    assert drawn() == [20] * comm.size
    inner.map(range(10, 20))
    assert drawn() == [165] * comm.size
    with pytest.raises(ZeroDivisionError):
        inner.map([7, 30, 31, 32, 33, 34])
    assert drawn() == [332] * comm.size


def test_ufl_needs_no_host(comm):
    from basix.ufl import element

    def numbers():
        mesh = ufl.Mesh(element("Lagrange", "interval", 1, shape=(1,)))
        space = ufl.FunctionSpace(mesh, element("Lagrange", "interval", 1))
        made = [ufl.Coefficient(space), ufl.Constant(mesh), ufl.Index(), ufl.classes.Label()]
        return [mesh.ufl_id(), *(each.count() for each in made)]

    before = numbers()
    cached(lambda: [numbers(), numbers()], comm=comm)()
    steps = [now - then for now, then in zip(numbers(), before, strict=True)]
    assert comm.allgather(steps) == [[3] * 5] * comm.size


def test_bad_hooks_are_refused():
    with pytest.raises(TypeError, match="read"):
        host.register_counters("test", {}, print)
