"""Random C functions, with respellings that must not matter and mutations that may.

It has its own, coarser idea of which statements are independent, and shares no code with the
canonical form. Every program is free of undefined behaviour, however `b` and `c` overlap.
"""

import dataclasses
import random
from dataclasses import dataclass, field

SIZE = 4
#: Few names, so that they shadow each other; some are also a field, a label, a library function
#: or a name that the canonical form gives.
NAMES = "x y z w k m u t0 t1 t9 t10 p0 p1 i0 s0 re done cos static_ simd".split()  # noqa: SIM905
PRELUDE = {
    "total": "extern double total;",
    "tick": "double tick(double);",
    "twice": "static double twice(double z) { return z + z; }",
    "pair": "struct pair { double re, x; };",
    "LARGER": "#define LARGER(A, B) ((A) > (B) ? (A) : (B))",
    "BUMP": "#define BUMP(A) do { A += 1.5; } while (0)",
}


@dataclass(eq=False)
class Variable:
    kind: str  # "real", "integer", "counter", "array", "pointer" or "struct"
    shared: bool = False  # a pointer may reach it, or what it points to


@dataclass(frozen=True)
class Code:
    """Text with a `{}` for each part: variables, other code, or blocks as lists."""

    text: str
    parts: tuple = ()
    commutes: bool = False
    #: A statement's own doings.
    declares: Variable | None = None
    writes: tuple = ()
    barrier: bool = False


@dataclass
class Effects:
    cells: dict = field(default_factory=dict)  # by variable: {cell or None: is it written}
    barrier: bool = False


def generate(rng):
    return _Generator(rng).function()


