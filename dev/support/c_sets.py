"""Random C with what generators emit from sets: directives, clauses, fields and static names.

Each program is spelled three times: as made, shuffled where that surely means nothing, and with
one more change made blindly.
"""

import copy
import random
import re
import tempfile

from support import c_code

HEADERS = ["math.h", "stdint.h", "stddef.h", "float.h", "limits.h", "stdlib.h"]
STATICS = ["g", "h", "table", "weights", "s0", "s1", "s2", "helper"]
#: Every `S` has the fields that `PLACES` names, but only the first keeps them all apart.
_APART = "long u, p; long a[3], b[3]; struct { long x, y; } in;"
TYPES = [
    f"typedef struct {{ {fields} long *q, *r; }} S;"
    for fields in (
        _APART,
        _APART.replace("long u, p;", "union { long u, p; };"),
        _APART.replace("struct", "union"),
        f"union {{ {_APART} }};",
    )
]
TYPES += [
    f"#if 0\n{TYPES[0]}\n#else\n{TYPES[3]}\n#endif",
    f"typedef union {{ {_APART} struct {{ long _[3], *q, *r; }}; }} S;",
]
FIELDS = ["u", "p", "a[n]", "b[1]", "in.x", "in.y"]
OTHER_PLACES = ["t->u", "t->p", "s->q[0]", "s->r[0]", "s[n].u", "s[1].p", "s->a[1]", "*d", "own.u"]
COPIES = ["own = *s;", "*t = own;", "s->in = t[1].in;", "s = t;", "n = 1 - n;", "s->q = &own.p;"]
DRIVER = r"""
#include <stdio.h>
int main(void) {
  for (unsigned k = 0; k < sizeof functions / sizeof *functions; ++k) {
    unsigned long digest = 0;
    for (int run = 0; run < 8; ++run) digest = 31 * digest + functions[k](run);
    printf("%lx\n", digest);
  }
}
"""
#: The two pointers meet in some runs, as do the pointers in the struct and its own fields.
CALLER = """long entry(int run) {
  S m[3]; unsigned long digest = 0;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) { m[i].a[j] = i + j; m[i].b[j] = 7 * i - j; }
    m[i].u = 3 + i; m[i].p = 5 - i; m[i].in.x = 11 * i; m[i].in.y = i - 13;
    m[i].q = &m[0].p; m[i].r = run & 4 ? &m[0].p : &m[i].u;
  }
  digest = f(m, m + run % 2, &m[0].u, run / 2 % 2);
  for (int i = 0; i < 3; ++i)
    digest = 37 * digest + m[i].u + 3 * m[i].p + 5 * m[i].a[0] + 7 * m[i].a[1] + 11 * m[i].b[1]
      + 13 * m[i].in.x + 17 * m[i].in.y;
  return digest;
}
"""


