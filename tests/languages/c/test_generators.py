"""Kernels generated afresh, each time with another hash seed and other object counters."""

import json
import os
import subprocess
import sys
from pathlib import Path

import ffcx.codegeneration
import loopy as lp
import numpy as np
import pytest
import sympy
from support import c_code
from sympy.utilities.codegen import C99CodeGen

import spmdcache

FORMS = ["stokes", "wave", "facets", "nonlinear", "complex_helmholtz", "expression"]


@pytest.fixture(scope="module")
def ffcx_runs():
    script = Path(c_code.__file__).with_name("c_forms.py")
    return [
        json.loads(
            subprocess.check_output(
                [sys.executable, "-P", script, str(older_meshes), *FORMS],
                env={**os.environ, "PYTHONHASHSEED": str(seed)},
            )
        )
        for seed, older_meshes in ((1, 0), (2, 9), (3, 98))
    ]


@pytest.mark.parametrize("form", FORMS)
def test_ffcx_output_converges_and_computes_the_same_bits(ffcx_runs, form, tmp_path):
    texts = [run[form] for run in ffcx_runs]
    assert len(set(texts)) == 3
    (canonical,) = {spmdcache.canonicalize(text) for text in texts}
    include = "-I" + ffcx.codegeneration.get_include_path()
    before = c_code.load(texts[0], tmp_path / "before.so", include)
    after = c_code.load(canonical, tmp_path / "after.so", include)
    assert c_code.bits(after, texts[0]) == c_code.bits(before, texts[0])


def loopy_code(first, second, order):
    instructions = [
        f"<> {first} = sum(k, a[i, k] * x[k])",
        f"<> {second} = sin(x[i]) if x[i] > 0.2 else 0.0",
        f"u[i] = {first} / (1 + {second})",
        f"v[i] = {second} - 2",
    ]
    kernel = lp.make_kernel(
        "{[i, k]: 0 <= i < n and 0 <= k < n}",
        [instructions[number] for number in order],
        target=lp.CTarget(),
        lang_version=(2018, 2),
    )
    kernel = lp.add_dtypes(kernel, {"a": np.float64, "x": np.float64})
    with lp.CacheMode(False):
        return lp.generate_code_v2(kernel).device_code()


def test_loopy_output_converges_though_it_sorts_names_as_strings():
    texts = [loopy_code("t9", "t10", [0, 1, 2, 3]), loopy_code("t1", "t2", [1, 3, 0, 2])]
    assert spmdcache.compare(*texts).kind == "statement-order"
    assert spmdcache.canonicalize(texts[0]) == spmdcache.canonicalize(texts[1])


def sympy_code(names):
    x, y, z = sympy.symbols(names)
    jacobian = sympy.Matrix([x * sympy.cos(y * z), sympy.exp(x + z)]).jacobian([x, y, z])
    jacobian[0, 0] = sympy.Piecewise((x, (x > 0) & (y < z)), (y, True))  # `y < z` or `z > y`
    out = sympy.MatrixSymbol("out_" + names[0], 2, 3)
    generator = C99CodeGen()
    routine = generator.routine("f", [sympy.Eq(out, jacobian)], [x, y, z, out])
    return generator.write([routine], "f", header=False)[0][1]


def test_sympy_output_converges_despite_its_quoted_header():
    texts = [sympy_code("a b c"), sympy_code("u w v")]
    assert '#include "f.h"' in texts[0]
    assert spmdcache.compare(*texts).kind == "operand-order"
    assert spmdcache.canonicalize(texts[0]) == spmdcache.canonicalize(texts[1])
