"""A host's version, and whether that says which code it has."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import ModuleType

from spmdcache.keys.parts import hexdigest

_FINAL = re.compile(r"\d+(\.\d+)*(\.post\d+)?")


def version_of(package: ModuleType) -> str:
    if version := getattr(package, "__version__", None):
        return str(version)
    from importlib import metadata

    return next((each.version for each in metadata.distributions(name=package.__name__)), "unknown")


def is_release_of(version: str, series: Iterable[str]) -> bool:
    """A development, local or pre-release version is not: it may have any commit's code."""
    is_final = _FINAL.fullmatch(version) is not None
    return is_final and any(f"{version}.".startswith(f"{each}.") for each in series)


def snapshots(*distributions: str) -> dict[str, str]:
    """For an identity: a digest of each of these that was installed from between two releases.

    All commits of a main branch have one version. The digest is of the hashes that the installer
    recorded for the Python files. `checkouts` sees to those that are installed in place.
    """
    from importlib import metadata

    digests = {}
    for name in distributions:
        found = next(iter(metadata.distributions(name=name)), None)
        if found is None or _FINAL.fullmatch(found.version):
            continue
        if files := re.findall(r"(?m)^\w+/.*\.py,.*", found.read_text("RECORD") or ""):
            digests[f"files of {name}"] = hexdigest("\n".join(sorted(files)).encode())
    return digests