class Program:
    """Lists of lines, in which `@0` is a static name and `{v}` a variable."""

    def __init__(self, rng):
        self.includes = [f"#include <{name}>" for name in rng.sample(HEADERS, rng.randint(0, 3))]
        self.defines = [f"#define NX {rng.randint(2, 5)}", "#define NY (NX + 1)", "#define NZ 7"]
        self.redefines = rng.choice([[], [], ["#undef NZ", "#define NZ 9"]])
        self.type = TYPES[0] if rng.random() < 0.5 else rng.choice(TYPES)
        self.helpers = [
            f"static long @0(long z) {{ return {rng.randint(2, 3)} * z + 1; }}",
            f"static long @1(long z) {{ return {rng.randint(2, 3)} * z + 1; }}",
            "static const long @2[2] = {4, 6};",
            f"static const long @3[2] = {{4, {rng.randint(6, 7)}}};",
        ]
        self.statics = rng.sample(STATICS, 4)
        self.used = [*self.statics]
        self.variables = ["v", "w", "e", "c"]
        self.sharing = {"firstprivate": [], "shared": [], "reduction": []}
        for name in "vwec":
            self.sharing[rng.choice([*self.sharing])].append(f"{{{name}}}")
        self.clauses = [*self.sharing]
        self.stores = [f"s->{name} = {_value(rng)};" for name in rng.sample(FIELDS, 3)]
        self.others = [_other(rng) for _ in range(rng.randint(2, 4))]
        self.path = ""

    def respelled(self, rng, *, statics):
        other = copy.deepcopy(self)
        free = [other.includes, other.defines, other.clauses, *other.sharing.values()]
        for lines in free + [other.stores] * (self.type == TYPES[0]) + [other.variables]:
            rng.shuffle(lines)
        if statics:
            rng.shuffle(other.helpers)
            other.statics = other.used = rng.sample(STATICS, 4)
            other.path = rng.choice(["", "/a/form.dsl", "b.dsl"])
        return other

    def mutated(self, rng):
        other, choice = copy.deepcopy(self), rng.random()
        if choice < 0.1:
            other.defines, other.redefines = other.defines + other.redefines, []
            rng.shuffle(other.defines)
        elif choice < 0.2:
            other.used = rng.choice([[1, 0, 2, 3], [0, 1, 3, 2]])
            other.used = [self.statics[n] for n in other.used]
        elif choice < 0.3:
            source = rng.choice([names for names in other.sharing.values() if names])
            rng.choice([*other.sharing.values()]).append(source.pop())
        elif choice < 0.55:
            rng.shuffle(other.stores)
        else:
            lines = other.stores + other.others
            n = rng.randrange(len(lines) - 1)
            lines[n : n + 2] = lines[n + 1], lines[n]
            other.stores, other.others = lines[:3], lines[3:]
        return other

    def __str__(self):
        clauses = [
            f"{name}({'+: ' * (name == 'reduction')}{', '.join(self.sharing[name])})"
            for name in self.clauses
            if self.sharing[name]
        ]
        mark = [f'#line {len(self.path)} "{self.path}"'] if self.path else []
        body = [
            "long {v} = 1, {w} = 2, {e} = 3, {c} = 4; S own = *t;",
            *mark,
            f"#pragma omp parallel num_threads(1) {' '.join(clauses)}",
            "{{ {v} += 3; {w} += 5; {e} += 7; {c} += 9; }}",
            *self.stores,
            *self.others,
            "return {v} + 3 * {w} + 5 * {e} + 7 * {c} + own.u + 3 * own.p + NY * NZ"
            " + @0(1) + 3 * @1(2) + @2[0] * @3[1];",
        ]
        text = "\n".join(body).format(**dict(zip("vwec", self.variables, strict=True)))
        lines = [*self.includes, *self.defines, *self.redefines, self.type, *mark]
        lines += [_named(helper, self.statics) for helper in self.helpers]
        lines += ["long f(S *s, S *t, long *d, int n) {", _named(text, self.used), "}", ""]
        return "\n".join(lines)


def _named(text, names):
    return re.sub(r"@(\d)", lambda match: names[int(match[1])], text)


def _value(rng):
    return rng.choice(["{v}", "{w} + n", "NX", "@0({e})", "@1({c})", "@2[1]", "@3[1]", "21"])


def _other(rng):
    if rng.random() < 0.2:
        return rng.choice(COPIES)
    target, source = (rng.choice([*OTHER_PLACES, *(f"s->{f}" for f in FIELDS)]) for _ in range(2))
    return f"{target} {rng.choice(['=', '+='])} {rng.choice([f'2 * {source}', _value(rng)])};"


def spellings(seed):
    """A program; the same for any reader; the same as a whole program; and a mutant of that."""
    rng = random.Random(seed)
    program = Program(rng)
    whole = program.respelled(rng, statics=True)
    return [*map(str, (program, program.respelled(rng, statics=False), whole, whole.mutated(rng)))]


def results(sources):
    """A digest of what each source computes, all from one run of the compiler."""
    text = "".join(f"#include <{name}>\n" for name in HEADERS)
    for number, source in enumerate(sources):
        private = ("S", "f", "entry", *STATICS)
        text += "".join(f"#undef {name}\n#define {name} {name}_{number}\n" for name in private)
        text += (
            f"#undef NX\n#undef NY\n#undef NZ\n{source}\n#ifndef NZ\n#define NZ 0\n#endif\n{CALLER}"
        )
    table = ", ".join(f"entry_{number}" for number in range(len(sources)))
    text += f"long (*functions[])(int) = {{{table}}};"
    with tempfile.TemporaryDirectory() as folder:
        return c_code.output_of(text + DRIVER, folder, "-w", "-fopenmp").split()
