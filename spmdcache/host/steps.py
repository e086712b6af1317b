"""A host's cached steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

from spmdcache.engine.decorator import Cached, wrap
from spmdcache.engine.options import Canonical, Options
from spmdcache.errors import SettingsError

P = ParamSpec("P")
R = TypeVar("R")

_Call = tuple[Cached[..., Any], Sequence[Any], Mapping[str, Any]]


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
    covers: Callable[..., Iterable[_Call]] | None = None,
) -> Cached[P, R]:
    """As `spmdcache.cached`, but `name` and `identity` stand in for the function's code.

    Nothing is learned from the code, so `identity` must hold all that shapes a result beside the
    arguments: package versions, and a number to raise when `fn` changes. Without `compare`, strict
    mode checks keys but not results.

    `covers` is called with the arguments, and lists calls that `fn` makes, as `(step, args,
    kwargs)`. If one of them misses while this call is announced, it is left to this call.
    """
    if not (isinstance(name, str) and name):
        raise SettingsError(f"name= takes a text such as 'myhost.generate', not {name!r}")
    if identity is None:
        raise SettingsError(f"{name}: identity= takes what identifies the code, such as versions")
    if covers is not None and not callable(covers):
        raise SettingsError(f"{name}: covers= takes a function of the arguments")
    options = Options(key, comm, None, canonical, generate, persist=persist, compare=compare)
    return wrap(fn, options._replace(name=name, identity=identity, covers=covers))