class _Generator:
    def __init__(self, rng):
        self.rng = rng
        self.scope = [
            Variable("array", shared=rng.random() < 0.3),
            *(Variable("pointer", True), Variable("pointer", True)),
            *(Variable("counter"), Variable("real"), Variable("real")),
        ]

    def function(self):
        parameters = tuple(self.scope)
        head = (
            "void f(double *restrict {}, double *{}, double *{}, int {}, double {}, double {}) {}"
        )
        body = self.block(self.rng.choice([2, 2, 3, 3, 3, 4, 7]), 0, False)
        if any("goto" in getattr(code, "text", "") for code in _walk(body)):
            last = self.assign(self.element(parameters[1]), "=", parameters[4])
            body += [Code("done:;", barrier=True), last]
        return Code(head, (*parameters, body))

    def pick(self, *kinds):
        found = [variable for variable in self.scope if variable.kind in kinds]
        return self.rng.choice(found[-4:] if self.rng.random() < 0.5 else found)

    def block(self, length, depth, in_loop):
        outer = len(self.scope)
        statements = []
        for _ in range(length):
            statements += self.statements(depth, in_loop)
        reals = [variable for variable in self.scope[outer:] if variable.kind == "real"]
        for variable in reals[-2:]:  # so that most values show in the result
            statements.append(self.assign(self.element(self.scope[0]), "+=", variable))
        del self.scope[outer:]
        return statements

    def statements(self, depth, in_loop):
        choice = self.rng.random()
        if choice < 0.3:
            return self.declaration()
        if choice < 0.7 or depth == 2:
            return [self.assign(self.place(), self.rng.choice(["=", "=", "+=", "*="]), self.real())]
        if choice < 0.9:
            return [self.compound(depth + 1, in_loop)]
        return [self.unusual(in_loop)]

    def assign(self, place, op, value):
        return Code(f"{{}} {op} {{}};", (place, value), writes=(place,))

    def declare(self, text, variable, *parts):
        self.scope.append(variable)
        return Code(text, (variable, *parts), declares=variable, writes=(variable,))

    def declaration(self):
        rng, value = self.rng, self.real()
        choice, shared = rng.random(), rng.random() < 0.2
        if choice < 0.35:
            return [self.declare("double {} = {};", Variable("real", shared), value)]
        if choice < 0.5:  # equal values, which only their uses tell apart
            return [self.declare("double {} = {};", Variable("real"), value) for _ in range(2)]
        if choice < 0.62:
            variable = Variable("real", shared)
            return [self.declare("double {};", variable), self.assign(variable, "=", value)]
        if choice < 0.74:
            return [self.declare("double {}[4] = {{{}, 2.0}};", Variable("array", shared), value)]
        if choice < 0.82:
            return [self.declare("int {} = {};", Variable("integer"), self.integer())]
        if choice < 0.87:
            return [self.declare("struct pair {} = {{{}, 0.5}};", Variable("struct", True), value)]
        target = rng.choice([v for v in self.scope if v.shared and v.kind in ("array", "pointer")])
        return [self.declare("double *{} = {};", Variable("pointer", True), target)]

    def compound(self, depth, in_loop):
        rng = self.rng
        choice, length = rng.random(), rng.choice([1, 1, 2, 3])
        if choice < 0.45:
            counter, limit = Variable("counter"), rng.choice([Code("3"), self.scope[3]])
            self.scope.append(counter)
            body = self.block(length, depth, True)
            self.scope.pop()
            text, parts = "for (int {} = 0; {} < {}; ++{}) {}", (counter, counter, limit, counter)
            return Code(text, (*parts, body), declares=counter)
        if choice < 0.55:
            return Code("{}", (self.block(length, depth, in_loop),))
        if choice < 0.62:
            cases = [self.block(1, depth, in_loop) for _ in range(2)]
            text = "switch ({}) {{ case 0: {} case 1: {} }}"
            return Code(text, (self.pick("counter", "integer"), *cases), barrier=True)
        parts = (self.condition(), self.block(length, depth, in_loop))
        if choice < 0.8:
            return Code("if ({}) {}", parts)
        return Code("if ({}) {} else {}", (*parts, self.block(1, depth, in_loop)))

    def unusual(self, in_loop):
        rng, choice = self.rng, self.rng.randrange(6)
        shared = [v for v in self.scope if v.shared and v.kind == "real"]
        integers = [v for v in self.scope if v.kind == "integer"]
        if choice == 0 and shared:
            place = Code("*(&{} + 0)", (rng.choice(shared),))
            return self.assign(place, "-=", self.real())
        if choice <= 1 and integers:
            return self.assign(rng.choice(integers), "=", self.integer())
        if choice <= 2:
            jump = (
                rng.choice(["break", "continue"])
                if in_loop
                else rng.choice(["return", "goto done"])
            )
            return Code(f"if ({{}}) {jump};", (self.condition(),), barrier=True)
        if choice == 5:
            return self.assign(self.pick("pointer"), "=", rng.choice(self.scope[1:3]))
        if choice == 3:
            return Code("BUMP(total);", barrier=True)
        return Code("{} = tick({}) * tick(2.0);", (self.pick("real"), self.real(1)), barrier=True)

    def place(self):
        choice = self.rng.random()
        if choice < 0.05:
            return Code("total")
        variable = self.pick("real", "struct") if choice < 0.4 else self.pick("array", "pointer")
        return self.element(variable)

    def element(self, variable):
        if variable.kind == "real":
            return variable
        if variable.kind == "struct":
            return Code("{}." + self.rng.choice(["re", "x"]), (variable,))
        if self.rng.random() < 0.6:
            return Code("{}[{}]", (variable, Code(str(self.rng.randrange(SIZE)))))
        index = self.pick("counter", "integer")
        if self.rng.random() < 0.5:
            index = Code("{} + {}", (index, Code("1")), commutes=True)
        return Code("{}[{}]", (variable, index))

    def integer(self):
        """From 0 to 2, like every counter."""
        step = Code(str(self.rng.randint(1, 2)))
        return Code("{} % 3", (Code("({} + {})", (self.pick("counter", "integer"), step), True),))

    def real(self, depth=0):
        rng, choice = self.rng, self.rng.random()
        if depth >= 2 or choice < 0.35 + 0.35 * depth:
            return Code(rng.choice(["0.1", "3.0", "-0.7"])) if rng.random() < 0.15 else self.place()
        operands = self.real(depth + 1), self.real(depth + 1)
        if choice < 0.92:
            op = rng.choice("+*+*-/")
            return Code(f"({{}} {op} {{}})", operands, commutes=op in "+*")
        text = rng.choice(["fmax({}, {})", "LARGER({}, {})", "(twice({}) - {})", "(-({}) - {})"])
        return Code(text, operands)

    def condition(self):
        rng, choice = self.rng, self.rng.random()
        if choice < 0.5:
            return Code("{} < {}", (self.real(1), self.real(1)))
        count = self.pick("counter", "integer")
        if choice < 0.65:
            return Code("{} && {}", (count, Code("6 / {} > 3", (count,))))
        plain = [v for v in self.scope if v.kind == "real"]
        parts = Code("{} > 0.2", (rng.choice(plain),)), Code("{} != {}", (count, Code("1")), True)
        return Code(f"{{}} {rng.choice(['&&', '||'])} {{}}", parts, commutes=True)


def _walk(code):
    yield code
    for part in code if isinstance(code, list) else getattr(code, "parts", ()):
        yield from _walk(part)


def _touch(effects, place, write):
    variable = place if isinstance(place, Variable) else (place.parts or [None])[0]
    if not isinstance(variable, Variable) or variable.shared:
        cells = effects.cells.setdefault("memory", {})
        cells[None] = write or cells.get(None, False)
    if isinstance(variable, Variable):
        index = place.parts[1] if getattr(place, "text", "") == "{}[{}]" else None
        cell = index.text if isinstance(index, Code) and not index.parts else None
        cells = effects.cells.setdefault(variable, {})
        cells[cell] = write or cells.get(cell, False)


