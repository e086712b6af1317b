"""Keys for loopy kernels, translation units, pymbolic expressions and isl objects.

The canonical form is built on the same modules.
"""

from __future__ import annotations

import weakref
from typing import Any

from spmdcache.errors import UnkeyableError
from spmdcache.languages.loopy.key.encoding import Encoder, is_encoded, is_immutable

# By id, since hashing a kernel costs more than keying it. An entry goes with its object.
_remembered: dict[int, tuple[weakref.ref[Any], str]] = {}


def key(obj: object) -> object:
    """The text that stands for `obj` in a key, or `NotImplemented` for the generic rules."""
    address = id(obj)
    known = _remembered.get(address)
    if known is not None and known[0]() is obj:
        return known[1]
    if not is_encoded(type(obj)):
        return NotImplemented
    try:
        text = Encoder().text(obj)
    except RecursionError:
        raise UnkeyableError(
            f"this {type(obj).__name__} holds a cycle, or an expression nested deeper than "
            "Python's recursion limit; flatten it, or raise the limit with sys.setrecursionlimit"
        ) from None
    if is_immutable(type(obj)):
        forget = _remembered.pop  # bound now: at exit, the module's names go first
        _remembered[address] = (weakref.ref(obj, lambda _: forget(address, None)), text)
    return text
