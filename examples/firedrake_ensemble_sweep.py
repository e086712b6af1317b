"""An ensemble whose members need different kernels, so that no serial run can warm its cache.

    mpiexec -n 4 spmdcache run examples/firedrake_ensemble_sweep.py MEMBERS CELLS

Member m integrates x**(m + 1) over the unit square. See `ensemble.slurm`.
"""

import sys

import firedrake as fd

members, cells = map(int, sys.argv[1:3])
ensemble = fd.Ensemble(fd.COMM_WORLD, fd.COMM_WORLD.size // members)
mesh = fd.UnitSquareMesh(cells, cells, comm=ensemble.comm)
x, _ = fd.SpatialCoordinate(mesh)
moment = fd.assemble(x ** (ensemble.ensemble_rank + 1) * fd.dx)
if ensemble.comm.rank == 0:
    print(f"member {ensemble.ensemble_rank} on {mesh.comm.size}: {moment:.6f}\n", end="")
