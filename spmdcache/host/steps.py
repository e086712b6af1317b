"""A host's cached steps."""

from __future__ import annotations

from collections.abc import Callable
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
) -> Cached[P, R]:
    """As `spmdcache.cached`, but `name` and `identity` stand in for the function's code.

    Nothing is learned from the code, so `identity` must hold all that shapes a result beside the
    arguments: package versions, and a number to raise when `fn` changes. Without `compare`, strict
    mode checks keys but not results.
    """
    if not (isinstance(name, str) and name):
        raise SettingsError(f"name= takes a text such as 'myhost.generate', not {name!r}")
    if identity is None:
        raise SettingsError(f"{name}: identity= takes what identifies the code, such as versions")
    options = Options(key, comm, None, canonical, generate, persist=persist, compare=compare)
    return wrap(fn, options._replace(name=name, identity=identity))
