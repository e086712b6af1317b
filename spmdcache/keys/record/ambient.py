"""Settings that libraries keep for the whole process, and that shape the text of numbers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator

_PRINTS_ARRAYS = frozenset({"array2string", "array_repr", "array_str", "get_printoptions"})


def settings(words: set[str], packages: set[str]) -> Iterator[tuple[str, Callable[[], str]]]:
    """Those that code with these words and packages may use, each with a way to read it."""
    if words & _PRINTS_ARRAYS and "numpy" in sys.modules:
        yield "numpy.get_printoptions()", _print_options
    if "decimal" in packages and "decimal" in sys.modules:
        yield "decimal.getcontext()", _decimal_context


def _print_options() -> str:
    options = sys.modules["numpy"].get_printoptions()
    return ascii({**options, "formatter": [*(options["formatter"] or ())]})


def _decimal_context() -> str:
    context = sys.modules["decimal"].getcontext()
    return f"{context.prec} {context.rounding}"
