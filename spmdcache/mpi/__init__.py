"""The only code that calls MPI. Importing it does not start MPI.

Invariant: on one communicator every rank takes the same steps in the same order. A rank
chooses its next step only from what an earlier step told all ranks, and anything that can
fail on one rank alone is caught and put to the others at the next step.
"""

from spmdcache.mpi.runtime import library_version, world

__all__ = ["library_version", "world"]
