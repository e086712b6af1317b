"""Takes a generator's scope along to the threads that it starts and the tasks that it submits."""

from __future__ import annotations

import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from spmdcache.languages.threads import shared_by_threads

T = TypeVar("T")

variable: contextvars.ContextVar[Any] = contextvars.ContextVar("scope", default=None)


def within(scope: object, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    token = variable.set(scope)
    try:
        return work(*args, **kwargs)
    finally:
        variable.reset(token)


@shared_by_threads
def inheriting() -> Iterator[None]:
    """A block in which new threads and tasks get the scope of the code that makes them."""
    from concurrent.futures import ThreadPoolExecutor  # a warm run does without

    patches = [(threading.Thread, "start", _start), (ThreadPoolExecutor, "submit", _submit)]
    made = [(cls, name, vars(cls)[name], patch(vars(cls)[name])) for cls, name, patch in patches]
    for cls, name, _, wrapper in made:
        setattr(cls, name, wrapper)
    yield
    for cls, name, original, wrapper in made:
        if vars(cls)[name] is wrapper:  # or else another's wrapper calls ours
            setattr(cls, name, original)


@functools.cache
def _start(start: Callable[[Any], None]) -> Callable[..., None]:
    @functools.wraps(start)
    def wrapper(self: Any) -> None:
        if (scope := variable.get()) is not None:
            self.run = functools.partial(within, scope, self.run)
        start(self)

    return wrapper


@functools.cache
def _submit(submit: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(submit)
    def wrapper(self: Any, fn: Any, /, *args: Any, **kwargs: Any) -> T:
        if (scope := variable.get()) is not None:
            fn = functools.partial(within, scope, fn)
        # A thread that the pool starts now may later work for the rest of the program.
        return within(None, submit, self, fn, *args, **kwargs)

    return wrapper


def is_waiting(thread: int) -> bool:
    """Whether `thread` is waiting for another: for its end, a queue, an event or a future."""
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals is vars(threading)
