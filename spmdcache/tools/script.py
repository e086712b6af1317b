"""Run a script in this process, as `python SCRIPT ARGUMENT...` would."""

from __future__ import annotations

import argparse
import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from spmdcache.errors import SPMDError


def add_script_arguments(parser: argparse.ArgumentParser) -> None:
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


def script_words(arguments: argparse.Namespace) -> list[str]:
    """The script or module, followed by its arguments."""
    words: list[str] = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise SPMDError("name the script to run")
    return words


def run_script(script: str, arguments: Sequence[str]) -> int:
    """Run a file, or a folder or zip file with a `__main__.py`, and return its exit status.

    The process is the script's from here on: `sys.argv`, `sys.path[0]` and `__main__` are not put
    back, since its threads and exit handlers still need them. `SystemExit` and `KeyboardInterrupt`
    pass through, and `OSError` means that the script could not be read.
    """
    sys.argv = [script, *arguments]
    path = os.path.join(os.getcwd(), script)
    if pkgutil.get_importer(path) is not None:
        _start_path_with(None)
        sys.path.insert(0, path)
        return _run_as_main("__main__", alter_argv=False)
    with io.open_code(path) as file:
        source = file.read()
    _start_path_with(os.path.dirname(os.path.realpath(path)))
    return _run(partial(_execute, source, path))


def run_module(name: str, arguments: Sequence[str]) -> int:
    """Run a module as `python -m NAME ARGUMENT...` would, and return its exit status."""
    sys.argv = ["-m", *arguments]
    _start_path_with(os.getcwd())
    return _run_as_main(name, alter_argv=True)


def _run_as_main(name: str, *, alter_argv: bool) -> int:
    """Run a module as Python itself does. runpy's public functions undo `__main__` afterwards."""
    _new_main()
    return _run(partial(runpy._run_module_as_main, name, alter_argv))  # type: ignore[attr-defined]


def _start_path_with(folder: str | None) -> None:
    if not sys.flags.safe_path:  # otherwise Python has put no folder there, and would put none
        sys.path[:1] = [] if folder is None else [folder]


def _new_main() -> dict[str, object]:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return vars(main)


def _execute(source: bytes, path: str) -> None:
    names = _new_main()
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _run(program: Callable[[], object]) -> int:
    try:
        program()
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:
        failure = error.with_traceback(_without_our_frames(error.__traceback__))
    else:
        return 0
    # Through the hook, where Firedrake and others abort the job.
    sys.excepthook(type(failure), failure, failure.__traceback__)
    return 1


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") == __name__:
        traceback = traceback.tb_next
    return traceback
