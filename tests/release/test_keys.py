"""Golden digests, computed by the last release. One that changes makes stored entries useless."""

import platform
import sys
from pathlib import Path

import pytest
from support.release import Release

pytestmark = pytest.mark.needs("git")

PROGRAM = Path(__file__).with_name("keys.py")

EVERYWHERE = {
    "scalars": "1d76c628d70fa28620dd80a8be615584",
    "containers": "a118572ca421fe3933caec527e6522df",
    "arrays": "a885f0dd4560f11800fe3b2a64be813e",
    "UFL form": "73634e7c261251db99682e8dca27d2c4",
    "UFL expression": "784a267bf0336ec1a0040c08ec6ece4a",
    "loopy kernel": "5c8d9cd94f426e6ef1d256032cb379d3",
    "entry compile_c.spelling": "7a43e12b1d39bb2dfc3232f4e5b38452",
}
# These hold bytecode, the layout of the standard library, or the architecture.
REFERENCE = ("cpython", (3, 11), "linux", "x86_64")
ON_REFERENCE = {
    "standard objects": "b9a573ebd96c46368b8b67868574c67f",
    "dataclass": "d6c8da3ba6b677a8e442c5c7a345bb09",
    "function": "ba45c3107298ed612e610acdc6b68b0a",
    "cached function": "ddf0552af9fcce8a361079a6942e72f6",
    "entry generator": "650b18c491891d706c191a064f8f82a3",
    "entry compile_c.inputs": "7608eff6e1dc232a33dea8b950c635ed",
}


def digests(release, job, cache):
    (values,) = job(PROGRAM, 1, SPMD_CACHE_DIR=cache)
    entries = release.command("cache", "list", cache)["entries"]
    return values | {f"entry {each['function']}": each["key"] for each in entries}


def test_every_kind_of_key_is_as_released(launch):
    release = Release(launch)
    old, new = digests(release, release.old, "old"), digests(release, release.new, "new")
    # The key of the library itself holds this machine's compiler, so only the release knows it.
    assert "entry compile_c" in old
    # A generator's entry now has a record. `test_stored.py` shows that the old one is still found.
    assert new.pop("entry generator") != old["entry generator"]
    new["entry generator"] = old["entry generator"]
    if sys.version_info >= (3, 14):  # the release's digest of it changed with its line number
        assert new.pop("dataclass") != old.pop("dataclass")
    assert new == old
    here = (sys.implementation.name, sys.version_info[:2], sys.platform, platform.machine())
    golden = EVERYWHERE | (ON_REFERENCE if here == REFERENCE else {})
    assert {name: new[name] for name in golden} == golden
