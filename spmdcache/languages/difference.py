"""How two generated results differ."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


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
