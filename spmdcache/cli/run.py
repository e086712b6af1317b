"""`spmdcache run`: an unchanged Firedrake or DOLFINx script, with the integration installed."""

from __future__ import annotations

import argparse

from spmdcache.host.discovery import install_on_import
from spmdcache.integrations import SHIPPED
from spmdcache.tools.script import add_script_arguments, run_module, run_script, script_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [ARGUMENT ...]"
    add_script_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    script, *words = script_words(arguments)
    install_on_import(SHIPPED)
    return (run_module if arguments.module else run_script)(script, words)
