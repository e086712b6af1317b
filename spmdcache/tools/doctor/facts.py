"""What should be the same on every rank, and what is not."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spmdcache.report import environment
from spmdcache.tools.doctor.libraries import MpiLibrary

# Not those that launchers set for each rank on purpose, such as PATH or CUDA_VISIBLE_DEVICES.
_VARIABLES = re.compile(
    r"(SPMD|PYOP2|FIREDRAKE|FFCX|LOOPY|MPI4PY)_\w+|(PETSC|SLEPC)_(DIR|ARCH|OPTIONS)|"
    r"PYTHON(PATH|HOME|OPTIMIZE)|(DY)?LD_(LIBRARY_PATH|PRELOAD)|C(C|XX|FLAGS|XXFLAGS|PATH)|"
    r"LDFLAGS|(OMP|OPENBLAS|MKL)_NUM_THREADS|OPENBLAS_CORETYPE|MKL_CBWR"
)


def local_facts(libraries: Mapping[str, MpiLibrary], timeout: float) -> dict[str, str]:
    process = environment.describe()
    return {
        "Python": process["Python"],
        "Python executable": sys.executable,
        "CPU": process["CPU"],
        "compiler": _compiler(timeout),
        **{f"MPI of {package}": str(library) for package, library in libraries.items()},
        **{f"variable {n}": os.environ[n] for n in sorted(os.environ) if _VARIABLES.fullmatch(n)},
        **_packages(),
    }


def _compiler(timeout: float) -> str:
    command = os.environ.get("CC", "").strip() or "cc"
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
        done = subprocess.run(
            [*words, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return f"none ({command} does not run)"
    version = (done.stdout or done.stderr).strip().partition("\n")[0]
    return f"{version} ({shutil.which(words[0])})"


def _packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():  # in the order of `sys.path`
        try:
            metadata = distribution.metadata
            name = re.sub(r"[-_.]+", "-", metadata["Name"]).lower()
            versions.setdefault(f"package {name}", str(metadata["Version"]))
        except (OSError, TypeError, KeyError, ValueError):
            continue  # what an interrupted install left behind
    return dict(sorted(versions.items()))


def differences(groups: Sequence[Mapping[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Each fact that the groups disagree on, with each value's ranks. `None` is absence."""
    found = {}
    for fact in dict.fromkeys(fact for group in groups for fact in group["facts"]):
        holders: dict[str | None, list[int]] = {}
        for group in groups:
            holders.setdefault(group["facts"].get(fact), []).extend(group["ranks"])
        if len(holders) > 1:
            found[fact] = [{"value": v, "ranks": sorted(ranks)} for v, ranks in holders.items()]
    return found


def changes(
    saved: Iterable[Mapping[str, Any]], here: Iterable[Mapping[str, Any]]
) -> dict[str, dict[str, list[str | None]]]:
    """Each fact whose values in a saved report's groups are not its values in these."""
    sides = {"saved": [g["facts"] for g in saved], "here": [g["facts"] for g in here]}
    found = {}
    for fact in dict.fromkeys(fact for facts in sides["here"] + sides["saved"] for fact in facts):
        values = {
            side: list(dict.fromkeys(facts.get(fact) for facts in groups))
            for side, groups in sides.items()
        }
        if set(values["saved"]) != set(values["here"]):
            found[fact] = values
    return found
