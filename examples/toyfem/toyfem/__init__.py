"""A toy framework: it integrates a polynomial over (0, 1), with a kernel that it compiles.

It knows nothing of spmdcache, and has the usual faults. Every rank generates and compiles for
itself, names follow the order of a set, and each polynomial has a serial number.
"""

import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

from mpi4py import MPI

__version__ = "1.0.0"

FLAGS = ("-O2", "-fPIC", "-shared")
_serial_numbers = itertools.count()


class Polynomial:
    def __init__(self, *coefficients):
        self.coefficients = coefficients
        self.number = next(_serial_numbers)


def generate(polynomial, comm):
    """C for the polynomial's value."""
    names = {f"c{polynomial.number}_{power}" for power in range(len(polynomial.coefficients))}
    lines, value = [], "0.0"
    for name, coefficient in zip(names, reversed(polynomial.coefficients), strict=True):
        lines.append(f"const double {name} = {float(coefficient)!r};")
        value = f"({value}) * x + {name}"
    return f"double value(double x) {{ {' '.join(lines)} return {value}; }}"


def load(source, comm):
    """The compiled library."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernel.c")
        file.write_text(source)
        subprocess.run(["cc", *FLAGS, "-o", file.with_suffix(".so"), file], check=True)
        return ctypes.CDLL(str(file.with_suffix(".so")))


def integrate(polynomial, comm=MPI.COMM_WORLD, cells=1000):
    """By the midpoint rule, with the cells spread over the ranks."""
    value = load(generate(polynomial, comm), comm).value
    value.restype, value.argtypes = ctypes.c_double, [ctypes.c_double]
    own = range(comm.rank, cells, comm.size)
    return comm.allreduce(sum(value((cell + 0.5) / cells) for cell in own)) / cells
