"""A quick run of the staleness campaign, a check of its model, and proof that it can fail."""

from support import release
from support.jobs import run_campaign


def test_random_edited_projects_give_no_stale_result_and_no_hang(launch):
    status, result = run_campaign("staleness.py", launch, "--programs 60")
    assert (status, result["faults"]) == (0, [])
    assert result["totals"]["calls"] > 400


def test_the_model_agrees_with_the_plain_functions(launch):
    options = "--programs 100 --batch 100 --ranks 2 --plain"
    status, result = run_campaign("staleness.py", launch, options)
    assert (status, result["faults"]) == (0, [])
    assert result["totals"]["calls"] > 700


def test_the_last_release_gives_stale_results(launch):
    release.unpack(launch.folder)
    status, result = run_campaign("staleness.py", launch, "--programs 30 --ranks 1")
    assert status == 1
    assert len(result["by_kind"]["stale"]) >= 5
