from mpi4py import MPI

import spmdcache


@spmdcache.cached(canonical=False)
def compile_form(degree):
    a, b = ("t4", "t3") if MPI.COMM_WORLD.rank == 2 else ("t3", "t4")
    return f"double f(double x) {{ double {a} = x * x, {b} = x + {degree}; return {a} / {b}; }}"


compile_form(degree=2)
