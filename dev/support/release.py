"""The last release, taken from git history, and checks that what it stored still serves."""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile

from support.jobs import ROOT, run

COMMIT = "d4ab539"


def unpack(folder):
    command = ["git", "-C", ROOT, "archive", COMMIT, "spmdcache"]
    done = subprocess.run(command, capture_output=True, timeout=60)
    assert not done.returncode, f"git lacks {COMMIT}: `git fetch --unshallow`\n{done.stderr}"
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    compileall.compile_dir(os.path.join(folder, "spmdcache"), quiet=2)  # once, for all its jobs


class Release:
    """Runs the release and today's code side by side, in the folder and cache of `launch`.

    A job reports `{"package": spmdcache.__file__, "values": ...}`.
    """

    def __init__(self, launch):
        self.launch = launch
        self.folder = launch.folder
        self.bundle = self.folder / "release.bundle"
        self._code = self.folder / "release"
        unpack(self._code)
        self._path = os.pathsep.join([str(self._code), launch.environment()["PYTHONPATH"]])

    def old(self, script, ranks=2, **env):
        """Each rank's values, from a job of the release."""
        return self._values(script, ranks, env | {"PYTHONPATH": self._path}, old=True)

    def new(self, script, ranks=2, **env):
        """Each rank's values, from a job of today's code."""
        return self._values(script, ranks, env, old=False)

    def warm(self, script, ranks=2, **env):
        """Run the release, which leaves a cache, `bundle` and the journal `old-journal`."""
        values = self.old(script, ranks, SPMD_JOURNAL="old-journal", **env)
        self.command("cache", "export", self.bundle, PYTHONPATH=self._path)
        return values

    def frozen(self, script, source, ranks=2, **env):
        """Run today's code frozen, from the release's "folder", "layer" or "import"."""
        if source != "folder":
            env["SPMD_CACHE_DIR"] = self.folder / f"cache-for-{source}"
        if source == "layer":
            env["SPMD_CACHE_LAYERS"] = self.bundle
        if source == "import":
            self.command("cache", "import", self.bundle, **env)
        return self.new(script, ranks, SPMD_FROZEN=1, **env)

    def command(self, *words, status=0, **env):
        """The JSON that today's `spmdcache` command prints."""
        command = [sys.executable, "-m", "spmdcache", *words, "--json"]
        done = run(command, env=self.launch.environment(env), cwd=self.folder)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def _values(self, script, ranks, env, *, old):
        reports = self.launch(script, ranks, env=env).reports
        for report in reports:
            assert report["package"].startswith(f"{self._code}{os.sep}") == old, report["package"]
        return [report["values"] for report in reports]
