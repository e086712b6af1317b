"""The `spmd_cache` fixture. Every pytest run loads this, so it imports nothing else until used."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spmdcache.testing.lockstep import Lockstep

_LOCKSTEP: pytest.StashKey[Lockstep] = pytest.StashKey()
# Whether all ranks reached the fixture; absent until this rank has.
_ALL_CAME: pytest.StashKey[bool] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "spmd_patience",
        "seconds that a rank whose spmd_cache test has failed waits for the others before it "
        "aborts the job",
        default="30",
    )


@pytest.fixture
def spmd_cache(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Path]:
    """An empty, strict cache that all ranks share; the value is its folder.

    Under mpiexec, the test fails on every rank if it fails on any.
    """
    from spmdcache import settings
    from spmdcache.engine.context import isolated
    from spmdcache.engine.steps import from_root

    item, lockstep = request.node, _lockstep(request.config)
    # All ranks isolate or none does: one that never comes here meets this at the end of set-up.
    item.stash[_ALL_CAME] = False
    lockstep.share(item, "setup", None)
    item.stash[_ALL_CAME] = True
    folder = from_root(None, "the set-up of spmd_cache", lambda: tmp_path_factory.mktemp("spmd"))
    with (
        isolated(),
        settings.configure(
            cache_dir=folder / "cache",
            cache_layers=(),
            cache_size=settings.Settings().cache_size,
            dump_dir=folder / "mismatching-kernels",
            frozen=False,
            strict=True,
            strict_ignore=(),
        ),
    ):
        lockstep.connect()
        yield folder / "cache"
        lockstep.meet(item, "leaving spmd_cache")


def _lockstep(config: pytest.Config) -> Lockstep:
    if _LOCKSTEP not in config.stash:
        from spmdcache.testing.lockstep import Lockstep

        config.stash[_LOCKSTEP] = Lockstep(config)
    return config.stash[_LOCKSTEP]


def _stage(item: pytest.Item, stage: str) -> Generator[None, None, None]:
    __tracebackhide__ = True
    error = None
    try:
        return (yield)
    except BaseException as raised:
        error = raised
        raise
    finally:
        uses = "spmd_cache" in getattr(item, "fixturenames", ()) or _ALL_CAME in item.stash
        already_met = stage == "setup" and not item.stash.get(_ALL_CAME, True)
        if uses and not already_met:
            _lockstep(item.config).share(item, stage, error)
        if stage == "teardown" and _ALL_CAME in item.stash:
            del item.stash[_ALL_CAME]  # a plugin may run the test again


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _stage(item, "setup"))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _stage(item, "call"))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _stage(item, "teardown"))


def pytest_unconfigure(config: pytest.Config) -> None:
    """No rank exits, and perhaps aborts the job, before all have printed their reports."""
    if _LOCKSTEP in config.stash:
        config.stash[_LOCKSTEP].meet(None, "the end of the run")
