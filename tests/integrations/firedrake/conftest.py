from importlib.metadata import version

import pytest
from support.firedrake_jobs import FiredrakeLauncher

# The last release of spmdcache ran on no other.
collect_ignore = [] if version("firedrake").startswith("2026.10.") else ["test_release.py"]


@pytest.fixture(scope="module")
def new_launcher(tmp_path_factory):
    """Makes launchers, each with empty caches."""
    return lambda: FiredrakeLauncher(tmp_path_factory.mktemp("firedrake"))


@pytest.fixture(scope="module")
def launch(new_launcher):
    """A module's jobs share their caches: compiling is most of their cost."""
    return new_launcher()
