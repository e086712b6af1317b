"""Kernels that went through loopy's transformations, each built with two sets of names."""

import warnings

import loopy as lp
import numpy as np
import pytest
from support.loopy_running import bits, c_source, kernel

from spmdcache import canonicalize, fingerprint

GRID = "{{[{0}, {1}, {2}]: 0 <= {0}, {1}, {2} < 4}}"


def product(i, j, k, **options):
    text = f"x[{i}, {j}] = sum({k}, a[{i}, {k}] * b[{k}, {j}])"
    return kernel(text, domains=[GRID.format(i, j, k)], **options)


def tiled(i, j, k, t):
    unit = product(i, j, k)
    for iname in (i, j, k):
        unit = lp.split_iname(unit, iname, 2)
    return lp.add_prefetch(
        unit, "a", [f"{k}_inner"], temporary_name=t, default_tag=None,
        fetch_outer_inames=f"{i}_outer, {i}_inner, {j}_outer, {j}_inner, {k}_outer",
    )  # fmt: skip


def slabs(i, j, k, t):
    unit = kernel(f"y[{i}] = c[{i}]", domains=[f"{{[{i}]: 0 <= {i} < n <= 4}}"])
    return lp.split_iname(unit, i, 2, inner_tag="unr", slabs=(0, 1))


def instruction_parallel(i, j, k, t):
    return lp.tag_inames(product(i, j, k), {j: "ilp"})


def buffered(i, j, k, t):
    unit = kernel(f"y[{i}] = y[{i}] + a[{i}, {j}]", f"{i} {j}")
    return lp.buffer_array(unit, "y", [], init_expression="base", default_tag=None)


def two_results(i, j, k, t):
    text = f"{t}, {k} = reduce(segmented(sum), {i}, c[{i}], p[{i}])\n y[0] = {t}"
    return kernel(
        text, i, data=[lp.TemporaryVariable(t, np.float64), lp.TemporaryVariable(k, np.int32)]
    )


def inlined(i, j, k, t):
    callee = lp.make_function(
        f"{{[{k}]: 0 <= {k} < 4}}", f"<> {t} = v[{k}]\n w[{k}] = {t} * {t}",
        [lp.GlobalArg("w, v", np.float64, (4,))], name="square", target=lp.CTarget(),
    )  # fmt: skip
    caller = kernel(f"[{j}]: x[{i}, {j}] = square([{j}]: a[{i}, {j}])", f"{i} {j}")
    return lp.inline_callable_kernel(lp.merge([caller, callee]), "square")


def on_a_gpu(i, j, k, t):
    unit = product(i, j, k, target=lp.OpenCLTarget())
    unit = lp.split_iname(unit, i, 2, outer_tag="g.0", inner_tag="l.1")
    unit = lp.split_iname(unit, j, 2, outer_tag="g.1", inner_tag="l.0")
    unit = lp.split_iname(unit, k, 2)
    return lp.add_prefetch(
        unit, "a", [f"{k}_inner", f"{i}_inner"], temporary_name=t, default_tag="l.auto",
        fetch_outer_inames=f"{i}_outer, {j}_outer, {k}_outer",
    )  # fmt: skip


def both_spellings(build):
    with warnings.catch_warnings(action="ignore"):
        return build("e", "f", "g", "h"), build("w", "v", "u", "t")


@pytest.mark.parametrize(
    "build", [tiled, slabs, instruction_parallel, buffered, two_results, inlined]
)
def test_other_names_give_one_form_and_the_same_bits(build):
    first, second = both_spellings(build)
    assert fingerprint(canonicalize(first)) == fingerprint(canonicalize(second))
    assert bits(canonicalize(second)) == bits(second)


def test_a_gpu_kernel_gets_one_form_and_keeps_its_barriers():
    first, second = both_spellings(on_a_gpu)
    assert fingerprint(canonicalize(first)) == fingerprint(canonicalize(second))
    assert (
        c_source(canonicalize(second)).count("barrier(") == c_source(second).count("barrier(") == 2
    )
