"""Digests of results, by content: pickle's bytes differ with sharing and with set order."""

from __future__ import annotations

from typing import Any

from spmdcache.keys.definitions import module_of
from spmdcache.keys.parts import hexdigest
from spmdcache.keys.values import Encoder, Node


class _ContentEncoder(Encoder):
    """Digests functions and classes by name, as pickle does, and ignores the order of dicts."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__()
        self.thorough = False  # what a class does not pickle, such as a timing, may differ

    def definition(self, value: Any) -> object:
        return module_of(value), getattr(value, "__qualname__", value.__name__)

    def mapping(self, value: Any) -> Node:
        return Node(b"d", value.items(), ordered=False)

    def _expand(self, value: object) -> bytes | Node:
        return b"O" if type(value) is object else super()._expand(value)


def content_digest(value: object) -> str:
    return hexdigest(_ContentEncoder().digest(value))
