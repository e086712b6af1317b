"""The program as we rearrange it: text with holes, and what each statement touches.

A type is a string, read from the name outwards: `P` pointer, `R` restrict pointer, `A` array,
`F` function, then `n` for a number or `?` for anything else, and a last `v` if any part may be
volatile. So `double *restrict a[3]` is `ARn`.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ARITHMETIC, UNKNOWN = "n", "?"

COMMA, ASSIGNMENT, CONDITIONAL, OR, AND, BIT_OR, BIT_XOR, BIT_AND = range(8)
EQUALITY, RELATION, SHIFT, SUM, PRODUCT, UNARY, POSTFIX = range(8, 15)


class KeepVerbatim(Exception):
    """This function or declaration must keep its tokens; the rest of the file is unaffected."""


class Node:
    """Prints as `form[0]`, `kids[0]`, `form[1]` and so on."""

    __slots__ = ("colour", "form", "kids", "precedence", "type")
    colour: int

    def __init__(
        self,
        form: tuple[str, ...],
        kids: Sequence[Node] = (),
        ctype: str = UNKNOWN,
        precedence: int = POSTFIX,
    ) -> None:
        self.form = form
        self.kids = kids
        self.type = ctype
        self.precedence = precedence


class Literal(Node):
    """A constant, or a table of them."""

    __slots__ = ()


class Index(Node):
    """An integer that tells a thread who it is, and never changes: `threadIdx.x`."""

    __slots__ = ("serial",)
    serial: int


class Commutative(Node):
    """Operands in any order, with the operator `form[0]` between them."""

    __slots__ = ("height",)
    height: int


class Relation(Node):
    """`a < b` or the like, which may be turned into `b > a`."""

    __slots__ = ()


class Symbol(Node):
    """A variable or function. The same object stands at its declaration and at every use."""

    __slots__ = (
        *("constant", "exposed", "leaked", "name", "pinned", "place", "pure", "reassigned"),
        *("integer", "position", "record", "serial"),
    )

    def __init__(self, name: str, ctype: str, place: str, serial: int) -> None:
        super().__init__(("",), (), ctype)
        self.name = name
        #: Where it is declared: "file", "parameter", "local" or "counter" (of a loop).
        self.place = place
        self.serial = serial
        #: For a parameter, which it is, from 1.
        self.position = 0
        #: It keeps its name.
        self.pinned = False
        #: A pointer may reach it.
        self.exposed = place == "file"
        #: It is a pointer that is copied, so others may reach what it points to.
        self.leaked = False
        self.reassigned = False
        #: Nothing changes it after its declaration.
        self.constant = False
        #: Its type is surely an integer's.
        self.integer = False
        #: It is a function that touches only its own variables.
        self.pure = False
        #: The name of the struct that it is, holds or points to.
        self.record: str | None = None


class Place(NamedTuple):
    """`symbol[indices]`, or with `pointee` what the pointer `symbol` points to.

    With no symbol it is any memory that a pointer can reach. `s[i].a[j].b` has the indices `i`
    and `j`, and the fields `a` and `b`.
    """

    symbol: Symbol | None
    pointee: bool = False
    indices: tuple[Node, ...] = ()
    fields: tuple[str, ...] = ()


#: For each resource: whether it is written, and a group whose members do not conflict on it.
Effects = dict[Hashable, tuple[bool, Hashable]]


class Statement(Node):
    __slots__ = (
        *("accesses", "at", "barrier", "blocks", "cell", "effects", "hoisted", "jumps", "level"),
        *("names", "total", "name_barrier"),
    )

    def __init__(self, at: int) -> None:
        super().__init__(("",))
        #: The index of one of its first tokens.
        self.at = at
        #: Each place that it touches outside its `blocks`, and whether it writes there.
        self.accesses: list[tuple[Place, bool]] = []
        #: Each name that will not change, and whether it is declared here.
        self.names: list[tuple[str, bool]] = []
        self.blocks: list[Block] = []
        #: Only hoisted declarations cross a barrier, and not even these cross a name barrier.
        self.barrier = self.name_barrier = self.hoisted = False
        #: The `break` and `continue` statements that leave it.
        self.jumps: frozenset[str] = frozenset()
        #: What it adds to, where sums may be taken in any order.
        self.total: Place | None = None
        self.effects: Effects = {}
        self.level = 0
        self.cell: tuple[int, ...] = ()


class Block(Node):
    """Statements in any order that keeps their levels."""

    __slots__ = ("symbols",)
    kids: list[Statement]

    def __init__(self, opening: str = "{\n", closing: str = "}") -> None:
        super().__init__((opening, closing), [])
        self.symbols: list[Symbol] = []


@dataclass(frozen=True)
class Rules:
    keep: frozenset[str] = frozenset()
    entry_points: frozenset[str] | None = None
    #: Lets sums and products regroup. Unsound: only for telling how two kernels differ.
    reassociate: bool = False
    #: Macros from the command line, each of which stands for one number or one known name.
    defined: frozenset[str] = frozenset()
    #: The form stands for texts that are compiled as they are, so no guard may move even forwards.
    as_key: bool = False
    #: The first release's rules, which heed no `Caution`. Unsound: only for finding its entries.
    released: bool = False
    #: Gives one order to directives, to the names in clauses, and to stores to a struct's fields.
    #: The first release did not.
    orders_sets: bool = True
    #: Nothing is added to the text, so its `static` names are its own.
    is_whole: bool = False


RELEASED = Rules(released=True, orders_sets=False)


class Caution(enum.Enum):
    """A reason to leave something as it is written."""

    UNDECLARED = enum.auto()  #: a name may be a macro
    ARITHMETIC = enum.auto()  #: a condition may overflow, or be invalid, without its guard
    COMPARISON = enum.auto()  #: a condition may meet a NaN without its guard


def walk(root: Node) -> Iterator[Node]:
    """Every node in the order of the text, a symbol at each of its uses."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if node.kids:
            pending += node.kids[::-1]


def enclose(node: Node, precedence: int) -> Node:
    """`node`, in parentheses if it binds less tightly than `precedence`."""
    return node if node.precedence >= precedence else Node(("(", ")"), (node,), node.type)


def needs_parentheses(operand: int, operator: int, *, first: bool) -> bool:
    """By precedence, and also wherever compilers warn that a reader would be misled."""
    if operand == operator:
        return not first or operator in (EQUALITY, RELATION)
    if operator in (BIT_OR, BIT_XOR, BIT_AND, SHIFT):
        return operand < UNARY
    return operand < operator or (operator, operand) in ((OR, AND), (EQUALITY, RELATION))


def sequence(*parts: str | Node) -> Node:
    """Text and nodes, one after the other."""
    form, kids = [""], []
    for part in parts:
        if isinstance(part, str):
            form[-1] += part
        else:
            kids.append(part)
            form.append("")
    return Node(tuple(form), kids)


def listed(opening: str, nodes: Sequence[Node], closing: str, separator: str = ", ") -> Node:
    if not nodes:
        return Node((opening + closing,))
    return Node((opening, *[separator] * (len(nodes) - 1), closing), nodes)
