"""Workers of mpi4py.futures that each generate, compile and run their own kernels."""

import ctypes

from mpi4py.futures import MPIPoolExecutor

import spmdcache


@spmdcache.cached
def power(degree):
    return f"double power(double x) {{ return {' * '.join('x' * degree)}; }}"


def task(degree):
    kernel = spmdcache.compile_c(power(degree)).power
    kernel.restype = ctypes.c_double
    return kernel(ctypes.c_double(2))


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        print(list(pool.map(task, [1, 2, 3, 4])))
