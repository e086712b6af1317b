"""The garbage collector during a generation."""

import gc
import sys
import threading

import pytest

from spmdcache import cached
from spmdcache.engine import collector


@pytest.fixture(autouse=True)
def thresholds(cache, monkeypatch):
    monkeypatch.setattr(collector, "allowance", 1 << 30)
    before = gc.get_threshold()
    gc.set_threshold(500, 7, 9)
    yield gc.get_threshold()
    gc.set_threshold(*before)


def older_collections(count=30_000):
    before = [each["collections"] for each in gc.get_stats()[1:]]
    assert len([[] for _ in range(count)]) == count
    return sum(each["collections"] for each in gc.get_stats()[1:]) - sum(before)


def test_it_is_paused_until_the_outermost_generator_ends(thresholds):
    callbacks = [*gc.callbacks]
    inner = cached(lambda n: older_collections() / n)

    @cached
    def outer():
        with pytest.raises(ZeroDivisionError):
            inner(0)
        return inner(1), older_collections()

    assert outer() == (0, 0)
    assert (gc.get_threshold(), gc.isenabled()) == (thresholds, True)
    assert [each for each in gc.callbacks if each.__module__ == collector.__name__] == []
    assert gc.callbacks[: len(callbacks)] == callbacks
    assert older_collections() > 0 or "t" in sys.abiflags  # that build has one generation


def test_generations_that_overlap_restore_it_once(thresholds):
    started, go_on = threading.Event(), threading.Event()

    @cached(ignore=["started", "go_on"])
    def work(is_first):
        if is_first:
            started.set()
            return go_on.wait(30)
        go_on.set()
        thread.join(30)
        return older_collections()

    thread = threading.Thread(target=work, args=[True])
    thread.start()
    assert started.wait(30)
    assert (work(False), gc.get_threshold()) == (0, thresholds)


def test_a_generators_own_settings_stay():
    cached(lambda: gc.set_threshold(400, 3, 4))()
    assert gc.get_threshold()[:2] == (400, 3)


def test_garbage_in_cycles_is_bounded(launch):
    script = """
        import gc, resource, spmdcache
        from spmdcache.engine import collector
        from support.jobs import report

        def litter(n):
            for _ in range(n):
                cycle = [b"x" * (2 << 20)]
                cycle += [[cycle] for _ in range(2500)]  # alive through a young collection

        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        generate = spmdcache.cached(lambda n, salt: litter(n))
        generate(0, 0)
        collector.allowance, before = 40 << 20, peak()
        gc.freeze()  # so that the collector's own rule does not put off full collections
        gc.collect()
        for salt in range(10):
            generate(5, salt)
        generate(120, 0)
        report(peak() - before)
        """
    assert launch(script, 1).reports[0] < 160  # of the 340 MB that it makes
