import math

import basix.ufl
import ufl
from mpi4py import MPI

import spmdcache

mesh = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
space = ufl.FunctionSpace(mesh, basix.ufl.element("P", "triangle", 1))
salt, v = ufl.Coefficient(space), ufl.TestFunction(space)
step = math.nextafter(0.1, 1) if MPI.COMM_WORLD.rank else 0.1


@spmdcache.cached
def kernel(form):
    return form.signature()


kernel(step * (salt * v) * ufl.dx)
