"""What the integrations do where their host is not installed."""

import sys

import pytest
from support.jobs import run


@pytest.mark.parametrize("host", ["dolfinx", "firedrake"])
def test_an_integration_imports_without_its_host_and_install_names_what_is_missing(launch, host):
    script = f"from spmdcache.integrations.{host} import install; print('imported'); install()"
    done = run([sys.executable, "-c", script], env=launch.environment(), cwd=launch.folder)
    assert (done.returncode, done.stdout) == (1, "imported\n")
    assert host in done.stderr.splitlines()[-1].lower()
