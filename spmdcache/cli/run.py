"""`spmdcache run`: an unchanged Firedrake or DOLFINx script, with the integration installed."""

from __future__ import annotations

import argparse
import atexit
import os

from spmdcache.cli.narrator import Narrator
from spmdcache.engine import observers
from spmdcache.tools import startup
from spmdcache.tools.script import add_script_arguments, run_module, run_script, script_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [-m] SCRIPT [ARGUMENT ...]"
    add_script_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    script, *words = script_words(arguments)
    narrator, process = Narrator(startup.install()), os.getpid()
    startup.extend_to_children()
    observers.while_generating = narrator.generating

    def end(*, well: bool) -> None:
        if os.getpid() == process:  # not in a fork
            atexit.register(narrator.sum_up, ended_well=well)  # once the script's threads are done

    try:
        status = (run_module if arguments.module else run_script)(script, words)
    except SystemExit as leaving:
        end(well=not leaving.code)
        raise
    if status == 0:  # otherwise the traceback has the last word
        end(well=True)
    return status
