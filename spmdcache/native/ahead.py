"""Building libraries before they are asked for, beside the generation of the next source."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

from spmdcache.engine import claims, pipeline, scope
from spmdcache.engine.context import Context, LocalContext, context_for
from spmdcache.engine.steps import ahead_of_time
from spmdcache.native.build import Build
from spmdcache.native.command import CompileCommand
from spmdcache.native.source import source_of


@contextlib.contextmanager
def building_ahead(
    comm: object, *, name: str, canonical: bool = True, watch: bool = True
) -> Iterator[Callable[[str, CompileCommand], None]]:
    """A block with a function that starts on a library which `build` will be asked for.

    That function is local, and is for the steps that generate sources within the block. On several
    ranks it works in those that have been dealt, whose libraries then reach rank 0. With a core to
    spare the compiler runs in the background, and has ended when the block does. Errors are left
    to `build`. The options are its own.
    """
    shared = context_for(comm, name)

    def start(source: str, command: CompileCommand) -> None:
        request = Build(name, source_of(source, command.checked(), canonical), watch)
        outer = scope.current()
        if outer and (outbox := outer.outermost.outbox) and outbox.is_early:
            if not _start(request, context := LocalContext(outer), outbox.unfinished):
                _finish(request, context)
        elif shared.ranks.size == 1:
            _start(request, shared, unfinished)

    with contextlib.ExitStack() as unfinished:
        yield start


def _start(request: Build, context: Context, unfinished: contextlib.ExitStack) -> bool:
    """Whether the compiler is now running in the background."""
    request.enter(context)
    unfinished.callback(claims.release, [request])
    job, error = ahead_of_time(functools.partial(request.start, context.memory))
    if job and job[0]:
        unfinished.callback(job[0].close)
        unfinished.push(lambda *failure: None if any(failure) else _finish(request, context))
    if error is not None:
        raise error
    return bool(job and job[0])


def _finish(request: Build, context: Context) -> None:
    _, error = ahead_of_time(lambda: pipeline.resolve(request, context))
    if error is not None:
        raise error
