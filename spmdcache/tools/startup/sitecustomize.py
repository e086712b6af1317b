"""Runs first in each Python that a program under `spmdcache run` starts, of whatever version."""

import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if path != folder]
    if os.environ.get("SPMDCACHE_RUN_PREFIX") == sys.prefix:
        _install(os.path.normpath(os.path.join(folder, *[os.pardir] * 3)))
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # the one that this file hides
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _install(root: str) -> None:
    sys.path.insert(0, root)  # the parent may have found a checkout through its working folder
    try:
        from spmdcache.tools.startup import install
    finally:
        sys.path.remove(root)
    install()


if __name__ == "sitecustomize":
    _start()
