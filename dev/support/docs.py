"""Runs the manual's `console` blocks, and compares what they show with the real output.

In such a block a line that starts with `$ ` is a command, and the lines up to the next command are
all that it prints; `...` stands for anything. The commands of a section, from one `## ` heading to
the next, run in order in one folder, with:

- the Python sample that follows the words "Save this as `NAME`";
- `examples/`;
- the files of `tests/docs/PAGE/`, for scripts that the page names but does not show.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from support.jobs import ROOT, run

DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"}
PAGES |= {page.relative_to(DOCS).as_posix(): page for page in sorted(DOCS.rglob("*.md"))}
_SAVED = re.compile(r"Save this as `(.+?)`:\s+```python\n((?s:.*?))^```", re.MULTILINE)
_BLOCK = re.compile(r"(<!-- not run -->\n)?^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _texts():
    """The text of each page, by its name, and of each section, by `PAGE#ANCHOR`."""
    for page, path in PAGES.items():
        yield page, (text := path.read_text())
        for section in re.split(r"^##? (?=.*\n\n)", text, flags=re.MULTILINE)[1:]:
            yield f"{page}#{anchor(section.splitlines()[0])}", section


TEXTS = dict(_texts())
SECTIONS = [name for name in TEXTS if name not in PAGES]


def blocks(name):
    """Each fenced block as (language, text), but for Python that is marked `<!-- not run -->`."""
    found = _BLOCK.findall(TEXTS[name])
    return [(kind, text) for not_run, kind, text in found if not (not_run and kind == "python")]


def text_in(name, language):
    return "\n".join(text for kind, text in blocks(name) if kind == language)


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


def check_commands(section, launch, timeout=120):
    """Run a section's commands in `launch.folder`, check their output, and return the statuses."""
    for file, script in _SAVED.findall(TEXTS[section]):
        (launch.folder / file).write_text(script)
    shutil.copytree(ROOT / "examples", launch.folder / "examples")
    if (files := ROOT / "tests" / "docs" / section.partition(".md")[0]).is_dir():
        shutil.copytree(files, launch.folder, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = launch.environment({"PATH": path})
    before, *steps = re.split(r"^\$ ", text_in(section, "console"), flags=re.MULTILINE)
    assert steps and not before, f"{section}: a console block starts with `$ COMMAND`"
    statuses = []
    for step in steps:
        command, _, shown = step.partition("\n")
        done = run(
            ["sh", "-c", f"exec 2>&1; {command}"], env=env, cwd=launch.folder, timeout=timeout
        )
        assert shows(done.stdout, shown), f"{section}: $ {command}\n{done.stdout}"
        assert done.returncode == 0 or shown.strip(), f"{section}: $ {command} failed"
        statuses.append(done.returncode)
    return statuses
