"""Runs the `spmdcache` command as a user does, on scripts that a test writes."""

import json
import shlex
import sys
import textwrap
from pathlib import Path

from support.jobs import run


class Shell:
    """Commands run in the folder of `launch`, with its variables."""

    def __init__(self, launch):
        self._launch = launch
        self.folder = launch.folder

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def __call__(self, line, env=None):
        """`line` starts with `spmdcache` or `python`."""
        program, *words = shlex.split(line)
        start = {"spmdcache": [sys.executable, "-m", "spmdcache"], "python": [sys.executable]}
        environment = self._launch.environment(env)
        return run([*start[program], *words], env=environment, cwd=self.folder, timeout=1500)

    def report(self, line, status, env=None):
        """The JSON that `line` prints, having ended with `status`."""
        done = self(line, env)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)


def marked(path, mark="# guilty"):
    """The file and number of each line that ends in `mark`."""
    lines = enumerate(Path(path).read_text().splitlines(), 1)
    return {(str(path), number) for number, line in lines if line.endswith(mark)}


def blamed(report):
    return {(cause["file"], cause["line"]) for cause in report["causes"]}
