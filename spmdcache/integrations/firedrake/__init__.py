"""Route Firedrake's code generation and compilation through spmdcache.

```
form, Slate, interpolation -> loopy kernel -> wrapper's C -> shared library
forms.py, slate.py            kernels.py      wrappers.py    libraries.py
```
`direct.py` covers the parts of Firedrake that call TSFC and loopy themselves, and `spaces.py`
lets one rank split a form. Importing this package does not import Firedrake; each of those
modules does, after the checks in `seams.py`. What differs between releases is in `releases.py`.
"""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from spmdcache import host
from spmdcache.integrations import ufl
from spmdcache.integrations.firedrake import releases, seams
from spmdcache.integrations.loopy import importing

__all__ = ["install", "uninstall"]

# Each lists the FUNCTIONS that it replaces under all their names, and single ATTRIBUTES.
_PARTS = (
    "kernels",
    "spaces",
    "announced",
    "multigrid",
    "forms",
    "slate",
    "wrappers",
    "libraries",
    "direct",
    "shortcuts",
)


def _patch(patches: host.Patches) -> None:
    from pyop2.configuration import configuration

    functions: dict[Any, Any] = {}
    for part in [importlib.import_module(f"{__name__}.{name}") for name in _PARTS]:
        functions.update(getattr(part, "FUNCTIONS", {}))
        for (owner, name), value in getattr(part, "ATTRIBUTES", {}).items():
            patches.set(owner, name, value)
    patches.replace(functions)  # all at once, since it looks through every loaded module
    _keep_the_usual_cache_folder()
    if configuration["spmd_strict"]:
        patches.configure(strict=True)
    if configuration["debug"]:  # as PyOP2 does, keep files for a debugger
        patches.default(debug_dir=os.path.join(configuration["cache_dir"], "spmdcache"))


def _keep_the_usual_cache_folder() -> None:
    """Importing Firedrake sets `XDG_CACHE_HOME` if the user has not.

    Following it would put our cache where `spmdcache cache` does not look.
    """
    its_own = os.environ.get("FIREDRAKE_CACHE_DIR", os.path.join(sys.prefix, ".cache"))
    chosen = os.environ.get("SPMD_CACHE_DIR", "").strip()
    if not chosen and os.environ.get("XDG_CACHE_HOME") == str(Path(its_own)):
        folder = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        os.environ["SPMD_CACHE_DIR"] = f"{folder}/spmdcache"


integration = host.Integration(
    "Firedrake",
    "firedrake",
    releases={"firedrake": releases.SERIES, "ufl": ufl.SERIES},
    seams={**seams.SEAMS, **releases.SEAMS, **ufl.SEAMS},
    patch=_patch,
    importing=importing,
)
install, uninstall = integration.install, integration.uninstall
