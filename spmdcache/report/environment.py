"""The facts about this process that could make its code differ from another rank's."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import platform
import sys
import zlib


def describe() -> dict[str, str]:
    """Host, CPU, hash seed, Python and the loaded packages' versions.

    Starts no process and reads no package metadata: every rank of a large job may call it.
    """
    return {
        "host": platform.node(),
        "CPU": cpu(),
        "hash seed": _hash_seed(),
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        **_loaded_packages(),
    }


def cpu_info(path: str = "/proc/cpuinfo") -> dict[str, str]:
    """What Linux says of the first core; empty on other systems."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        lines = (line.partition(":") for line in itertools.takewhile(str.strip, file))
        return {name.strip(): value.strip() for name, _, value in lines}
    return {}


@functools.cache
def cpu() -> str:
    """The model, and a checksum of its features, which virtual machines may mask."""
    fields = cpu_info()
    model = fields.get("model name") or fields.get("cpu") or fields.get("CPU part", "")
    features = sorted((fields.get("flags") or fields.get("Features", "")).split())
    checksum = f"(features {zlib.crc32(' '.join(features).encode()):08x})" if features else ""
    return " ".join(filter(None, [platform.machine(), model, checksum]))


def _hash_seed() -> str:
    seed = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
    # Python does not reveal a seed that it drew, but one hash tells two of them apart.
    return seed if seed.isdigit() else f"random-{hash('spmdcache') & 0xFFFFFF:06x}"


def _loaded_packages() -> dict[str, str]:
    versions = {}
    for name, module in sorted(sys.modules.copy().items()):
        if "." in name or name.startswith("_") or name in sys.stdlib_module_names:
            continue
        with contextlib.suppress(AttributeError):
            # Ordinary attribute access would wake a lazy module, or its `__getattr__`.
            version = object.__getattribute__(module, "__dict__").get("__version__")
            if isinstance(version, str):
                versions[f"package {name}"] = version
    return versions
