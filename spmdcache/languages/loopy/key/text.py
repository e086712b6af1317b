"""The pieces that the text of a loopy key is made of."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

_LONGEST_TEXT = 120


class Writer(Protocol):
    """What a kernel needs of the encoder, which in turn hands kernels to `kernels`."""

    def text(self, obj: Any) -> str: ...
    def record(self, obj: Any, replaced: Mapping[str, str]) -> str: ...


def shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return "#" + hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def unordered(texts: Iterable[str]) -> str:
    return "{" + ",".join(sorted(texts)) + "}"
