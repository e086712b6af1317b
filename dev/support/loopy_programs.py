"""Random programs of loops, reductions, predicates, arrays, rules and calls.

A program is plain data, with numbered names. `loopy_spelling` turns it into kernels.
Expressions are tuples that start with their kind.
"""

import itertools
from dataclasses import dataclass, field


@dataclass
class Statement:
    target: tuple
    value: tuple
    guards: list = field(default_factory=list)


@dataclass
class Loop:
    inames: list
    body: list
    priority: list  # the inames that are prioritized, outermost first


@dataclass
class Program:
    body: list = field(default_factory=list)
    bounds: dict = field(default_factory=dict)  # iname: a number, "n" or an iname
    temporaries: dict = field(default_factory=dict)  # name: shape
    rules: dict = field(default_factory=dict)  # name: its body, in the arguments "v" and "k"
    ordered: list = field(default_factory=list)  # groups of inames that loopy may nest by name
    tags: dict = field(default_factory=dict)
    is_mixed: bool = False  # some temporaries are in single precision


@dataclass(frozen=True)
class Scope:
    inames: tuple = ()
    values: tuple = ()  # leaves that are ready to be read
    arrays: tuple = (("a", 2), ("b", 2), ("c", 1), ("d", 1), ("x", 2), ("y", 1))
    may_reduce: bool = True


INPUTS = Scope().arrays[:4]


