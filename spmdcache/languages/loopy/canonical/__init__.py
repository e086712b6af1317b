"""The canonical form of loopy kernels and translation units, which computes the same bits.

unit           callee kernels, and the names of those that are private
kernel         one kernel: find what is free, order it by use, write it out again
order          the dependencies that matter
nests          the inames whose alphabetical order matters
operands       the operands that may change places
names          the names that must stay, and the new ones
rules          whether the arguments of substitution rules may be renamed
terms          expressions as trees that can be ordered and rebuilt
instructions   an instruction as a term, and back
domains        domains in the graph, and their new order
"""

from __future__ import annotations

from typing import Any

from spmdcache.languages.loopy.canonical.style import Style
from spmdcache.languages.loopy.canonical.unit import rewrite


def canonicalize_loopy(
    obj: Any, *, keep: frozenset[str], entry_points: frozenset[str] | None
) -> Any:
    """The canonical form of a kernel or unit. A kernel that is not understood stays as it is."""
    return rewrite(obj, Style(keep=keep, entry_points=entry_points)).result