def _effects(statement):
    effects = Effects()
    pending = [statement]
    while pending:
        code = pending.pop()
        if isinstance(code, list):
            pending += code
        elif isinstance(code, Variable) or code.text in ("total", "{}[{}]"):
            _touch(effects, code, False)
            pending += getattr(code, "parts", ())[1:]
        else:
            effects.barrier |= code.barrier
            if "twice" in code.text:
                _touch(effects, Code("total"), False)
            for place in code.writes:
                _touch(effects, place, True)
            pending += code.parts
    for variable, cells in effects.cells.items():
        if None in cells:
            effects.cells[variable] = {None: any(cells.values())}
    return effects


def _independent(first, second):
    return not (first.barrier or second.barrier) and not any(
        (write or other_write) and (cell == other or None in (cell, other))
        for variable, cells in first.cells.items()
        for cell, write in cells.items()
        for other, other_write in second.cells.get(variable, {}).items()
    )


def respell(code, rng):
    """Swaps independent neighbours, commuting operands and the sides of comparisons."""
    if isinstance(code, Variable):
        return code
    if isinstance(code, Code):
        parts = [respell(part, rng) for part in code.parts]
        if code.commutes:
            rng.shuffle(parts)
        if code.text == "{} < {}" and rng.random() < 0.5:
            return Code("{} > {}", tuple(parts[::-1]))
        return dataclasses.replace(code, parts=tuple(parts))
    pairs = [(respell(statement, rng), _effects(statement)) for statement in code]
    for _ in range(len(pairs) * (len(pairs) - 1)):
        n = rng.randrange(len(pairs) - 1)
        if _independent(pairs[n][1], pairs[n + 1][1]):
            pairs[n], pairs[n + 1] = pairs[n + 1], pairs[n]
    return [statement for statement, _ in pairs]


def mutate(function, rng):
    """One small change, made with no regard to what it does; the program still compiles."""
    sites = list(_walk(function))[1:]
    blocks = [site for site in sites if isinstance(site, list) and len(site) > 1]
    if rng.random() < 0.6:
        block = rng.choice(blocks)
        n = rng.randrange(len(block) - 1)
        if block[n].declares not in _walk(block[n + 1]):
            return _replace(function, block, [*block[:n], block[n + 1], block[n], *block[n + 2 :]])
    sites = [site for site in sites if isinstance(site, Code)]
    rng.shuffle(sites)
    changes = ((site, _changed(site, rng)) for site in sites)
    return next((_replace(function, old, new) for old, new in changes if new), function)


def _changed(code, rng):
    if code.text.isdigit() or code.text == "0.1":
        return Code("0.10000000000000002" if code.text == "0.1" else str(int(code.text == "0")))
    if code.text not in ("({} + {})", "({} * {})", "({} - {})", "({} / {})", "{} && {}", "{} < {}"):
        return None
    left, right = code.parts
    if getattr(left, "text", "") == code.text:
        return Code(code.text, (left.parts[0], Code(code.text, (left.parts[1], right))))
    return Code(code.text, rng.choice([(right, left), (left, left)]))


def _replace(code, old, new):
    if code is old:
        return new
    if isinstance(code, list):
        return [_replace(statement, old, new) for statement in code]
    if isinstance(code, Code):
        return dataclasses.replace(code, parts=tuple(_replace(p, old, new) for p in code.parts))
    return code


def source(function, seed):
    """The text, with names, blanks and comments that depend on the seed."""
    rng, names = random.Random(seed), {}

    def christen(variable, neighbours):
        taken = {names.get(other) for other in neighbours if isinstance(other, Variable)}
        free = [name for name in NAMES if name not in taken] or [f"v{len(names)}"]
        names[variable] = rng.choice(free[:3] if rng.random() < 0.5 else free)

    def spell(code, siblings=()):
        if isinstance(code, Variable):
            return names[code]
        if isinstance(code, Code):
            return code.text.format(*(spell(part, siblings) for part in code.parts))
        lines, siblings = [], list(siblings)
        for n, statement in enumerate(code):
            if statement.declares:
                christen(statement.declares, [*siblings, *_walk(code[n:])])
                siblings.append(statement.declares)
            lines.append(spell(statement) + rng.choice(["\n", "\n", " ", " /* x; */\t", "// }\n"]))
        return "{\n" + "".join(lines) + "}"

    parameters = function.parts[:-1]
    for parameter in parameters:
        christen(parameter, parameters)
    text = spell(function, parameters)
    macros = [line for word, line in PRELUDE.items() if word in text and line[0] == "#"]
    others = [line for word, line in PRELUDE.items() if word in text and line[0] != "#"]
    rng.shuffle(others)
    return "\n".join([*macros, *others, text, ""])
