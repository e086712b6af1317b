"""One `mpiexec` job of the staleness campaign: one run of each of many projects.

It is started by `python -c`, so that imports look in the current folder. Each rank appends a
line to its own log for each project that it finished.
"""

import faulthandler
import functools
import json
import os
import sys
import traceback
import types
from pathlib import Path

from mpi4py import MPI

import spmdcache

WORLD = MPI.COMM_WORLD


def identity(function=None, **options):
    return function or identity


def put(files):
    """Write files, or remove those whose text is `None`, while no rank is in a call."""
    WORLD.Barrier()
    if WORLD.rank == 0:
        for path, text in files.items():
            Path(path).unlink() if text is None else Path(path).write_text(text)
    WORLD.Barrier()


def campaign_module(cached, results):
    """What a project imports as `campaign`."""

    def misses(function):
        return function.cache_info().misses if hasattr(function, "cache_info") else 0

    def check(read, n, function):
        before = misses(function)
        value = read(n)
        results.append((value, misses(function) > before))

    module = types.ModuleType("campaign")
    vars(module).update(cached=cached, check=check, put=put, rank=WORLD.rank)
    return module


def run_main():
    """Run `main.py` as Python would."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath("main.py")
    exec(compile(Path("main.py").read_text(), main.__file__, "exec"), vars(main))


def run(project, plain):
    comm, results, error = WORLD.Dup(), [], None
    cached = identity if plain else functools.partial(spmdcache.cached, comm=comm)
    sys.modules["campaign"] = campaign_module(cached, results)
    os.chdir(project["folder"])
    os.environ.update(project["variables"])
    try:
        with spmdcache.configure(**project["settings"]):
            run_main()
    except Exception as raised:
        error = type(raised).__name__, traceback.format_exc()
        print(error[1], file=sys.stderr)  # in case the other ranks now hang
    for table in sys.modules, os.environ:
        for name in [name for name in table if name.startswith(project["prefix"])]:
            del table[name]
    return comm, {"results": results, "error": error}


def main(orders):
    sys.dont_write_bytecode = True
    with open(f"{orders['log']}.{WORLD.rank}", "w", buffering=1) as log:
        for project in orders["projects"]:
            faulthandler.dump_traceback_later(orders["patience"], exit=True)
            comm, seen = run(project, orders["plain"])
            print(json.dumps(seen), file=log)
            WORLD.Barrier()
            comm.Free()
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
