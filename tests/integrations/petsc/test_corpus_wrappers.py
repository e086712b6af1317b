"""The canonical form of PyOP2's wrappers, which need PETSc's headers to compile."""

import os
import sys

import petsc4py
import pytest
from support import c_code

import spmdcache

PETSC = petsc4py.get_config()["PETSC_DIR"]
LIBRARIES = [os.path.join(prefix, "lib") for prefix in (PETSC, sys.prefix)]
FLAGS = [
    *(f"-I{os.path.join(prefix, 'include')}" for prefix in (PETSC, sys.prefix)),
    *(flag for path in LIBRARIES for flag in (f"-L{path}", f"-Wl,-rpath,{path}")),
    *("-Wl,--no-as-needed", "-lpetsc"),
]
#: With this, a wrapper's matrix is an array in which every element matrix is added up.
MATRIX = """
#include <petsc.h>
static int add(void *matrix, int rows, int columns, const double *values) {
  for (int i = 0; i < rows * columns; ++i) ((double *) matrix)[i] += values[i];
  return 0;
}
#define MatSetValuesLocal(matrix, m, rows, n, columns, values, mode) add(matrix, m, n, values)
#define PetscLogIsActive(flag) (*(flag) = PETSC_FALSE)
"""


@pytest.mark.parametrize(
    "name",
    [
        "dg_facet",
        "interpolate_expr",
        "par_loop_max",
        "poisson_matrix",
        "slate_inverse",
        "wave_bdm_dg",
    ],
)
def test_a_canonical_wrapper_compiles_and_computes_the_same_bits(corpus, name, tmp_path):
    (case,) = (case for case in c_code.cases(corpus, "firedrake") if case["case"].endswith(name))
    text = case["texts"]["v0.c"]
    canonical = spmdcache.canonicalize(text)
    assert canonical != text
    wrapper = text[text.index("void wrap_") :].replace("Mat const ", "double *")
    original, result = (
        c_code.bits(c_code.load(MATRIX + source, tmp_path / f"{number}.so", *FLAGS), wrapper)
        for number, source in enumerate((text, canonical))
    )
    assert result == original
