"""Fixtures for tests that call cached functions in the pytest process itself."""

import pytest

import spmdcache
from spmdcache.engine.context import isolated


@pytest.fixture
def cache(tmp_path):
    """An empty cache, in memory and on disk, and a short deadline. Yields its folder."""
    folders = {"cache_dir": tmp_path / "cache", "dump_dir": tmp_path / "dumps"}
    with isolated(), spmdcache.configure(**folders, timeout=60):
        yield folders["cache_dir"]


@pytest.fixture
def comm(cache):
    """A communicator of all ranks that no other test has used."""
    from mpi4py import MPI

    fresh = MPI.COMM_WORLD.Dup()
    yield fresh
    fresh.Free()
