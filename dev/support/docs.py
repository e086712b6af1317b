"""Runs the manual's `console` blocks, and compares what they show with the real output.

In such a block a line that starts with `$ ` is a command, and the lines up to the next command are
all that it prints; `...` stands for anything. A page's commands run in order in one folder, with:

- the page's Python samples, as one script, if the page says "Save this as `NAME`";
- `examples/`;
- the files of `tests/docs/PAGE/`, for scripts that the page names but does not show.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from support.jobs import ROOT, run

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
_BLOCK = re.compile(r"(<!-- not run -->\n)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each fenced block as (language, text), but for Python that is marked `<!-- not run -->`."""
    found = _BLOCK.findall(PAGES[page].read_text())
    return [(kind, text) for not_run, kind, text in found if not (not_run and kind == "python")]


def text_in(page, language):
    return "\n".join(text for kind, text in blocks(page) if kind == language)


def shows(output, shown):
    """Whether `output` is `shown`, where `...`, with the space around it, stands for anything."""
    first, *pieces = (piece.strip() for piece in shown.split("..."))
    rest = output.strip()
    if not pieces or not rest.startswith(first):
        return rest == first
    rest = rest.removeprefix(first)
    for piece in filter(None, pieces[:-1]):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(pieces[-1])


def check_commands(page, launch, timeout=120):
    """Run the page's commands in `launch.folder`, check their output, and return their statuses."""
    if saved := re.search(r"Save this as `(.+?)`", PAGES[page].read_text()):
        (launch.folder / saved[1]).write_text(text_in(page, "python"))
    shutil.copytree(ROOT / "examples", launch.folder / "examples")
    if (files := ROOT / "tests" / "docs" / PAGES[page].stem).is_dir():
        shutil.copytree(files, launch.folder, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = launch.environment({"PATH": path})
    before, *steps = re.split(r"^\$ ", text_in(page, "console"), flags=re.MULTILINE)
    assert steps and not before, f"{page}: a console block starts with `$ COMMAND`"
    statuses = []
    for step in steps:
        command, _, shown = step.partition("\n")
        done = run(
            ["sh", "-c", f"exec 2>&1; {command}"], env=env, cwd=launch.folder, timeout=timeout
        )
        assert shows(done.stdout, shown), f"{page}: $ {command}\n{done.stdout}"
        assert done.returncode == 0 or shown.strip(), f"{page}: $ {command} failed"
        statuses.append(done.returncode)
    return statuses
