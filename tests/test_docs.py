"""The manual's samples run, its commands print what it shows, and its links lead somewhere."""

import re

import pytest
from support.docs import PAGES, blocks, check_commands, shows, text_in

import spmdcache
from spmdcache.settings import Settings

CHECKED_ELSEWHERE = {"tutorial.md", "petsc.md"}  # by test_tutorial.py, and in PETSc's environment


@pytest.mark.parametrize("page", [page for page in PAGES if text_in(page, "python")])
def test_a_pages_samples_run_as_one_script(launch, page):
    script = text_in(page, "python") + "\nprint('reached the end')"
    assert "reached the end" in launch(script, 2 if page == "guide.md" else 1).stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if text_in(page, "console") and page not in CHECKED_ELSEWHERE]
)
def test_a_pages_commands_print_what_it_shows(launch, page):
    check_commands(page, launch)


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
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_target():
    broken = []
    for page in PAGES.values():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_reference_lists_every_public_name_and_variable():
    reference = PAGES["reference.md"].read_text()
    names = [*spmdcache.__all__, *(f"SPMD_{name.upper()}" for name in Settings._fields)]
    assert [name for name in names if f"`{name}" not in reference] == []
