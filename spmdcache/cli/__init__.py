"""The `spmdcache` command. Exit 0: fine; 1: a difference or fault; 2: bad usage or input.

Each command is a module here with `add_arguments(parser)` and `run(arguments) -> int`.
An `SPMDError` or `OSError` that escapes `run` is bad input.
"""

from __future__ import annotations

import argparse
import importlib
import sys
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
    parser = argparse.ArgumentParser(prog="spmdcache")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen command pays for its imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    try:
        status: int = module.run(arguments)
    except (SPMDError, OSError) as error:
        print(f"spmdcache {words[0]}: {_in_words(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        if words[0] == "run":  # the script's own traceback says where it was
            raise
        return _INTERRUPTED
    return status


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    return str(error)
