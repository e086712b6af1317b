"""The `spmdcache` command. Exit 0: fine; 1: a difference or fault; 2: anything else.

Each command is a module here with `add_arguments(parser)` and `run(arguments) -> int`.
An `SPMDError` or `OSError` that escapes `run` is bad input, and any other error a crash.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Sequence

from spmdcache.errors import SPMDError

_INTERRUPTED = 130  # as a shell reports Ctrl-C
_COMMANDS = {
    "diff": "say how two kernels, or the kernels in a dump, differ",
    "check": "run a script under many hash seeds and compare what it generates",
    "blame": "find the set iteration that changes a script's generated code",
    "compare": "find the first step where the journals of two runs differ",
    "doctor": "under mpiexec: show what differs between ranks, and known bad set-ups",
    "run": "run a Firedrake or DOLFINx script with the integration installed",
    "cache": "look after the disk cache",
}


class _Version(argparse.Action):
    """Package metadata is read only on request: every rank of a job starts this command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("spmdcache"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        return _run(words)
    except KeyboardInterrupt:
        if words[:1] == ["run"]:  # the script's own traceback says where it was
            raise
        return _INTERRUPTED
    except Exception as error:  # Python would exit with 1, which here is a finding
        traceback.clear_frames(error.__traceback__)  # they may hold all the memory there is
        with contextlib.suppress(Exception):
            if not isinstance(error, BrokenPipeError):  # as in `| head`, whose user has seen enough
                print("spmdcache", f"{words[0]}:", _in_words(error), file=sys.stderr)
        return 2
    finally:
        if words[:1] != ["run"]:
            _drop_unwritable_output()


def _run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="spmdcache")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command pays for its imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    status: int = module.run(arguments)
    return status


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, (SPMDError, OSError)):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory: give it more, or less input"
    return "a bug in spmdcache, so there is no answer:\n" + traceback.format_exc().rstrip()


def _drop_unwritable_output() -> None:
    """Otherwise the flush at exit would fail again, and replace the status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
