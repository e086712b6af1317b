"""`compile_loopy`, and the checks on a call of what it returns."""

import loopy as lp
import numpy as np
import pytest
from mpi4py import MPI
from support.native import Traces

import spmdcache
from spmdcache import CompileError, compile_loopy

VERSION = (2018, 2)


def make(domain, body, arguments=(), dtypes=None, **options):
    options.setdefault("target", lp.CTarget())
    kernel = lp.make_kernel(domain, body, [*arguments, ...], lang_version=VERSION, **options)
    return lp.add_dtypes(kernel, dtypes or {})


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    with spmdcache.configure(cache_dir=tmp_path_factory.mktemp("cache")), lp.CacheMode(False):
        yield


def compiled(kernel):
    return compile_loopy(kernel, comm=MPI.COMM_SELF)


@pytest.fixture(scope="module")
def matvec(private_cache):
    body = "y[i] = alpha * sum(j, A[i, j] * x[j])"
    domain = "{[i, j]: 0 <= i < m and 0 <= j < n}"
    return compiled(make(domain, body, dtypes={"A,x,alpha": np.float64}, name="matvec"))


def arguments(**changes):
    given = {"A": np.arange(6.0).reshape(2, 3), "x": np.ones(3), "y": np.zeros(2), "alpha": 2}
    return {name: value for name, value in (given | changes).items() if value is not None}


@pytest.mark.parametrize("sizes", [{}, {"m": 2, "n": np.int64(3)}])
def test_outputs_are_written_in_place_and_sizes_follow_from_shapes(matvec, sizes):
    given = arguments(**sizes)
    matvec(**given)
    assert given["y"].tolist() == [6, 24]


def test_one_kernel_serves_every_size_and_views_with_the_right_strides(matvec):
    y = np.zeros(4)
    matvec(A=np.ones((5, 3))[::5], x=np.broadcast_to(np.ones(3), 3), y=y[2:3], alpha=0.5)
    matvec(A=np.ones((0, 3)), x=np.ones(3), y=y[:0], alpha=1)
    assert y.tolist() == [0, 0, 1.5, 0]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x": np.ones(3, np.float32)}, TypeError, "x must be .* dtype float64, not of float32"),
        ({"x": np.ones(3, ">f8")}, TypeError, "not of >f8"),
        ({"x": [1.0, 1.0, 1.0]}, TypeError, "not a list"),
        ({"x": np.ones(4)}, ValueError, r"x has shape \(4,\), .* needs \(n\) with m=2, n=3"),
        ({"x": np.ones((3, 1))}, ValueError, r"x has shape \(3, 1\)"),
        ({"n": 2}, ValueError, r"A has shape \(2, 3\)"),
        ({"x": np.ones(6)[::2]}, ValueError, r"x has strides \(16,\), .* needs \(8,\)"),
        ({"x": np.ones(3)[::-1]}, ValueError, r"x has strides \(-8,\)"),
        ({"A": np.ones((2, 3), order="F")}, ValueError, r"A has strides \(8, 16\)"),
        ({"x": np.zeros(25, np.uint8)[1:].view(float)}, ValueError, "x is not aligned"),
        ({"y": np.frombuffer(bytes(16))}, ValueError, "y is an output, and is read-only"),
        ({"y": None}, TypeError, "missing y: outputs are written in place"),
        ({"alpha": None}, TypeError, "missing alpha"),
        ({"alpha": 1j}, TypeError, "alpha must be one float64 number"),
        ({"alpha": "2"}, TypeError, "alpha must be one float64 number"),
        ({"n": 3.0}, TypeError, "n must be one int32 number"),
        ({"n": 2**32 + 3}, ValueError, "does not fit in the kernel's int32"),
        ({"beta": 1}, TypeError, "by keyword, not beta"),
    ],
)
def test_a_wrong_argument_is_named(matvec, changes, error, words):
    with pytest.raises(error, match=words):
        matvec(**arguments(**changes))


def test_positional_and_overlapping_arguments_are_refused(matvec):
    with pytest.raises(TypeError, match="not by position"):
        matvec(np.ones((2, 3)))
    x = np.ones(3)
    with pytest.raises(ValueError, match="x and y share memory"):
        matvec(**arguments(x=x, y=x[1:]))


def test_an_array_beyond_the_index_type_is_refused(matvec):
    n = 50_000
    huge = np.lib.stride_tricks.as_strided(np.ones(1), (n, n), (8 * n, 8))
    with pytest.raises(ValueError, match="A is too large to index with int32"):
        matvec(A=huge, x=np.ones(n), y=np.ones(n), alpha=1)


def test_a_kernel_that_is_already_linearized():
    unit = make("{[i]: 0 <= i < n}", "out[i] = 2 * i")
    out = np.zeros(3, np.int32)
    compiled(lp.linearize(lp.preprocess_kernel(unit)))(out=out)
    assert out.tolist() == [0, 2, 4]


def test_complex_arrays_and_scalars():
    dtypes = {"a": np.complex64, "z": np.complex128}
    kernel = compiled(make("{[i]: 0 <= i < n}", "out[i] = z * conj(a[i])", dtypes=dtypes))
    out = np.zeros(2, complex)
    kernel(a=np.array([1 + 2j, 3], np.complex64), z=1j, out=out)
    assert out.tolist() == [2 + 1j, 3j]


