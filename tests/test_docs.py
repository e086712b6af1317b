"""The manual's samples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

import spmdcache
from spmdcache.settings import Settings

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SAMPLES = {page.name: "\n".join(SAMPLE.findall(page.read_text())) for page in PAGES}


@pytest.mark.parametrize("page", [page for page, code in SAMPLES.items() if code])
def test_a_pages_samples_run_as_one_script(launch, page):
    job = launch(SAMPLES[page] + "\nprint('reached the end')", 2 if page == "guide.md" else 1)
    assert "reached the end" in job.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_target():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_reference_lists_every_public_name_and_variable():
    reference = (ROOT / "docs" / "reference.md").read_text()
    names = [*spmdcache.__all__, *(f"SPMD_{name.upper()}" for name in Settings._fields)]
    assert [name for name in names if f"`{name}" not in reference] == []
