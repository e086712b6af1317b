"""Strict mode. Each test runs on every rank of one job, each rank with its own hash seed."""

import json
import types
import warnings

import pytest

from spmdcache import (
    CodeMismatchError,
    CodeMismatchWarning,
    KeyMismatchError,
    UnkeyableError,
    cached,
    configure,
)

pytestmark = pytest.mark.mpi


def named_in_set_order(comm):
    names = [*{f"t{index}" for index in range(12)}]
    body = "".join(f"double {name} = x[{at}]; y[{at}] = {name};\n" for at, name in enumerate(names))
    return f"void copy(const double *x, double *y) {{\n{body}}}\n"


def scale(expression):
    return f"void scale(double *a, double b, double c) {{ a[0] = {expression}; }}\n"


def odd_ranks_differ(comm):
    return scale(f"b * {comm.rank % 2 + 2}.0")


def test_names_from_a_set_are_the_same_everywhere_by_default(comm):
    assert len(set(comm.allgather(named_in_set_order(comm)))) == comm.size
    assert len(set(comm.allgather(cached(named_in_set_order)(comm)))) == 1


def test_strict_passes_them_and_reports_the_repair(comm, caplog):
    kernel = cached(named_in_set_order, strict=True)
    assert kernel(comm) is kernel(comm)
    assert kernel.cache_info() == (1, 0, 1, 1)
    assert ("repaired: named_in_set_order" in caplog.text) == (comm.rank == 0)


@pytest.mark.parametrize("canonical", [True, "compare"])
def test_a_renamed_cuda_kernel_is_repaired_and_returned_as_generated(comm, canonical):
    def spelled(name, factor=2):
        return f"__global__ void k(int *a) {{ int {name} = threadIdx.x; a[{name}] *= {factor}; }}"

    options = {"comm": comm, "strict": True, "canonical": canonical}
    kernel = cached(lambda: [spelled(f"i{comm.rank}")], **options)
    assert kernel() == [spelled("i0")]
    assert kernel.cache_info().repaired == 1
    with pytest.raises(CodeMismatchError, match="different"):
        cached(lambda: spelled("i", comm.rank), **options)()


def test_swapped_factors_are_repaired(comm):
    kernel = cached(lambda: scale("b * c" if comm.rank else "c * b"), comm=comm, strict=True)
    assert "*" in kernel()
    assert kernel.cache_info().repaired == 1


@pytest.mark.parametrize(
    ("generator", "canonical", "kind"),
    [
        (named_in_set_order, False, "rename"),
        (lambda comm: scale("b" + " " * comm.rank), False, "formatting"),
        (lambda comm: scale(f"0.333333333333333{3 + (comm.rank > 0)}"), True, "last-digits"),
        (lambda comm: scale("b - c" if comm.rank else "c - b"), True, "different"),
        (lambda comm: {"flops": 10 + comm.rank}, True, "different"),
    ],
)
def test_a_mismatch_has_its_kind(comm, generator, canonical, kind):
    with pytest.raises(CodeMismatchError) as caught:
        cached(generator, strict=True, canonical=canonical)(comm)
    assert caught.value.kind == kind


def test_the_dump_has_one_source_per_variant_and_nothing_is_stored(comm, cache):
    with pytest.raises(CodeMismatchError) as caught:
        cached(odd_ranks_differ, strict=True)(comm)
    error = caught.value
    assert error.groups == [list(range(first, comm.size, 2)) for first in (0, 1)]
    assert error.dump_dir.name in str(error)
    sources = sorted(path.read_text() for path in error.dump_dir.glob("variant-?.c"))
    assert sources == [scale("b * 2.0"), scale("b * 3.0")]
    assert json.loads((error.dump_dir / "report.json").read_text())["kind"] == "different"
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_a_warm_cache_does_not_hide_a_mismatch(comm):
    kernel = cached(odd_ranks_differ)
    kernel(comm)
    for _ in ("in memory", "on disk"):
        with configure(strict=True), pytest.raises(CodeMismatchError):
            kernel(comm)
        kernel.cache_clear()


