"""Threads that make cached calls at the same moment, as they do without the GIL."""

import dataclasses
import os
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mpi4py import MPI

from spmdcache import cached, compile_c

THREADS = 6


@pytest.fixture
def at_once(cache):
    """Runs `work(thread)` in all threads. With the GIL, they take very short turns."""

    def at_once(work):
        barrier = threading.Barrier(THREADS)

        def start(thread):
            barrier.wait(60)
            return work(thread)

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(start, range(THREADS), timeout=120))

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield at_once
    sys.setswitchinterval(before)


def test_nothing_that_is_loaded_turns_the_gil_on(cache):
    assert cached(lambda: MPI.VERSION)() == MPI.VERSION
    assert compile_c("int seven(void) { return 7; }").seven() == 7
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert has_gil != bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def test_each_result_is_made_once_and_each_call_is_counted(at_once):
    square = cached(lambda n: n * n)
    calls = [n % 10 for n in range(20_000)]
    assert at_once(lambda _: [*map(square, calls)]) == [[n * n for n in calls]] * THREADS
    assert square.cache_info()[:3] == (THREADS * len(calls) - 10, 0, 10)


def test_generations_that_overlap_keep_their_records(at_once, tmp_path, monkeypatch):
    @dataclasses.dataclass
    class Element:
        degree: int

        def dofs(self):
            return self.degree + 1

    memo, options = {}, {"scale": 2}

    @cached
    def dofs(element):
        return element.dofs()

    @cached
    def kernel(element, path):
        for n in range(20 * element.degree, 20 * element.degree + 20):
            if n not in memo:
                memo[n] = n * n
        size = memo[20 * element.degree] + dofs(element) * options["scale"]
        return size, path.read_text(), os.environ["TEST_THREADS"]

    def work(thread):
        degrees = range(thread, thread + 4)
        return [kernel(Element(n), tmp_path / f"{n}.txt") for n in degrees]

    for text, scale, variable in ("a2x", "b2x", "b3x", "b3y"):
        for n in range(THREADS + 4):
            (tmp_path / f"{n}.txt").write_text(text)
        options["scale"] = int(scale)
        monkeypatch.setenv("TEST_THREADS", variable)
        kernel.cache_clear()
        assert at_once(work) == [
            [(400 * n * n + (n + 1) * int(scale), text, variable) for n in range(t, t + 4)]
            for t in range(THREADS)
        ]


def test_threads_build_libraries(at_once):
    def work(thread):
        return [compile_c(f"int f(void) {{ return {n}; }}").f() for n in (thread % 2, 2)]

    assert at_once(work) == [[thread % 2, 2] for thread in range(THREADS)]
