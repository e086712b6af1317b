"""A compiler that counts its builds, and system-call traces of a job's ranks."""

import shlex
from pathlib import Path


class CountingCompiler:
    """A script at `path` that runs `cc` with `extra` flags."""

    def __init__(self, path, extra=""):
        self.path = Path(path)
        self._log = self.path.with_name("builds.log")
        self.install(extra)

    def install(self, extra=""):
        note = f'case " $* " in *" -o "*) echo >> {shlex.quote(str(self._log))};; esac'
        self.path.write_text(f'#!/bin/sh\n{note}\nexec cc {extra} "$@"\n')
        self.path.chmod(0o755)

    @property
    def builds(self):
        return self._log.read_text().count("\n") if self._log.exists() else 0


class Traces:
    """Pass it as `launch(prefix=...)`; `traces[rank]` is then that rank's calls on paths."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def __call__(self, rank):
        options = ["-f", "-y", "--seccomp-bpf", "-e", "trace=%file"]
        return ["strace", *options, "-o", self._folder / f"trace-{rank}"]

    def __getitem__(self, rank):
        return (self._folder / f"trace-{rank}").read_text().splitlines()

    def programs(self, rank):
        """What the rank started, Python itself aside."""
        return [line.split('"')[1] for line in self[rank] if " execve(" in line][1:]

    def mentioning(self, rank, path):
        return [line for line in self[rank] if str(path) in line]


# Before a program: runs it, and shows where it stopped. It asks no server for debug information.
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]
GDB += [
    "-iex",
    "set auto-solib-add off",
    "-ex",
    "run",
    "-ex",
    "sharedlibrary kernel",
    "-ex",
    "frame",
]
GDB += ["--args"]
