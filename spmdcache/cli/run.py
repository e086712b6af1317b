"""`spmdcache run`: an unchanged Firedrake or DOLFINx script, with the integration installed."""

from __future__ import annotations

import argparse

from spmdcache.cli.script import run_module, run_script
from spmdcache.errors import SPMDError
from spmdcache.integrations.hosts import install_on_import


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [ARGUMENT ...]"
    parser.add_argument(
        "-m", dest="module", action="store_true", help="SCRIPT names a module, as in python -m"
    )
    # One list, since argparse would take a `--` that follows a separate SCRIPT for its own.
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGUMENT ...]",
        help="the script; all that follows is passed to it",
    )


def run(arguments: argparse.Namespace) -> int:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise SPMDError("name the script to run: spmdcache run SCRIPT [ARGUMENT ...]")
    install_on_import()
    return (run_module if arguments.module else run_script)(words[0], words[1:])
