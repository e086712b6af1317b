"""Checks that every release of every host must pass, on a small program of that host's."""

import importlib.util
import json
import shutil
import sys

import pytest

from support.jobs import run

RUN = ["-m", "spmdcache", "run"]
WARNING = "is not a release that spmdcache was tested with"

# Stands in for a later release whose code has not changed.
RELABELLED = """
import importlib, runpy, sys
importlib.import_module(sys.argv[1]).__version__ = "2099.1.0.dev0+g1a2b3c"
importlib.import_module("spmdcache.integrations." + sys.argv[1]).install()
runpy.run_path("program.py")
"""


def check_every_mode(launch, host, program, **env):
    """`program` reports numbers. On 2 ranks: the host alone, then cold strict, warm and frozen."""
    (launch.folder / "program.py").write_text(program)
    answers = launch(["program.py"], env=env).reports
    expected = [pytest.approx(each, rel=1e-12) for each in answers]

    cold = launch([*RUN, "program.py"], env=env | {"SPMD_STRICT": 1})
    assert (cold.reports, WARNING in cold.stderr) == (expected, False)
    stored = set(launch.cache.rglob("*.spmd"))
    assert stored

    seeds = {rank: {"PYTHONHASHSEED": 7 + rank} for rank in (0, 1)}
    warm = launch(RELABELLED, args=[host], env=env, rank_env=seeds)
    assert (warm.reports, warm.stderr.count(WARNING)) == (expected, 1)
    assert set(launch.cache.rglob("*.spmd")) == stored

    frozen = launch([*RUN, "program.py"], env=env | {"SPMD_FROZEN": 1})
    assert (frozen.reports, "ran frozen" in frozen.stderr) == (expected, True)


def label(launch, distribution, version):
    """Give an installed distribution another version, for the jobs of `launch`."""
    record = launch.folder / f"{distribution}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")


def edit(launch, package, file, old, new):
    """Give the jobs of `launch` a checkout of `package`, with one change."""
    installed = importlib.util.find_spec(package).submodule_search_locations[0]
    path = shutil.copytree(installed, launch.folder / package) / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def doctor(launch):
    """The report of `spmdcache doctor` on one process."""
    command = [sys.executable, "-m", "spmdcache", "doctor", "--json"]
    return json.loads(run(command, env=launch.environment(), cwd=launch.folder).stdout)
