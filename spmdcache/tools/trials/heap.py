"""Shuffles the free memory of this process, so that new objects get addresses set by a seed."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable

_SIZES = range(48, 513, 16)  # CPython keeps free blocks of each of these apart
_BLOCKS = 300  # of each size, held back to be freed a few at each import
_FREED_PER_IMPORT = 1


class Scatterer:
    """Holds the blocks. As a finder that finds nothing, it is told of each import."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._large = [bytes(self._random.randrange(600, 6000)) for _ in range(200)]
        self._random.shuffle(self._large)
        del self._large[100:]
        makers: list[Callable[[], object]] = [object, functools.partial(complex, 1, 1)]
        header = sys.getsizeof(b"")
        makers += [functools.partial(bytes, size - header) for size in _SIZES if size > header]
        self._reserves = [self._reserve(make) for make in makers]

    def _reserve(self, make: Callable[[], object]) -> list[object]:
        blocks = [make() for _ in range(self._random.randrange(_BLOCKS, 2 * _BLOCKS))]
        self._random.shuffle(blocks)
        del blocks[_BLOCKS:]
        return blocks

    def find_spec(self, *_: object) -> None:
        # Imports use up the holes, and objects in fresh memory would lie in the order made.
        for blocks in self._reserves:
            del blocks[-_FREED_PER_IMPORT:]
