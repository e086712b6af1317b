"""Many kernels from one program, and the properties that the canonical form owes them.

A fair spelling only does what is known here, without asking spmdcache, to keep the result.
A reckless one also takes one liberty, which may or may not change the result.
"""

import contextlib
import io
import string
import warnings
from collections import Counter
from random import Random

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.kernel.instruction import make_assignment
from loopy.symbolic import Reduction, SubArrayRef, TypeCast

from spmdcache import canonicalize, compare, fingerprint
from spmdcache.languages.loopy.compare import loopy_text
from support.loopy_programs import Generator, Statement
from support.loopy_running import bits, kernel
from support.loopy_transforms import transformed

LIBERTIES = ["inames", "operands", "statements", "ids", "leaf", "priority"]
SAME_BITS = ["identical", "formatting", "rename", "statement-order", "operand-order"]
_LEAVES = ("name", "number", "load", "sin", "if", "reduce", "/")  # never spliced into a chain


def check(seed, *, mutants=3):
    """Assert every property of one random program, and count what was tried."""
    random = Random(seed)
    program = Generator(random).generate()
    racy = random.random() < 0.15
    original = Spelling(program, Random(seed), racy=racy).unit()
    canonical = canonicalize(original)
    assert fingerprint(canonicalize(canonical)) == fingerprint(canonical), "not idempotent"
    if not racy:
        respelled = Spelling(program, random).unit()
        assert fingerprint(canonicalize(respelled)) == fingerprint(canonical), (
            "a respelling differs"
        )
    if (expected := _bits_if_valid(original)) is None:
        return Counter(refused=1)
    assert bits(canonical) == expected, "the canonical form computes other bits"
    counts = Counter(programs=1)
    for liberty in random.sample(LIBERTIES, mutants):
        mutant = Spelling(program, Random(seed), liberty, random, racy).unit()
        if loopy_text(mutant) == loopy_text(original):
            continue
        counts["mutants"] += 1
        if fingerprint(canonicalize(mutant)) == fingerprint(canonical):
            counts["merged"] += 1
            assert _bits_if_valid(mutant) in (expected, None), f"a wrong merge: {liberty}"
        elif random.random() < 0.1:
            assert compare(original, mutant).kind not in SAME_BITS, f"a wrong claim: {liberty}"
    return counts


def check_transformed(seed):
    """Assert that one random program, once transformed, keeps its bits in canonical form."""
    random = Random(seed)
    original = Spelling(Generator(random).generate(), random).unit()
    unit = transformed(original, random)
    if unit is original or (expected := _bits_if_valid(unit, refusals=(Exception,))) is None:
        return Counter()
    canonical = canonicalize(unit)
    assert fingerprint(canonicalize(canonical)) == fingerprint(canonical), "not idempotent"
    try:
        found = bits(canonical)
    except lp.LoopyError as error:
        if "for privatization" not in str(error):
            raise
        return Counter(refused=1)  # as it does the original, under other hash seeds
    assert found == expected, "the transformed kernel's form computes other bits"
    return Counter(transformed=1)


