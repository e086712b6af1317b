"""The hosts that spmdcache ships with. Like any other, they use the public interface alone.

What is declared here holds without `install`: every public name of spmdcache loads this first.
"""

from spmdcache import host
from spmdcache.integrations import petsc

# As the entry points in the group `spmdcache.hosts`.
SHIPPED = {
    "dolfinx": "spmdcache.integrations.dolfinx:integration",
    "firedrake": "spmdcache.integrations.firedrake:integration",
}
# No hosts, but what `spmdcache run` changes about them helps any script.
LIBRARIES = {"loopy": "spmdcache.integrations.loopy:integration"}

host.register_packages("ufl", "basix", "ffcx", "dolfinx")
host.register_packages("FIAT", "finat", "gem", "tsfc", "pyop2", "firedrake", "pyadjoint")
host.register_packages("petsc4py", "petsctools")

host.register_handles(petsc.MODULE, petsc.is_destroyed)
host.register_options("-spmd_", petsc.options)
host.register_profiler(petsc.Log())
