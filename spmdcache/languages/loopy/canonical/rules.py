"""Whether the names of substitution rules' arguments are free to change."""

from __future__ import annotations

from typing import Any

import loopy as lp
from loopy.symbolic import SubstitutionRuleExpander

from spmdcache.languages.loopy.key.effects import variables_in


def arguments_leak(kernel: Any) -> bool:
    """Whether a rule's argument takes the place of a name outside that rule's own body.

    loopy puts a rule's arguments in after it has expanded the rules within it. With
    `f(i) := g(i)`, it turns `f(i + 1)` into `g(i + 2)`, and with `f(k) := g(k)` it does not.
    """
    rules = kernel.substitutions
    if all(variables_in(rule.expression).isdisjoint(rules) for rule in rules.values()):
        return False
    as_written = SubstitutionRuleExpander(rules)
    meant = [insn.with_transformed_expressions(as_written) for insn in kernel.instructions]
    return meant != list(lp.expand_subst(kernel).instructions)
