"""Puts a program under spmdcache, and with it every process of this Python that it starts.

A child may come from `multiprocessing`, `subprocess` or `mpiexec`. All hand down the environment,
so this folder goes on `PYTHONPATH`, where a starting Python finds its `sitecustomize`.
"""

from __future__ import annotations

import os
import sys

from spmdcache import settings
from spmdcache.host.discovery import install_on_import
from spmdcache.integrations import LIBRARIES, SHIPPED

PYTHON = "SPMDCACHE_RUN_PREFIX"  # tells our Python's processes from those of another


def install() -> list[str]:
    """Integrate with each host once this process imports it. Returns the hosts' names."""
    return sorted(install_on_import(SHIPPED | LIBRARIES) - LIBRARIES.keys())


def extend_to_children() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *(p for p in paths if p != folder)])
    os.environ[PYTHON] = sys.prefix
    settings.anchor_cache_paths()  # the script, or a child, may change its working folder
