from pathlib import Path

import pytest

from support.caches import cache, comm  # noqa: F401
from support.jobs import Launcher

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
NO_CORPUS = "there is no ../shared/corpus beside the checkout"

# These need their host's environment; `scripts/test --hosts` names each folder in its own.
collect_ignore = ["integrations/dolfinx", "integrations/firedrake", "integrations/petsc"]


@pytest.fixture
def launch(tmp_path):
    """Runs separate `mpiexec` jobs that share one fresh cache."""
    return Launcher(tmp_path)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real generator output."""
    if not CORPUS.is_dir():
        pytest.skip(NO_CORPUS)
    return CORPUS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def _forbid_skip(report):
    """A skip is a failure: pytest-mpi skips silently when `--with-mpi` is forgotten."""
    if report.skipped and NO_CORPUS not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped, which counts as a failure here: {report.longrepr}"
    return report
