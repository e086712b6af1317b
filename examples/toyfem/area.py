"""A toyfem script that does not mention spmdcache: `mpiexec -n 2 spmdcache run area.py`."""

import toyfem
from mpi4py import MPI

areas = [toyfem.integrate(toyfem.Polynomial(1, 0, 3)) for _ in range(3)]
if MPI.COMM_WORLD.rank == 0:
    print(f"the integral of 1 + 3 x^2 is {areas[-1]:.4f}")
