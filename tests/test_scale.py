import json
import sys
from pathlib import Path

import pytest
from support.jobs import Launcher, run

pytestmark = pytest.mark.needs("strace")

SCRIPT = Path(__file__).resolve().parents[1] / "scripts/benchmarks/scale.py"
HEALTHY = ["first call", "hit", "disk hit", "miss", "strict hit", "strict miss"]


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    """What the benchmark counts, by number of ranks and then by case."""
    folder = tmp_path_factory.mktemp("scale")
    command = [sys.executable, SCRIPT, "--ranks", 2, 8, "--json", folder / "scale.json"]
    done = run(command, env=Launcher(folder).environment(), timeout=300)
    assert done.stdout, done.stderr
    return json.loads((folder / "scale.json").read_text())["measured"]


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_call_costs_a_rank_the_same_on_2_and_8_ranks(counts, case):
    assert counts["8"][case] == counts["2"][case]


def test_a_hit_does_no_communication_and_no_io(counts):
    nothing = {"collectives": 0, "messages": 0, "bytes": 0, "file calls": 0}
    assert counts["8"]["hit"]["rank 0"] == counts["8"]["hit"]["others"] == nothing


@pytest.mark.parametrize("case", ["miss", "disk hit", "strict miss"])
def test_only_rank_0_touches_files_and_the_result_travels_once(counts, case):
    root, others = counts["8"][case]["rank 0"], counts["8"][case]["others"]
    assert root["file calls"] > others["file calls"] == 0
    assert 10_000 < others["bytes"] < 20_000


def test_a_mismatch_moves_one_source_per_variant_not_per_rank(counts):
    few, many = counts["2"]["mismatch"], counts["8"]["mismatch"]
    assert few["senders"] == many["senders"] == 1
    assert many["rank 0"]["collectives"] == few["rank 0"]["collectives"]
    assert many["rank 0"]["bytes"] - few["rank 0"]["bytes"] < 1000