def test_a_callee_kernel():
    callee = lp.make_function(
        "{[k]: 0 <= k < 3}", "b[k] = 2 * a[k]", name="twice", lang_version=VERSION
    )
    caller = make(
        "{[i, p, q]: 0 <= i < n and 0 <= p, q < 3}",
        "[p]: y[i, p] = twice([q]: x[i, q])",
        [lp.GlobalArg("x, y", np.float64, shape="n, 3")],
        target=None,
    )
    x, y = np.arange(6.0).reshape(2, 3), np.zeros((2, 3))
    compiled(lp.merge([caller, callee]))(x=x, y=y)
    assert y.tolist() == [[0, 2, 4], [6, 8, 10]]


@pytest.mark.parametrize("target", [None, lp.ExecutableCTarget()], ids=["default", "executable"])
def test_other_targets_and_a_bare_kernel_with_a_scalar_output(target):
    body = "total = sum(i, a[2*i + 1])"
    unit = make("{[i]: 0 <= i < n}", body, dtypes={"a": np.int64}, target=target)
    total = np.zeros((), np.int64)
    compiled(unit.default_entrypoint)(a=np.arange(6), total=total)
    assert total == 1 + 3 + 5


def test_strides_offsets_and_global_temporaries():
    declared = [
        lp.GlobalArg("a", np.float64, shape="n", dim_tags="stride:auto", offset=lp.auto),
        lp.GlobalArg("out", np.float64, shape="n, 2", order="F"),
        lp.TemporaryVariable("t", np.float64, shape="n", address_space=lp.AddressSpace.GLOBAL),
    ]
    body = "t[i] = a[i] {id=fill}\nout[j, k] = t[n - 1 - j] + k {dep=fill}"
    kernel = compiled(make("{[i, j, k]: 0 <= i, j < n and 0 <= k < 2}", body, declared))
    out = np.zeros((3, 2), order="F")
    kernel(a=np.arange(10.0)[1::3], out=out)
    assert out.tolist() == [[7, 8], [4, 5], [1, 2]]


def test_a_size_that_shapes_leave_open_is_asked_for_and_assumptions_are_checked():
    declared = [lp.GlobalArg("out", np.int32, shape="(n + 3) // 4")]
    unit = make("{[i]: 0 <= 4*i < n}", "out[i] = n", declared, assumptions="n mod 2 = 0")
    kernel, out = compiled(unit), np.zeros(2, np.int32)
    with pytest.raises(TypeError, match="missing n"):
        kernel(out=out)
    with pytest.raises(ValueError, match=r"assumes .*mod 2 = 0.*n=7"):
        kernel(out=out, n=7)
    kernel(out=out, n=6)
    assert out.tolist() == [6, 6]


def test_kernels_that_cannot_be_compiled_say_what_to_do():
    untyped = make("{[i]: 0 <= i < n}", "out[i] = a[i]")
    typed = lp.add_dtypes(untyped, {"a": np.float64})
    with pytest.raises(TypeError, match=r"no dtype for a, .*add_dtypes"):
        compiled(untyped)
    with pytest.raises(CompileError, match="plain C"):
        compiled(lp.tag_inames(typed, "i:g.0"))
    with pytest.raises(ValueError, match="with_entrypoints"):
        compiled(lp.merge([typed, make("{[i]: 0 <= i < 2}", "b[i] = 1", name="other")]))
    with pytest.raises(lp.LoopyError, match=r"out\[mine \+ 1\].*out-of-bounds"):
        compiled(
            make("{[mine]: 0 <= mine < 2}", "out[mine + 1] = 1", [lp.GlobalArg("out", shape=2)])
        )
    with pytest.raises(CompileError, match="offset 2"):
        compiled(make("{[i]: 0 <= i < 2}", "b[i] = 1", [lp.GlobalArg("b", shape=2, offset=2)]))
    with pytest.raises(TypeError, match="not str"):
        compiled("void f(void) {}")


@pytest.mark.needs("strace")
def test_a_kernel_built_in_set_order_is_compiled_once_and_loopy_opens_no_cache(
    launch, tmp_path, cc
):
    job = """
        import os, loopy as lp, numpy as np, spmdcache
        from support.jobs import report

        terms = {"p": "a[i]", "q": "2*a[i]", "r": "a[i]*a[i]"}
        names = {term: f"t{place}" for place, term in enumerate(set(terms))}
        body = [f"<> {name} = {terms[term]}" for term, name in names.items()]
        body.append("out[i + j] = {p} - {q} / {r}".format(**names))
        kernel = lp.make_kernel(
            "{[i, j]: 0 <= i < n and j = m}", body,
            [lp.GlobalArg("a", float, shape="n"), lp.GlobalArg("out", float, shape="n + m"), ...],
            assumptions="m >= 0", lang_version=(2018, 2),
        )
        os.path.exists("/from-here-on")
        out = np.zeros(3)
        spmdcache.compile_loopy(kernel)(a=np.array([1.0, 2.0]), out=out)
        os.path.exists("/up-to-here")
        report([out.tolist(), names])
    """
    traces, loopys = Traces(tmp_path), tmp_path / "loopy-cache"
    env = {"SPMD_STRICT": 1, "XDG_CACHE_HOME": loopys, "LOOPY_NO_CACHE": None, "CG_NO_CACHE": None}
    (out, names), (other_out, other_names) = launch(job, env=env, prefix=traces).reports
    assert out == other_out == [0, -1, 1]
    assert names != other_names
    during = "\n".join(traces[1]).split("/from-here-on")[1].split("/up-to-here")[0]
    assert str(loopys) not in during
    assert str(launch.cache) not in during
    assert "execve" not in during

    frozen = launch(job, ranks=1, env={"SPMD_FROZEN": 1}, rank_env={0: {"PYTHONHASHSEED": 5}})
    assert frozen.reports[0][0] == out
    assert cc.builds == 1