class Generator:
    def __init__(self, random):
        self.random = random
        self.program = Program(is_mixed=random.random() < 0.15)
        self.numbers = itertools.count()

    def generate(self):
        for _ in range(self.random.choice([0, 0, 1, 2])):
            scope = Scope(("k",), (("name", "v"),) * 2, INPUTS, may_reduce=False)
            self.program.rules[self.name("rule")] = self.expression(scope, 2)
        self.program.body = self.block(Scope(), 0)
        return self.program

    def name(self, kind):
        return f"{kind}{next(self.numbers):02}"

    def inames(self, count, scope=None):
        names = [self.name("iname") for _ in range(count)]
        for name in names:
            outer = scope.inames[-1:] if scope and count == 1 else ()
            plain = [iname for iname in outer if self.program.bounds[iname] in (2, 3, "n")]
            last = list(self.program.bounds)[-1:]
            # loopy wants a nested domain right after the one around it.
            self.program.bounds[name] = self.random.choice([3, 3, 2, "n", *set(plain) & set(last)])
        return names

    def block(self, scope, depth):
        items = []
        for _ in range(self.random.randint(0 if depth else 1, 2 - depth // 2)):
            kinds = [self.store, self.define, self.define, self.table, self.pointwise, self.call]
            kinds += [self.loop] * (4 - 2 * depth)
            made, scope = self.random.choice(kinds)(scope, depth)
            items += made
        return items + self.store(scope, depth)[0]

    def loop(self, scope, depth):
        inames = self.inames(self.random.choice([1, 1, 2, 2, 3] if depth == 0 else [1, 2]), scope)
        priority = self.random.sample(
            inames, self.random.choice([0, 0, len(inames), len(inames) - 1])
        )
        if len(priority) < len(inames):
            self.program.ordered.append(inames)
        if self.random.random() < 0.1 and self.program.bounds[inames[-1]] in (2, 3):
            self.program.tags[inames[-1]] = "unr"
        inner = Scope((*scope.inames, *inames), scope.values, scope.arrays)
        return [Loop(inames, self.block(inner, depth + 1), priority)], scope

    def pointwise(self, scope, _):
        """Two loops that may be exchanged, with a temporary that each iteration sets anew."""
        inames = self.inames(2)
        inner = Scope((*scope.inames, *inames), scope.values, INPUTS)
        made, inner = self.define(inner, 0)
        target = ("load", "x", *(("name", iname) for iname in inames))
        made.append(Statement(target, ("+", target, self.expression(inner, 2)), self.guards(inner)))
        if not scope.inames and self.random.random() < 0.3:
            self.program.bounds[inames[0]] = 3
            self.program.tags[inames[0]] = "ilp"
        return [Loop(inames, made, [])], scope

    def define(self, scope, _):
        name = self.name("temporary")
        self.program.temporaries[name] = ()
        twin = ("load", "c", ("number", 0))  # equal right-hand sides, told apart only by use
        value = twin if self.random.random() < 0.25 else self.expression(scope, 2)
        after = Scope(scope.inames, (*scope.values, ("name", name)), scope.arrays)
        return [Statement(("name", name), value)], after

    def table(self, scope, _):
        name, (iname,) = self.name("temporary"), self.inames(1)
        self.program.temporaries[name] = (4,)
        self.program.bounds[iname] = 3
        value = self.expression(Scope((*scope.inames, iname), scope.values, scope.arrays), 1)
        made = [
            Loop([iname], [Statement(("load", name, ("name", iname)), value)], []),
            Statement(("load", name, ("number", 3)), self.expression(scope, 1)),
        ]
        return made, Scope(scope.inames, scope.values, (*scope.arrays, (name, 1), (name, 1)))

    def call(self, scope, _):
        name, (into, over) = self.name("temporary"), self.inames(2)
        self.program.temporaries[name] = (4,)
        self.program.bounds |= {into: 4, over: 4}
        source = self.random.choice("cdy")
        made = Statement(("slice", name, into), ("callee", ("slice", source, over)))
        return [made], Scope(scope.inames, scope.values, (*scope.arrays, (name, 1)))

    def store(self, scope, _):
        writable = tuple(array for array in scope.arrays if array not in INPUTS)
        target = self.load(scope, writable)
        if scope.values and self.random.random() < 0.2:
            target = self.random.choice(scope.values)
        value = self.expression(scope, 3)
        if self.random.random() < 0.6:
            value = (self.random.choice("++*-"), target, value)
        return [Statement(target, value, self.guards(scope))], scope

    def guards(self, scope):
        calm = Scope(scope.inames, (), INPUTS, may_reduce=False)
        return [self.condition(calm) for _ in range(self.random.choice([0, 0, 0, 1, 2]))]

    def condition(self, scope, depth=1):
        if depth and self.random.random() < 0.3:
            return (self.random.choice(["and", "or"]), *(self.condition(scope, 0) for _ in "ab"))
        if scope.inames and self.random.random() < 0.4:
            return (self.random.choice(["<", "!="]), self.index(scope, False), ("number", 2))
        return ("<", self.load(scope, INPUTS, False), self.load(scope, INPUTS, False))

    def index(self, scope, indirect=True):
        if not scope.inames or self.random.random() < 0.2:
            return ("number", self.random.randrange(4))
        iname = ("name", self.random.choice(scope.inames))
        shifted = [] if iname[1] == "k" else [("+", iname, ("number", 1))]
        return self.random.choice([iname] * 5 + shifted + [("load", "p", iname)] * indirect)

    def load(self, scope, arrays, indirect=True):
        name, axes = self.random.choice(arrays)
        return ("load", name, *(self.index(scope, indirect) for _ in range(axes)))

    def expression(self, scope, depth):
        kind = self.random.choice(
            ["leaf"] * 3 + [*"+++***-/", "neg", "square", "sin", "cast", "if", "rule", "reduce"]
        )
        if depth and kind in "+*-/":
            return (kind, self.expression(scope, depth - 1), self.expression(scope, depth - 1))
        if depth and kind in ("neg", "square", "sin", "cast"):
            inner = Scope(scope.inames, scope.values, scope.arrays, may_reduce=False)
            operand = self.expression(inner, depth - 1)
            return (kind, ("+", operand, self.load(scope, INPUTS)) if kind == "sin" else operand)
        if depth and kind == "if":
            inner = Scope(scope.inames, scope.values, scope.arrays, may_reduce=False)
            return (kind, self.condition(inner), *(self.expression(inner, depth - 1) for _ in "ab"))
        if depth and kind == "rule" and self.program.rules:
            inner = Scope(scope.inames, scope.values, scope.arrays, may_reduce=False)
            rule = self.random.choice(list(self.program.rules))
            return (kind, rule, self.expression(inner, depth - 1), self.index(scope, False))
        if depth and kind == "reduce" and scope.may_reduce:
            inames = self.inames(self.random.choice([1, 2]))
            self.program.ordered.append(inames)
            inner = Scope((*scope.inames, *inames, *inames), scope.values, scope.arrays)
            body = (
                self.random.choice("+*"),
                self.load(inner, INPUTS),
                self.expression(inner, depth - 1),
            )
            return (kind, self.random.choice(["sum", "sum", "product"]), tuple(inames), body)
        # Not 1.0: in a kernel that has `i + 1.0`, loopy itself may turn `b[i + 1]` into that.
        constant = ("number", self.random.choice([0.1, 1.5, 3.0, -0.7, 1.25, 3]))
        leaves = [*scope.values, constant, *(("name", iname) for iname in scope.inames[-1:])]
        return self.random.choice([self.load(scope, scope.arrays)] * 4 + leaves)
