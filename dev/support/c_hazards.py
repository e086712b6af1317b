"""Random C functions that use the macros of a preamble, and guard what would trap."""

import tempfile

from support import c_code

#: Each variable that a macro mentions is also a global, so a renamed local changes the value.
PREAMBLE = """
#include <fenv.h>
#include <math.h>
#include <stdio.h>
double x = 0.5, y = 0.25, u = 2.5, v = -1.5, t0 = 3, p2 = 7; int n = 4, k = 6;
#define TWICE (2 * n)
#define at(i) ((i) * k + u)
#define SCALED(z) ((z) / t0 + p2)
#define LOOSE 1 + v
#define HALF(z) z / 2
#define LENGTH(z) sizeof #z
#define BUMP v += 1
"""
MACROS = ["TWICE", "at(n)", "SCALED(u)", "(LOOSE) * u", "u * LOOSE", "HALF(v + u)", "LENGTH(u+v)"]
CONDITIONS = [
    *("x < 1e100", "x * x > y", "y > -1e100", "y + y < x", "x - y > 0", "x / 0.25 > 1", "y != 0"),
    *("x == x", "x > 0", "y > 0", "x < 1", "x < y", "fabs(y) < 1", "!isnan(y)", "(double) n < x"),
    *("n", "n > 1", "k != n", "n + k < 3", "n < 2", "n * 1e308 > 1", "!x", "(n ? x : y) > 0"),
]
DRIVER = r"""
int main(void) {
  double reals[] = {0.3, -2, 0, 1e200, 1.7e308, INFINITY, NAN};
  for (unsigned f = 0; f < sizeof functions / sizeof *functions; ++f) {
    double sum = 0;
    for (int run = 0; run < 7 * 7 * 3; ++run) {
      feclearexcept(FE_ALL_EXCEPT);
      double value = functions[f](run % 3, run % 2, reals[run / 3 % 7], reals[run / 21]);
      putchar(fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO) ? '1' : '0');
      sum = 0.99 * sum + value;
    }
    printf(" %a\n", sum);
  }
}
"""


def pair(rng):
    """A function, and the same with conditions shuffled and names traded, whatever that does."""
    chains = [
        [rng.choice(CONDITIONS) for _ in range(rng.randint(2, 3))] for _ in range(rng.randint(1, 2))
    ]
    operators = rng.sample([" && ", " || "], 2)
    term = rng.choice(MACROS) if rng.random() < 0.4 else "u - v"
    step = "BUMP;" if rng.random() < 0.1 else ""

    def text(u, v):
        condition = operators[0].join(f"({operators[1].join(chain)})" for chain in chains)
        return (
            f"double f(int n, int k, double x, double y) {{ double {u} = n + 0.5, {v} = k - 3.5; "
            f"{step} return 100 * ({condition}) + ({term}) + {u} * 2 - {v}; }}"
        )

    original = text("u", "v")
    for shuffled in chains, *chains:
        if rng.random() < 0.5:
            rng.shuffle(shuffled)
    return original, text(*rng.sample("uv", 2))


def outcomes(texts):
    """For each text, a digest of its values, and a bit for each input on which it would trap."""
    names = [f"f_{number}" for number in range(len(texts))]
    functions = map("#undef f\n#define f {}\n{}\n".format, names, texts)
    table = f"#undef f\ndouble (*functions[])(int, int, double, double) = {{{', '.join(names)}}};"
    with tempfile.TemporaryDirectory() as folder:
        output = c_code.output_of(PREAMBLE + "".join(functions) + table + DRIVER, folder, "-w")
    return [(value, int(traps, 2)) for traps, value in map(str.split, output.splitlines())]