def _bits_if_valid(unit, refusals=(lp.LoopyError, RuntimeError, KeyError)):
    """`None` if loopy cannot generate code, which it then explains at length."""
    with (
        contextlib.suppress(*refusals),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        return bits(unit)
    return None


def mentions(node):
    """The variables in a statement, a loop or an expression: those read, and those written."""
    if isinstance(node, tuple):
        own = {node[1]} if node[:1] in (("name",), ("load",), ("slice",)) else set()
        return own.union(*(mentions(part)[0] for part in node if isinstance(part, tuple))), set()
    if isinstance(node, Statement):
        return mentions((node.target, node.value, *node.guards))[0], {node.target[1]}
    found = [mentions(item) for item in node.body]
    return set().union(*(read for read, _ in found)), set().union(*(wrote for _, wrote in found))


def shared(first, second):
    (read_a, wrote_a), (read_b, wrote_b) = mentions(first), mentions(second)
    return (wrote_a & read_b) | (wrote_b & read_a)


class Spelling:
    """`random` makes the fair choices and `reckless` the others. A `racy` kernel leaves the order
    of stores to its outputs to loopy, which goes by names.
    """

    def __init__(self, program, random, liberty=None, reckless=None, racy=False):
        self.program, self.random, self.racy = program, random, racy
        self.liberty, self.reckless = liberty, reckless
        self.names = self.choose_names()
        self.statements, self.priorities = [], []

    def dares(self, liberty, chance):
        return self.liberty == liberty and self.reckless.random() < chance

    def words(self, count):
        found = set()
        while len(found) < count:
            found.add("".join(self.random.choices(string.ascii_lowercase, k=3)) + "q")
        return self.random.sample(sorted(found), count)

    def choose_names(self):
        old = [*self.program.bounds, *self.program.temporaries, *self.program.rules, "v", "k"]
        names = dict(zip(old, self.words(len(old)), strict=True))
        for inames in self.program.ordered:
            new = sorted(names[iname] for iname in inames)
            if self.dares("inames", 0.8):
                self.reckless.shuffle(new)
            names.update(zip(inames, new, strict=True))
        return names

    def unit(self):
        self.block(self.program.body, ())
        rules = [
            lp.SubstitutionRule(
                self.names[name],
                (self.names["v"], self.names["k"]),
                self.expression(body, "+*", True),
            )
            for name, body in self.program.rules.items()
        ]
        options = lp.Options(enforce_variable_access_ordered="no_check" if self.racy else True)
        unit = kernel(
            [*rules, *self.instructions()],
            domains=self.domains() or ["{:}"],
            data=self.temporaries(),
            assumptions="n <= 3" if "n" in self.program.bounds.values() else "",
            options=options,
        )
        with warnings.catch_warnings(action="ignore"):
            for inames in self.priorities:
                unit = lp.prioritize_loops(unit, inames)
            unit = lp.tag_inames(unit, {self.names[k]: v for k, v in self.program.tags.items()})
            has_call = any(statement.value[0] == "callee" for statement, _ in self.statements)
            return lp.merge([unit, self.callee()]) if has_call else unit

    def callee(self):
        i, t = self.words(2)
        return lp.make_function(
            f"{{[{i}]: 0 <= {i} < 4}}",
            f"<> {t} = given[3 - {i}]\n made[{i}] = {t} * given[{i}]",
            [lp.GlobalArg("made, given", np.float64, (4,))],
            name="callee",
            target=lp.CTarget(),
        )

    def temporaries(self):
        found = []
        for place, (name, shape) in enumerate(self.program.temporaries.items()):
            single = self.program.is_mixed and not shape and place % 2
            dtype = np.float32 if single else np.float64
            space = lp.AddressSpace.PRIVATE
            found.append(lp.TemporaryVariable(self.names[name], dtype, shape, space))
        return self.random.sample(found, len(found))

    def domains(self):
        trees = []
        for iname, bound in self.program.bounds.items():
            name = self.names[iname]
            is_nested = bound in self.program.bounds
            upper = f"{name} <= {self.names[bound]}" if is_nested else f"{name} < {bound}"
            text = f"{{[{name}]: {' and '.join(self.random.sample([f'0 <= {name}', upper], 2))}}}"
            if is_nested:
                trees[-1].append(text)
            else:
                trees.append([text])
        return [text for tree in self.random.sample(trees, len(trees)) for text in tree]

    def block(self, items, inames):
        items = list(items)
        for _ in range(2 * len(items) - 2):
            n = self.random.randrange(len(items) - 1)
            clash = shared(items[n], items[n + 1])
            if not clash or (clash <= {"x", "y"} and self.dares("statements", 0.3)):
                items[n : n + 2] = items[n + 1], items[n]
        for item in items:
            if isinstance(item, Statement):
                self.statements.append((item, frozenset(self.names[name] for name in inames)))
                continue
            if len(item.priority) > 1:
                step = -1 if self.dares("priority", 0.8) else 1
                self.priorities.append(tuple(self.names[name] for name in item.priority[::step]))
            self.block(item.body, (*inames, *item.inames))

    def instructions(self):
        ids = self.words(len(self.statements))
        if self.liberty == "ids":
            self.reckless.shuffle(ids)
        is_chain = self.random.random() < 0.5 and not self.racy
        found = []
        for n, (statement, inames) in enumerate(self.statements):
            ignored = {"x", "y"} if self.racy else set()
            earlier = [m for m in range(n) if shared(self.statements[m][0], statement) - ignored]
            target, value = self.expression(statement.target), self.expression(statement.value)
            found.append(
                make_assignment(
                    (target,),
                    value,
                    id=ids[n],
                    depends_on=frozenset(ids[m] for m in (range(n)[-1:] if is_chain else earlier)),
                    depends_on_is_final=True,
                    within_inames=inames,
                    within_inames_is_final=True,
                    predicates=frozenset(map(self.expression, statement.guards)),
                )
            )
        return self.random.sample(found, len(found))

    def pair(self, kind, first, second, behind, in_rule):
        """Two operands, exchanged at random if loopy will print them as the whole of a chain."""
        whole = all(
            part[0] in _LEAVES and not (in_rule and part[0] == "name") for part in (first, second)
        )
        is_tagged = any(
            part[1] in self.program.tags for part in (first, second) if part[0] == "name"
        )
        is_fair = whole and not is_tagged and kind not in behind
        operands = (
            self.expression(first, behind + kind, in_rule),
            self.expression(second, behind + kind, in_rule),
        )
        exchange = (self.random.random() < 0.5 and is_fair) != self.dares("operands", 0.15)
        return operands[::-1] if exchange else operands

    def expression(self, node, behind="", in_rule=False):
        """`behind` has the operators into whose chains loopy may splice this node."""
        kind, *parts = node

        def inner(part, behind=""):
            return self.expression(part, behind, in_rule)

        match kind:
            case "name":
                return p.Variable(self.names[parts[0]])
            case "number":
                is_float = isinstance(parts[0], float)
                return parts[0] * (1 + 2**-20) if is_float and self.dares("leaf", 0.1) else parts[0]
            case "load":
                index = tuple(inner(part, "+" * in_rule) for part in parts[1:])
                name = p.Variable(self.names.get(parts[0], parts[0]))
                return p.Subscript(name, index[::-1] if self.dares("leaf", 0.1) else index)
            case "slice":
                swept = (p.Variable(self.names[parts[1]]),)
                return SubArrayRef(
                    swept, p.Subscript(p.Variable(self.names.get(parts[0], parts[0])), swept)
                )
            case "+" | "*":
                operands = self.pair(kind, *parts, kind * (kind in behind), in_rule)
                return (p.Sum if kind == "+" else p.Product)(operands)
            case "-":
                first, second = parts[::-1] if self.dares("leaf", 0.1) else parts
                return p.Sum((inner(first, "+"), inner(("neg", second))))
            case "neg":
                free = "*" not in behind and not self.program.is_mixed
                return p.Product((-1, inner(parts[0], "" if free else "*")))
            case "/":
                return p.Quotient(*map(inner, parts))
            case "square":
                return p.Power(inner(parts[0], "*"), 2)
            case "cast":
                return TypeCast(np.float64, inner(parts[0], behind))
            case "sin" | "callee":
                return p.Call(p.Variable(kind), (inner(parts[0]),))
            case "if":
                return p.If(*map(inner, parts))
            case "rule":
                arguments = tuple(inner(part, "+*") for part in parts[1:])
                return p.Call(p.Variable(self.names[parts[0]]), arguments)
            case "reduce":
                inames = self.random.sample([self.names[name] for name in parts[1]], len(parts[1]))
                body = inner(parts[2], "+" if parts[0] == "sum" else "*")
                return Reduction(parts[0], tuple(inames), body)
            case "and" | "or":
                operands = tuple(map(inner, parts))[
                    :: 1 if self.random.random() < 0.5 or in_rule else -1
                ]
                return (p.LogicalAnd if kind == "and" else p.LogicalOr)(operands)
        left, right = map(inner, parts)
        is_plain = not any(name in self.program.tags for name in mentions(node)[0])
        if self.random.random() < 0.5 and is_plain:
            return p.Comparison(right, {"<": ">", "!=": "!="}[kind], left)
        return p.Comparison(left, kind, right)
