import dataclasses
import os
import textwrap
import threading

import pytest

import spmdcache
from spmdcache.testing import assert_deterministic

FIELDS = list({"density", "energy", "momentum", "pressure", "velocity"})  # ordered at import


def plain(prefix):
    return " ".join(prefix + name for name in FIELDS)


@spmdcache.cached
def repaired():
    name = "_".join(set("abcdefgh"))
    return f"double f(double x) {{ double {name} = x * x; return {name} + 1.0; }}"


def test_a_plain_function_fails_with_the_kind_the_rate_and_the_seeds():
    with pytest.raises(AssertionError, match="not deterministic") as failure:
        assert_deterministic(plain, "old_", seeds=[4, 7])
    message = str(failure.value)
    assert f"plain(...) at {__file__}:" in message
    assert "kind: " in message
    assert "failure rate: 50.0%" in message
    assert "seeds=(4, 7)" in message


def test_a_closure_with_keywords_passes():
    separator = ", "
    assert_deterministic(
        lambda names, *, end: separator.join(sorted(names)) + end, {"u", "p"}, end=";", seeds=2
    )


def test_a_cached_function_is_judged_canonical_and_its_generator_raw():
    assert_deterministic(repaired, seeds=2)
    with pytest.raises(AssertionError, match="kind: rename"):
        assert_deterministic(repaired.__wrapped__, seeds=2)


def test_a_cached_function_made_in_a_test_keeps_its_options_and_not_its_results():
    @spmdcache.cached(canonical=False)
    def local():
        return repaired.__wrapped__()

    local()
    with pytest.raises(AssertionError, match="kind: rename"):
        assert_deterministic(local, seeds=2)


def test_a_cached_method_of_a_local_class_may_call_itself():
    @dataclasses.dataclass
    class Emitter:
        prefix: str

        @spmdcache.cached
        def emit(self, depth=1):
            return self.emit(depth - 1) if depth else self.prefix + "".join(set("abcdefgh"))

    with pytest.raises(AssertionError, match=r"Emitter.emit.*depth=1"):
        assert_deterministic(Emitter("t").emit, seeds=2)


def test_a_function_that_is_made_and_returned_is_judged_by_its_code():
    def make(order):
        return {"kernel": eval("lambda a, b, c, d, e: " + " - ".join(order(set("abcde"))))}

    assert_deterministic(make, sorted, seeds=2)
    with pytest.raises(AssertionError, match="not deterministic"):
        assert_deterministic(make, list, seeds=2)


def test_a_call_that_returns_nothing_is_never_a_pass():
    with pytest.raises(AssertionError, match="nothing was checked"):
        assert_deterministic(print, FIELDS, seeds=2)


def test_an_exception_fails_with_its_traceback():
    with pytest.raises(AssertionError, match="KeyError: 'NO_SUCH_VARIABLE'"):
        assert_deterministic(lambda: os.environ["NO_SUCH_VARIABLE"], seeds=2)


def test_bad_arguments_are_explained():
    with pytest.raises(ValueError, match="two or more"):
        assert_deterministic(plain, "", seeds=1)
    with pytest.raises(TypeError, match="not its result"):
        assert_deterministic(plain(""))
    with pytest.raises(TypeError, match="builds what does not pickle"):
        assert_deterministic(plain, threading.Lock())


def test_under_mpiexec_ranks_need_not_all_call_it_and_may_pass_their_communicator(launch):
    test = """
        import pytest, spmdcache
        from mpi4py import MPI
        from spmdcache.testing import assert_deterministic

        @spmdcache.cached
        def generate(order, comm):
            return " ".join(order({"u", "p", "T", "rho", "mu"}))

        def test_generator():
            comm = MPI.COMM_WORLD.Dup()
            generate(sorted, comm)
            assert_deterministic(generate, sorted, comm, seeds=2)
            if comm.rank == 1:
                with pytest.raises(AssertionError, match="the code differs"):
                    assert_deterministic(generate, list, comm, seeds=2)
    """
    (launch.folder / "test_generator.py").write_text(textwrap.dedent(test))
    job = launch(["-m", "pytest", "-q", "-p", "no:cacheprovider", "test_generator.py"])
    assert job.stdout.count("1 passed") == 2
