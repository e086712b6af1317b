"""What an integration relies on in its host, and whether the host at hand provides it."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from spmdcache.keys.hints import signature


class Seam(NamedTuple):
    """One object of a host. A text in place of a `Seam` is its `takes`, and None asks no more
    than that it exists.

    Attributes:
        takes: The names of its parameters, in order; `name=value` also fixes a default, by its
            `repr`. Where releases differ, each one's list, separated by `|`.
        uses: Names that its code must have: what it calls, sets or reads, and a class's
            members. `old|new` asks for either. Checked only on a release that is not a known one.
        fault: Given the object, returns what is wrong with it, if anything, as the rest of a
            sentence that starts with its name. Checked only where `uses` is.
        optional: Some supported release lacks it.
    """

    takes: str | None = None
    uses: str = ""
    fault: Callable[[Any], str | None] | None = None
    optional: bool = False


Seams = Mapping[str, Seam | str | None]


def find(path: str) -> Any:
    """The object at `module:attribute`."""
    module, _, attribute = path.partition(":")
    names = attribute.split(".") if attribute else []
    return functools.reduce(getattr, names, importlib.import_module(module))


def faults(seams: Seams, *, thorough: bool) -> Iterator[str]:
    """A clause for each seam that does not check out."""
    for path, given in seams.items():
        seam, name = given if isinstance(given, Seam) else Seam(given), path.replace(":", ".")
        try:
            found = find(path)
        except (ImportError, AttributeError) as error:
            if not seam.optional:
                yield f"it has no {name} ({error})"
            continue
        try:
            fault = _signature_fault(found, seam) or (thorough and _code_fault(found, seam))
        except Exception as error:
            fault = f"fails its check ({type(error).__name__}: {error})"
        if fault:
            yield f"{name} {fault}"


def _signature_fault(found: Any, seam: Seam) -> str | None:
    if seam.takes is None:
        return None
    if not callable(found):
        return "cannot be called"
    parameters = signature(found).parameters
    choices = [each.split() for each in seam.takes.split("|")]
    defaults = {word.partition("=")[0] for words in choices for word in words if "=" in word}
    taken = [
        f"{name}={each.default!r}" if name in defaults and each.default is not each.empty else name
        for name, each in parameters.items()
    ]
    if taken in choices:
        return None
    known = " or ".join(f"({', '.join(words)})" for words in choices)
    return f"takes ({', '.join(taken)}), not {known}"


def _code_fault(found: Any, seam: Seam) -> str | None:
    names = set(_names(found)) if seam.uses else set()
    if missing := [word for word in seam.uses.split() if names.isdisjoint(word.split("|"))]:
        return f"does not use {', '.join(missing).replace('|', ' or ')}"
    return seam.fault(found) if seam.fault else None


def _names(found: Any) -> Iterator[str]:
    """The globals, attributes and texts in the code of a function, a property or a class."""
    if isinstance(found, type):
        for name, member in vars(found).items():
            yield name
            if not isinstance(member, type):
                yield from _names(member)
    elif isinstance(found, (property, functools.cached_property)):
        yield from _names(found.fget if isinstance(found, property) else found.func)
    elif isinstance(found, CodeType):
        yield from found.co_names
        for constant in found.co_consts:
            yield from _names(constant)
    elif isinstance(found, str):
        yield found
    elif callable(found) and (code := getattr(inspect.unwrap(found), "__code__", None)):
        yield from _names(code)
