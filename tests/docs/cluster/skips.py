from mpi4py import MPI

import spmdcache


@spmdcache.cached
def kernel(degree):
    return f"a kernel of degree {degree}"


with spmdcache.configure(timeout=60):  # the ranks may start far apart
    kernel(degree=1)
if MPI.COMM_WORLD.rank < 2:
    kernel(degree=2)
MPI.COMM_WORLD.Barrier()
