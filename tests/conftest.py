import compileall
import shutil
from pathlib import Path

import pytest
from support.caches import cache, comm  # noqa: F401
from support.jobs import ROOT, Launcher

from spmdcache.engine import log

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
NO_CORPUS = "there is no ../shared/corpus beside the checkout"
LEFT_OUT = pytest.StashKey()

# These need their host's environment; `scripts/test --hosts` names each folder in its own.
collect_ignore = ["integrations/dolfinx", "integrations/firedrake", "integrations/petsc"]


@pytest.fixture(autouse=True)
def usual_log_level():
    """A level that ranks have agreed on lasts, and would reach whichever test comes next."""
    yield
    log.set_level("warning")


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


def pytest_addoption(parser):
    parser.addoption(
        "--every-tool", action="store_true", help="fail if a program that a test needs is missing"
    )


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each of thousands of processes would compile all this anew."""
    for folder in ("spmdcache", "dev/support", "scripts/campaigns"):
        compileall.compile_dir(ROOT / folder, quiet=2)


def pytest_collection_modifyitems(config, items):
    missing = {
        item: tools
        for item in items
        for mark in item.iter_markers("needs")
        if (tools := [tool for tool in mark.args if not shutil.which(tool)])
    }
    if missing:
        names = ", ".join(sorted({tool for tools in missing.values() for tool in tools}))
        if config.getoption("--every-tool"):
            raise pytest.UsageError(f"install {names}: {len(missing)} tests need them")
        config.stash[LEFT_OUT] = f"{len(missing)} tests were left out: they need {names}"
        config.hook.pytest_deselected(items=list(missing))
        items[:] = [item for item in items if item not in missing]


def pytest_terminal_summary(terminalreporter, config):
    if LEFT_OUT in config.stash:
        terminalreporter.write_line(config.stash[LEFT_OUT], yellow=True)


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
