"""What `check` and `blame` share: their options, a runner with progress, commands to copy."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import sys
import time
from collections.abc import Iterable, Iterator

from spmdcache.cli.progress import status_line
from spmdcache.errors import SPMDError
from spmdcache.tools.script import add_script_arguments, script_words
from spmdcache.tools.trials.runner import (
    DEFAULT_TIMEOUT,
    Runner,
    Script,
    checked_seeds,
    find_mpiexec,
)

DEFAULT_SEEDS = 8
_MOST_RANKS = 256  # all on this machine
_OUR_OPTIONS = ("--json", "--raw", "--seeds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] SCRIPT [ARGUMENT ...]"
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--seeds", metavar="N", type=int, help=f"use seeds 1 to N (default {DEFAULT_SEEDS})"
    )
    which.add_argument(
        "--seed", metavar="S", type=int, action="append", help="use seed S; give two or more"
    )
    parser.add_argument(
        "-n", dest="ranks", metavar="N", type=int, default=1, help="run the script on N ranks"
    )
    parser.add_argument(
        "-j", "--jobs", metavar="N", type=int, help="runs at a time (default: as cores allow)"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_TIMEOUT,
        help="after which a run has hung (default %(default)g; 0: never)",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_script_arguments(parser)


def seeds_of(arguments: argparse.Namespace) -> list[int]:
    count = DEFAULT_SEEDS if arguments.seeds is None else arguments.seeds
    try:
        return checked_seeds(arguments.seed or count)
    except ValueError as error:
        raise SPMDError(error) from None


def script_of(arguments: argparse.Namespace) -> Script:
    words = script_words(arguments)
    if not arguments.module:
        os.stat(words[0])
    for option in _OUR_OPTIONS:
        if option in words[1:]:
            print(f"note: {option} comes after {words[0]}, so it is the script's", file=sys.stderr)
    if not 1 <= arguments.ranks <= _MOST_RANKS:
        raise SPMDError(f"-n {arguments.ranks} is not valid: use 1 to {_MOST_RANKS} ranks")
    if arguments.ranks > 1:
        find_mpiexec()
    return Script(words[0], tuple(words[1:]), arguments.module, arguments.ranks)


@contextlib.contextmanager
def runner_for(script: Script, arguments: argparse.Namespace) -> Iterator[Runner]:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise SPMDError(f"--jobs {arguments.jobs} is not valid: use 1 or more")
    if not arguments.timeout >= 0:
        raise SPMDError(f"--timeout {arguments.timeout} is not valid: use seconds, or 0")
    started = time.monotonic()
    with status_line() as say:

        def progress(done: int, total: int) -> None:
            say(f"{done} of {total} runs done, {time.monotonic() - started:.0f} s")

        yield Runner(script, jobs=arguments.jobs, timeout=arguments.timeout, progress=progress)


def command(name: str, script: Script, seeds: Iterable[int] = (), *, raw: bool = False) -> str:
    words = ["spmdcache", name, *["--raw"] * raw, *["-n", str(script.ranks)] * (script.ranks > 1)]
    for seed in seeds:
        words += ["--seed", str(seed)]
    return shlex.join([*words, *["-m"] * script.is_module, script.path, *script.arguments])