def test_an_entry_that_an_earlier_run_made_differently_is_removed(comm):
    factor = "1.0"
    kernel = cached(lambda: scale(factor), comm=comm, strict=True, ignore=["factor"])
    kernel()
    kernel.cache_clear()
    factor = "2.0"
    with pytest.raises(CodeMismatchError, match="stored entry has been removed") as caught:
        kernel()
    assert any("stored" in path.name for path in caught.value.dump_dir.iterdir())
    assert "2.0" in kernel()


def test_warn_goes_on_with_rank_0s_result(comm):
    kernel = cached(odd_ranks_differ)
    with configure(strict="warn"):
        with pytest.warns(CodeMismatchWarning) as caught:
            assert "2.0" in kernel(comm)
        assert (caught[0].filename, caught[0].message.kind) == (__file__, "different")
        with warnings.catch_warnings(action="error"):
            assert "2.0" in kernel(comm)
    with configure(strict=True), pytest.raises(CodeMismatchError):
        kernel(comm)


def test_a_hit_on_one_rank_and_a_miss_on_another_fail_at_once(comm):
    double = cached(lambda n: 2 * n, comm=comm, strict=True)
    assert [double(1), double(2)] == [2, 4]
    for other in (2, 3):
        with pytest.raises(KeyMismatchError, match=f"argument n: 1 on rank.*; {other} on rank 1"):
            double(other if comm.rank == 1 else 1)
    assert double(3) == 6


def test_a_strict_hit_meets_ranks_that_come_by_a_longer_path(comm):
    double = cached(lambda n, comm: 2 * n, strict=True)
    odd = comm.rank % 2
    assert [double(1, comm), double(2, comm)] == [2, 4]
    holder = types.SimpleNamespace(comm=types.SimpleNamespace(comm=comm))
    assert [double(1, spelling) for spelling in (comm, holder if odd else comm, comm)] == [2] * 3
    with pytest.raises(KeyMismatchError, match=r"argument n: 1 on rank.*; 2 on rank"):
        double(1 + odd, holder if odd else comm)
    with pytest.raises(UnkeyableError):
        double(object() if odd else 1, comm)
    assert double(2, comm) == 4
    assert double.cache_info().hits == 4


def test_an_exception_on_the_last_rank_alone_reaches_all(comm):
    inner = cached(lambda: 1, comm=comm)

    @cached
    def outer(comm):
        if comm.rank == comm.size - 1:
            raise LookupError("before the inner call")
        return inner()

    with configure(strict=True):
        with pytest.raises(LookupError, match=f"raised on rank {comm.size - 1} "):
            outer(comm)
        assert inner() == 1


def test_results_compare_by_content_not_by_pickle(comm):
    def result():
        row = [1.0]
        return {f"name{n}" for n in range(9)}, [row, row if comm.rank else [1.0]]

    kernel = cached(result, comm=comm, strict=True)
    assert (len(kernel()[0]), kernel.cache_info().repaired) == (9, 0)


@pytest.mark.parametrize("settings", [{"strict_ignore": "x, odd_*"}, {"frozen": True}])
def test_exempt_and_frozen_calls_check_keys_alone(comm, settings):
    kernel = cached(odd_ranks_differ)
    kernel(comm)
    kernel.cache_clear()
    with configure(strict=True, **settings):
        assert "2.0" in kernel(comm)
        with pytest.raises(KeyMismatchError):
            (kernel if comm.rank else cached(named_in_set_order))(comm)


def test_a_strict_run_warms_the_calls_inside_it(comm):
    inner = cached(lambda: 1, comm=comm)
    outer = cached(lambda: inner() + 1, comm=comm, persist=False)
    with configure(strict=True):
        outer()
    outer.cache_clear()
    with configure(frozen=True):
        assert outer() == 2


def test_a_strict_run_returns_the_spelling_that_is_stored(comm):
    products = []
    kernel = cached(
        lambda: scale(products[-1]), comm=comm, canonical="compare", ignore=["products"]
    )
    for product, strict in [("c * b", False), ("b * c", True)]:
        products.append(product)
        kernel.cache_clear()
        with configure(strict=strict):
            assert kernel() == scale("c * b")
        assert kernel.cache_info().misses == 1
