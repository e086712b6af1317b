"""FFCx forms compiled once, and identical on every rank.

    mpiexec -n 4 python ffcx_wave.py                   # twice: the second job generates nothing
    SPMD_STRICT=1 mpiexec -n 4 python ffcx_wave.py --bug

`--raw` also shows what each rank gets without the decorator, and `--bug` a generator that
strict mode catches.
"""

import argparse
import ctypes
import re
import subprocess
import tempfile
from pathlib import Path

import basix.ufl
import ffcx.codegeneration
import ffcx.compiler
import ffcx.options
import numpy as np
import ufl
from mpi4py import MPI

import spmdcache

comm = MPI.COMM_WORLD


@spmdcache.cached
def compile_form(form):
    (_, source), _ = ffcx.compiler.compile_ufl_objects(
        [form], options=ffcx.options.get_options(), namespace="demo"
    )
    return source


@spmdcache.cached
def compile_damping(comm):
    local_cells = 100 + comm.rank % 2  # the bug: this rank's share of the mesh enters the code
    return f"void damp(double *u) {{ for (int i = 0; i < {local_cells}; ++i) u[i] *= 0.5; }}"


def mixed_space(*elements):
    mesh = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    return ufl.FunctionSpace(mesh, basix.ufl.mixed_element(list(elements)))


def wave(dt=0.01):
    """One implicit step of the first-order wave equation, on vector BDM2 x vector DG2."""
    bdm = basix.ufl.element("BDM", "triangle", 2)
    space = mixed_space(bdm, bdm, basix.ufl.element("DG", "triangle", 2, shape=(2,)))
    (*rows, u), (*test_rows, v) = ufl.TrialFunctions(space), ufl.TestFunctions(space)
    sigma, tau = ufl.as_tensor(rows), ufl.as_tensor(test_rows)
    coupling = ufl.inner(u, ufl.div(tau)) - ufl.inner(ufl.div(sigma), v)
    return (ufl.inner(sigma, tau) + ufl.inner(u, v) + dt * coupling) * ufl.dx


def stokes():
    space = mixed_space(
        basix.ufl.element("Lagrange", "triangle", 2, shape=(2,)),
        basix.ufl.element("Lagrange", "triangle", 1),
    )
    (u, p), (v, q) = ufl.TrialFunctions(space), ufl.TestFunctions(space)
    return (ufl.inner(ufl.grad(u), ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u)) * ufl.dx


def element_matrix(form, source):
    """Compile `source` just as it is, and run its kernel on one triangle."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        flags = ["-O1", "-ffp-contract=off", "-shared", "-fPIC"]
        flags += ["-I", ffcx.codegeneration.get_include_path(), "-o", library]
        subprocess.run(["cc", *flags, "-x", "c", "-", "-lm"], input=source, text=True, check=True)
        kernel = getattr(ctypes.CDLL(library), re.search(r"tabulate_tensor_integral\w+", source)[0])
    matrix = np.zeros([argument.ufl_element().dim for argument in form.arguments()])
    corners = np.array([[0.1, 0.0, 0.0], [1.3, 0.2, 0.0], [0.4, 0.9, 0.0]])
    kernel(matrix.ctypes, None, None, corners.ctypes, None, None, None)
    return matrix


def say(line):
    if comm.rank == 0:
        print(f"  {line}", flush=True)


def variants(source):
    count = len(set(comm.allgather(source)))
    return f"{count} version{'s' * (count > 1)} of the C on {comm.size} ranks"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--raw", action="store_true")
    parser.add_argument("--bug", action="store_true")
    options = parser.parse_args()

    for name, form in {"wave": wave(), "Stokes": stokes()}.items():
        source = compile_form(form)
        if options.raw:
            raw = compile_form.__wrapped__(form)
            say(f"{name}, plain FFCx: {variants(raw)}")
        say(f"{name}, with @cached: {variants(source)}")
        if options.raw:
            before, after = element_matrix(form, raw), element_matrix(form, source)
            same = comm.allreduce(before.any() and before.tobytes() == after.tobytes(), MPI.LAND)
            verdict = "equal to each rank's own, bit for bit" if same else "DIFFERENT"
            say(f"{name}, {len(after)} x {len(after)} element matrix: {verdict}")
    info = compile_form.cache_info()
    say(f"generated: {info.misses}, from disk: {info.disk_hits}, repaired: {info.repaired}")

    if options.bug:
        try:
            compile_damping(comm)
        except spmdcache.CodeMismatchError as error:
            say(f"CodeMismatchError: {error}".replace("\n", "\n  "))


if __name__ == "__main__":
    main()
