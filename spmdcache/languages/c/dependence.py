"""Which statements must keep their order.

Two statements conflict if they share a resource, one of them writes it, and they are not in one
group. A statement's level is the length of the longest chain of conflicts that ends in it. Legal
reorderings keep all levels, and statements of one level are independent, so a block is determined
by its statements and their levels: this is the Foata normal form of trace theory.

The resources are a variable, what a pointer points to, one cell of either, a name that will not
change, and all memory that pointers share. `a[i]` and `a[i + 1]` touch the array in one group,
that of `i`, and different cells. Should `i` change between them, that statement orders them.
A field counts before any index, as if an array of structs were a struct of arrays.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from spmdcache.languages.c.tree import (
    ARITHMETIC,
    Effects,
    Index,
    Literal,
    Node,
    Place,
    Statement,
    Symbol,
)

_SHARED = object()
#: Groups: objects that are known to be distinct from each other, additions to a total, and fields.
_DISTINCT, _ADDITIONS, _FIELDS = object(), object(), object()

Polynomial = dict[tuple[int, ...], int]
_MAX_DEPTH, _MAX_TERMS = 12, 16
_MAX_OFFSET = 2**31  # a larger one may wrap around to another


def summarize(statement: Statement) -> Effects:
    """Set the statement's effects, and the levels of all statements within it."""
    effects = statement.effects
    for name, declares in statement.names:
        _add(effects, name, declares, None)
    total = _total(statement)
    for place, write in statement.accesses:
        _add_place(statement, place, write, total)
    for block in statement.blocks:
        for inner in block.kids:
            for key, (write, group) in summarize(inner).items():
                _add(effects, key, write and not isinstance(key, str), group)
        assign_levels(block.kids)
    for block in statement.blocks:
        for symbol in block.symbols:
            effects.pop(symbol, None)
    return effects


def _add(effects: Effects, key: Hashable, write: bool, group: Hashable) -> None:
    if key in effects:
        wrote, other = effects[key]
        write, group = write or wrote, group if group == other else None
    effects[key] = (write, group)


def _total(statement: Statement) -> Place | None:
    """The place that a statement adds to, provided that the addend does not depend on it."""
    total = statement.total
    if total is None:
        return None
    touches = sum(place[:2] == total[:2] for place, _ in statement.accesses)
    return total if touches <= (2 if " = " in statement.kids[0].form else 1) else None


def _add_place(statement: Statement, place: Place, write: bool, total: Place | None) -> None:
    effects, symbol = statement.effects, place.symbol
    if symbol is None:
        _add(effects, _SHARED, write, total and _ADDITIONS)
        return
    if symbol.pinned or symbol.place == "file":
        # A variable that keeps its name must not start to hide another of that name.
        _add(effects, symbol.name, write and symbol.place != "file" and not place.indices, None)
        statement.hoisted = False
    base: Hashable = (symbol,) if place.pointee else symbol
    for field in place.fields:
        _add(effects, base, write, _FIELDS)
        base = (base, field)
    added = _ADDITIONS if total is not None and place[:2] == total[:2] else None
    group, offsets = _cell(place.indices) if place.indices else (None, ())
    _add(effects, base, write, added or group)
    if group is not None:
        _add(effects, (base, group, offsets), write, added)
        if write and not statement.cell:
            statement.cell = offsets
    if place.pointee and not _is_restricted(symbol):
        group = _FIELDS if place.fields else group
        _add(effects, _SHARED, write, _ADDITIONS if total else group and (symbol, group))
    elif symbol.leaked if place.pointee else symbol.exposed and (write or not symbol.constant):
        _add(effects, _SHARED, write, _ADDITIONS if total else _DISTINCT)


def _is_restricted(pointer: Symbol) -> bool:
    """Whether `restrict` promises, for the whole function, that what it reaches is its own."""
    fixed = not (pointer.reassigned or pointer.exposed)
    return pointer.type[0] == "R" and pointer.place == "parameter" and fixed


def _cell(indices: tuple[Node, ...]) -> tuple[Hashable, tuple[int, ...]]:
    """The variable parts of some indices, or None if they are too involved, and the constants."""
    parts, offsets = [], []
    for index in indices:
        polynomial = _polynomial(index, _MAX_DEPTH)
        if polynomial is None or abs(offset := polynomial.pop((), 0)) >= _MAX_OFFSET:
            return None, ()
        parts.append(frozenset(polynomial.items()))
        offsets.append(offset)
    return tuple(parts), tuple(offsets)


def _polynomial(node: Node, depth: int) -> Polynomial | None:
    """An index as coefficients by products of variables."""
    if node.type != ARITHMETIC or depth == 0:
        return None
    if isinstance(node, (Symbol, Index)):
        return {(node.serial,): 1}
    if isinstance(node, Literal):
        digits = node.form[0].rstrip("lL")
        is_decimal = digits.lstrip("-").isdecimal() and digits.lstrip("-")[0] != "0"
        return {(): int(digits)} if digits == "0" or (is_decimal and len(digits) < 11) else None
    op = "".join(node.form).strip()
    if op not in ("()", "+", "-", "*") or (op == "*" and len(node.kids) == 1):
        return None
    result: Polynomial = {(): 1} if op == "*" else {}
    for kid in node.kids:
        operand = _polynomial(kid, depth - 1)
        if operand is None or len(operand) > _MAX_TERMS:
            return None
        if op == "*":
            result = _product(result, operand)
        else:
            is_negated = op == "-" and (len(node.kids) == 1 or bool(result))
            result.setdefault((), 0)
            for term, factor in operand.items():
                result[term] = result.get(term, 0) + (-factor if is_negated else factor)
    return result


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for first, first_factor in left.items():
        for second, second_factor in right.items():
            term = tuple(sorted(first + second))
            result[term] = result.get(term, 0) + first_factor * second_factor
    return result


class _Highest:
    """The highest level so far outside any one group."""

    __slots__ = ("best", "group", "second")

    def __init__(self, level: int, group: Hashable) -> None:
        self.best, self.group, self.second = level, group, 0

    def outside(self, group: Hashable) -> int:
        return self.second if group is not None and group == self.group else self.best

    def note(self, level: int, group: Hashable) -> None:
        if group is not None and group == self.group:
            self.best = max(self.best, level)
        elif level > self.best:
            self.best, self.group, self.second = level, group, self.best
        else:
            self.second = max(self.second, level)


def is_barrier(statement: Statement) -> bool:
    return statement.barrier or bool(statement.jumps)


def assign_levels(statements: Sequence[Statement]) -> None:
    """Set each statement's level. Hoisted declarations come right after the last name barrier."""
    writes: dict[Hashable, _Highest] = {}
    touches: dict[Hashable, _Highest] = {}
    last_name_barrier = floor = top = 0
    for statement in statements:
        if statement.hoisted:
            statement.level = last_name_barrier
            continue
        if is_barrier(statement):
            statement.level = floor = top = top + 1
            last_name_barrier = top if statement.name_barrier else last_name_barrier
            continue
        level = floor
        for key, (write, group) in statement.effects.items():
            if earlier := (touches if write else writes).get(key):
                level = max(level, earlier.outside(group))
        statement.level = level = level + 1
        top = max(top, level)
        for key, (write, group) in statement.effects.items():
            for table in (touches, writes) if write else (touches,):
                if key in table:
                    table[key].note(level, group)
                else:
                    table[key] = _Highest(level, group)
