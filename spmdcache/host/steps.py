"""A host's cached steps."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, ParamSpec, TypeVar

from spmdcache.engine.decorator import Cached, wrap
from spmdcache.engine.options import Canonical, Options
from spmdcache.errors import SettingsError

P = ParamSpec("P")
R = TypeVar("R")


def step(
    fn: Callable[P, R],
    *,
    name: str,
    identity: object,
    key: Callable[..., object] | None = None,
    comm: object = None,
    canonical: Canonical = True,
    generate: Literal["root", "all"] = "root",
    persist: bool = True,
    compare: bool = True,
    pack: Callable[[R], object] | None = None,
    around_miss: Callable[..., AbstractContextManager[object]] | None = None,
) -> Cached[P, R]:
    """As `spmdcache.cached`, but `name` and `identity` stand in for the function's code.

    Nothing is learned from the code, so `identity` must hold all that shapes a result beside the
    arguments: package versions, and a number to raise when `fn` changes. Without `compare`, strict
    mode checks keys but not results.

    `pack` returns what to pickle in place of a result. It must unpickle as that result, and may
    leave parts of it to be unpickled when they are used.

    `around_miss` is called with the arguments, on all ranks, when the result is neither in memory
    nor stored, and returns a block to make the call in. That is the time to work out what else will
    be needed, collectively, and to announce it. It is not called in strict, frozen or recorded
    runs, inside a generator, or inside another such block.
    """
    if not (isinstance(name, str) and name):
        raise SettingsError(f"name= takes a text such as 'myhost.generate', not {name!r}")
    if identity is None:
        raise SettingsError(f"{name}: identity= takes what identifies the code, such as versions")
    for option, value in (("pack", pack), ("around_miss", around_miss)):
        if value is not None and not callable(value):
            raise SettingsError(f"{name}: {option}= takes a function")
    options = Options(key, comm, None, canonical, generate, persist=persist, compare=compare)
    options = options._replace(pack=pack, around_miss=around_miss)
    return wrap(fn, options._replace(name=name, identity=identity))
