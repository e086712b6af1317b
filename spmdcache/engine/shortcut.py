"""A front for warm hits on numbers and strings, compiled for one function's parameters.

It finds what `CachedFunction.look_up` would, four times as fast: most of a general hit goes on
packing and unpacking `*args`. Anything else it hands to the general path.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from spmdcache import settings
from spmdcache.engine.function import PLAIN, CachedFunction
from spmdcache.keys.namespaces import UNBOUND
from spmdcache.keys.values import ATOMS

# Our names end in two underscores, to keep clear of the parameters'.
_SOURCE = """
def front({parameters}):
    comm__, overrides__, table__, allow__ = function__.route
    if {comm} is comm__ and overrides__ is settings__.overrides:
        code__ = identity__.latest
        for namespace__, name__, value__ in code__.bindings:
            if namespace__.get(name__, unbound__) is not value__:
                break
        else:
            entry__ = table__.get((token__, code__.digest, ({tokens})))
            if entry__ is not None and (entry__.doubt is None or not entry__.doubt()):
                if allow__ is None or allow__(entry__):
                    next__(counts__.hits)
                    return entry__.value
    return general__({arguments})
"""
_TOKEN = "{0} if type__({0}) in plain__ else atoms__.get(type__({0}), type__)({0}), "


def shortcut(function: CachedFunction, general: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `general`. No slot holds a type, so other values never match."""
    signature = function.signature
    if not _fits(function):
        return general
    names = [each.name for each in signature.parameters]
    body = {
        "comm": "comm" if function.options.comm is None and "comm" in names else "fixed__",
        "tokens": "".join(map(_TOKEN.format, signature.names)),
        "arguments": ", ".join(
            f"{each.name}={each.name}" if each.kind is each.KEYWORD_ONLY else each.name
            for each in signature.parameters
        ),
    }
    namespace = {
        "__name__": __name__,
        "atoms__": ATOMS,
        "counts__": function.counts,
        "fixed__": function.options.comm,
        "general__": general,
        "function__": function,
        "identity__": function.identity,
        "next__": next,
        "plain__": PLAIN,
        "settings__": settings,
        "token__": function.token,
        "type__": type,
        "unbound__": UNBOUND,
    }
    return signature.define(_SOURCE, body, namespace)


def _fits(function: CachedFunction) -> bool:
    """The front respells a call, so nothing of the user's may see how it was spelled."""
    options, parameters = function.options, function.signature.parameters
    return (
        inspect.isfunction(function.function)
        and not hasattr(function.function, "__wrapped__")
        and options.key is None
        and not callable(options.comm)
        and not any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters)
        and not any(each.name.endswith("__") for each in parameters)
        and not any(each.name in options.ignore for each in parameters[:1])  # it may have a .comm
    )
