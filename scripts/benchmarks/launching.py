"""Starts a benchmark's own script again under `mpiexec`, and brings back rank 0's figures."""

import json
import os
from pathlib import Path

from support.jobs import Launcher, report

__all__ = ["hand_back", "job", "machine", "save"]

hand_back = report


def job(folder, script, role, ranks=2, *, env=None, prefix=(), timeout=1800):
    """What each rank of `script --role ROLE...` handed back. Jobs in one folder share a cache."""
    caches = ["PYOP2_CACHE_DIR", "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "XDG_CACHE_HOME"]
    env = {name: Path(folder, name.lower()) for name in caches} | (env or {})
    if ranks <= len(os.sched_getaffinity(0)):  # with a core each, ranks need not yield
        env |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": None, "OMPI_MCA_mpi_yield_when_idle": None}
    words = [Path(script).resolve(), "--role", *role]
    return Launcher(folder)(words, ranks, env=env, prefix=prefix, timeout=timeout).reports


def machine():
    from spmdcache.report.environment import describe

    facts = describe()
    return {"CPU": facts["CPU"], "cores": os.cpu_count(), "Python": facts["Python"]}


def save(path, figures):
    if path:
        Path(path).write_text(json.dumps({"format": 1, "machine": machine(), **figures}, indent=1))
