"""The manual's samples run, its commands print what it shows, and its links lead somewhere."""

import re

import pytest
from support.docs import DOCS, PAGES, SECTIONS, anchor, blocks, check_commands, shows, text_in

import spmdcache
from spmdcache.settings import Settings

# By test_tutorial.py, and in PETSc's environment.
CHECKED_ELSEWHERE = {"differences.md#find-the-line", "generators.md#with-petsc"}
ON_TWO_RANKS = {"generators.md", "internals/calls.md"}
NEEDS = {"generators.md": ["g++"], "internals/native.md": ["nvcc"]}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.needs(*NEEDS.get(page, ())))
        for page in PAGES
        if text_in(page, "python")
    ],
)
def test_a_pages_samples_run_as_one_script(launch, page):
    script = text_in(page, "python") + "\nprint('reached the end')"
    assert "reached the end" in launch(script, 2 if page in ON_TWO_RANKS else 1).stdout


@pytest.mark.parametrize(
    "section",
    [name for name in SECTIONS if text_in(name, "console") and name not in CHECKED_ELSEWHERE],
)
def test_a_sections_commands_print_what_it_shows(launch, section):
    check_commands(section, launch)


@pytest.mark.parametrize("page", PAGES)
def test_output_is_shown_only_in_console_blocks(page):
    output = re.compile(r"^(\$ |spmdcache: |[\w.]+(Error|Warning): )", re.MULTILINE)
    for language, text in blocks(page):
        assert language, f"name this block's language; for output it is `console`:\n{text}"
        assert language == "console" or not output.search(text), text


@pytest.mark.parametrize(
    ("shown", "matches"),
    [
        ("one 1\ntwo 2", True),
        ("one ...\ntwo ...", True),
        ("...\ntwo 2", True),
        ("one 1", False),
        ("two ...", False),
        ("... one 1", False),
        ("... two ... one ...", False),
        ("one 1 ... 1\ntwo 2", False),
        ("", False),
    ],
)
def test_only_dots_stand_for_output_that_is_not_shown(shown, matches):
    assert shows("one 1\ntwo 2\n", shown) == matches


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return set(map(anchor, headings))


def test_every_link_has_its_target():
    broken = []
    for page in PAGES.values():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, place in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (place and place not in anchors(target)):
                broken.append(f"{page}: {file}#{place}")
    assert broken == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in DOCS.glob("*.md")) < 8000


def test_the_reference_lists_every_public_name_and_variable():
    reference = PAGES["reference.md"].read_text()
    names = [*spmdcache.__all__, *(f"SPMD_{name.upper()}" for name in Settings._fields)]
    assert [name for name in names if f"`{name}" not in reference] == []
