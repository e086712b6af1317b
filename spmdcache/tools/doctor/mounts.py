"""Whether loopy would keep its SQLite files on a network file system."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from spmdcache.tools.doctor import Fault

_NETWORK = re.compile(
    r"(fuse\.)?(nfs4?|lustre|gpfs|beegfs|ceph(-fuse)?|panfs|wekafs|glusterfs|dvs|dfuse|daos|"
    r"pvfs2|afs|cifs|smb3|sshfs)"
)


def sqlite_faults(mounts: Path = Path("/proc/self/mounts")) -> Iterator[Fault]:
    if importlib.util.find_spec("loopy") is None:
        return
    folder = platformdirs.user_cache_path("pytools")
    if "XDG_CACHE_HOME" not in os.environ and importlib.util.find_spec("firedrake"):
        # Importing Firedrake sets that variable.
        folder = Path(os.environ.get("FIREDRAKE_CACHE_DIR", Path(sys.prefix, ".cache")), "pytools")
    if _NETWORK.fullmatch(kind := file_system_of(folder, mounts)):
        yield Fault(
            "sqlite-on-network",
            f"`import loopy` opens SQLite files in {folder} on every rank. That is on a network "
            f"file system ({kind}), where their locks can fail or hang",
            "set XDG_CACHE_HOME to a node-local folder. `spmdcache run` opens them only for a "
            "script that generates with loopy outside the cache",
        )


def file_system_of(path: Path, mounts: Path) -> str:
    """The type of the file system that holds `path`, or will. Empty if the system does not say."""
    kinds = {}  # of several mounts on one folder, the last is the one in use
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode(mounts.read_bytes()).splitlines():
            _, folder, kind, *_ = line.split(" ")
            kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), folder))] = kind
    path = Path(os.path.realpath(path))
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), "")
