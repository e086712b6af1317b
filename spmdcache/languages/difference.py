"""How two generated results differ, and the rules that all languages' comparisons share."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

_SHOWN_RENAMES = 6


class Kind(enum.StrEnum):
    """Mildest first. Up to `OPERAND_ORDER`, both sides compute the same bits."""

    IDENTICAL = "identical"
    FORMATTING = "formatting"
    RENAME = "rename"
    STATEMENT_ORDER = "statement-order"
    OPERAND_ORDER = "operand-order"
    SUMMATION_ORDER = "summation-order"
    LAST_DIGITS = "last-digits"
    DIFFERENT = "different"


@dataclass(frozen=True)
class Difference:
    """The worst kind of difference that applies, with its evidence.

    `evidence` is one line for people. `renames` maps names in the first result to their
    names in the second. `lines` holds the first line that really differs, from each side.
    """

    kind: Kind
    evidence: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    lines: tuple[str, str] | None = None


def last_digit_ulps(itemsize: int) -> int:
    """How many ulp apart two floats of this many bytes may be, and differ only in last digits.

    One unit in the sixteenth printed digit of a double is already up to 9 ulp. Narrower types
    have fewer digits to spare.
    """
    return 32 if itemsize >= 8 else 4


def show_renames(renames: Mapping[str, str]) -> str:
    """The first few renames on one line, with each swap shown once."""
    shown = [
        f"{old} {'<->' if renames.get(new) == old else '->'} {new}"
        for old, new in renames.items()
        if renames.get(new) != old or old < new
    ]
    more = len(shown) - _SHOWN_RENAMES
    return ", ".join(shown[:_SHOWN_RENAMES]) + (f" and {more} more" if more > 0 else "")


def first_extra(items: Sequence[Hashable], others: Sequence[Hashable]) -> int | None:
    """The index of the first item that has no partner left in `others`. Blank lines need none."""
    available = Counter(others)
    for index, item in enumerate(items):
        available[item] -= 1
        if available[item] < 0 and item != "":
            return index
    return None
