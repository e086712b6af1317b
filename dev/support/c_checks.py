"""Checks canonical C on random and on damaged programs, with gcc as the judge."""

import random
import re
import subprocess
import tempfile
from pathlib import Path

import spmdcache
from spmdcache.languages.c import Rules, form_of
from spmdcache.languages.canonical import for_comparison
from support import c_hazards, c_programs, c_sets, opencl

SAME_BITS = ("identical", "formatting", "rename", "statement-order", "operand-order")
KEY = Rules(as_key=True, is_whole=True)
GCC = ["gcc", "-std=gnu11", "-O0", "-ffp-contract=off", "-w"]
LIBRARY = "double fmax(double, double);\n"
DRIVER = r"""
int printf(const char *, ...);
double total;
double tick(double x) { return total = 0.75 * total + x; }
int main(void) {
  for (unsigned k = 0; k < sizeof functions / sizeof *functions; ++k) {
    unsigned long long digest = 0;
    for (int run = 0; run < 12; ++run) {
      union { double real; unsigned long long bits; } m[13];
      for (int i = 0; i < 12; ++i) m[i].real = ((i * 7 + run * 5) % 11 - 4.7) / 3.1;
      double *a = &m[0].real, *b = a + 4, *c = b + (run % 4 == 3 ? 4 : run % 4);
      total = 0.3;
      functions[k](a, b, c, run % 3, 1.3 - 0.37 * run, 0.21 * run - 0.9);
      m[12].real = total;
      for (int i = 0; i < 13; ++i) {
        digest = (digest ^ (m[i].real == m[i].real ? m[i].bits : 1)) * 0x9e3779b97f4a7c15;
        digest ^= digest >> 29;
      }
    }
    printf("%llx\n", digest);
  }
}
"""
JUNK = [
    *"( ) { } [ ] ; , * & - ? : = . -> ++ && # ## \\ ' \" /* // 0x 1e 08 T N x sizeof".split(),  # noqa: SIM905
    *("int", "const", "static", "volatile", "typedef", "struct", "enum", "extern", "else", "case"),
    *("default:", "done:", "(T)", "(int)"),
    *("goto done;", "switch (1)", "do", "while (0)", "enum { x };", "typedef int y;", "double z;"),
    *("__attribute__((unused))", "_Alignas(16)", "\n#pragma omp simd\n", "\n#define x y\n"),
    *("\n#if 1\n", "\n#endif\n", "\n#if 0\n;\n#endif\n", '\n#include "stdio.h"\n', "\n", "\0", "é"),
]


def results(sources):
    """A digest of what each source's `f` computes, all from one run of the compiler."""
    private = ("f", "twice", "pair", "s0", "s1")
    text = LIBRARY
    for number, source in enumerate(sources):
        text += "".join(f"#undef {name}\n#define {name} {name}_{number}\n" for name in private)
        text += source
    table = ", ".join(f"f_{number}" for number in range(len(sources)))
    text += f"void (*functions[])(double *, double *, double *, int, double, double) = {{{table}}};"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "batch")
        command = [*GCC, "-xc", "-", "-o", program, "-lm"]
        subprocess.run(command, input=text + DRIVER, text=True, check=True)
        return subprocess.check_output([program], text=True, timeout=600).split()


def check_programs(seeds, counts):
    """Yields each fault as (seed, what, the texts that show it)."""
    claims = []
    for seed in seeds:
        rng = random.Random(seed)
        function = c_programs.generate(rng)
        original = c_programs.source(function, rng.random())
        respelled = c_programs.source(c_programs.respell(function, rng), rng.random())
        mutant = c_programs.source(c_programs.mutate(function, rng), rng.random())
        canonical = spmdcache.canonicalize(original)
        if canonical == original:
            yield seed, "not understood", [original]
        if spmdcache.canonicalize(respelled) != canonical:
            yield seed, "a respelling has another form", [original, respelled]
        if seed % 4 == 1 and spmdcache.canonicalize(canonical) != canonical:
            yield seed, "not idempotent", [original, canonical]
        equals = {"the canonical form computes other bits": canonical}
        if spmdcache.canonicalize(mutant) == canonical:
            counts["mutants merged"] += 1
            equals["a mutant that computes other bits merged"] = mutant
        if seed % 20 == 0:
            keep = rng.sample(c_programs.NAMES[:6], 3)
            kept = spmdcache.canonicalize(original, keep=keep, entry_points=["f"])
            equals[f"keeping {keep} changes the bits"] = kept
            if (kind := spmdcache.compare(original, respelled).kind) not in SAME_BITS:
                yield seed, f"a respelling is called {kind}", [original, respelled]
            if (kind := spmdcache.compare(original, mutant).kind) in SAME_BITS:
                equals[f"a mutant that computes other bits is called {kind}"] = mutant
        claims += [(seed, what, [original, text]) for what, text in equals.items()]
        counts["programs"] += 1
    yield from _broken(claims, results)


def check_hazards(seeds, counts):
    """The same for programs with undeclared macros and with guards against traps."""
    claims = []
    for seed in seeds:
        original, rearranged = c_hazards.pair(random.Random(seed))
        canonical = spmdcache.canonicalize(original)
        if spmdcache.canonicalize(canonical) != canonical:
            yield seed, "not idempotent", [original, canonical]
        claims.append((seed, "the canonical form has other values or traps", original, canonical))
        keys = {form_of(text, Rules(as_key=True)).text for text in (original, rearranged)}
        if len(keys) == 1:
            counts["hazards merged"] += 1
            what = "texts with other values or traps have one key"
            claims += [(seed, what, original, rearranged), (seed, what, rearranged, original)]
        counts["hazards"] += 1
    texts = list(dict.fromkeys(text for claim in claims for text in claim[2:]))
    outcomes = dict(zip(texts, c_hazards.outcomes(texts), strict=True))
    for seed, what, first, second in claims:
        (values, traps), (new_values, new_traps) = outcomes[first], outcomes[second]
        if values != new_values or new_traps & ~traps:
            yield seed, what, [first, second]


def check_sets(seeds, counts):
    """The same for directives, OpenMP clauses, fields, and the static names of a whole program."""
    claims = []
    for seed in seeds:
        original, respelled, whole, mutant = c_sets.spellings(seed)
        canonical = spmdcache.canonicalize(original)
        if spmdcache.canonicalize(respelled) != canonical:
            yield seed, "a respelling has another form", [original, respelled]
        if seed % 4 == 1 and spmdcache.canonicalize(canonical) != canonical:
            yield seed, "not idempotent", [original, canonical]
        if seed % 4 == 2 and (kind := spmdcache.compare(original, respelled).kind) not in SAME_BITS:
            yield seed, f"a respelling is called {kind}", [original, respelled]
        claims.append((seed, "the canonical form computes other bits", [original, canonical]))
        keys = [form_of(text, KEY).text for text in (original, whole, mutant)]
        if keys[0] != keys[1]:
            yield seed, "one program has two keys", [original, whole]
        if keys[0] == keys[2]:
            counts["sets merged"] += 1
            claims.append((seed, "a mutant that computes other bits merged", [original, mutant]))
        counts["sets"] += 1
    yield from _broken(claims, c_sets.results)


def check_kernels(seeds, counts):
    """The same for OpenCL, on pocl, with the fused products and sums that it makes by default."""
    claims = []
    for seed in seeds:
        original, renamed, swapped = opencl.spellings(seed)
        form, kind = for_comparison(original), spmdcache.compare(original, swapped).kind
        if for_comparison(renamed) != form:
            yield seed, "a renaming has another form", [original, renamed]
        if (for_comparison(swapped) == form) != (kind in SAME_BITS):
            yield seed, f"strict mode does not agree that the kind is {kind}", [original, swapped]
        if kind in SAME_BITS:
            counts["kernels merged"] += 1
            claims.append((seed, f"a kernel with other bits is called {kind}", [original, swapped]))
        counts["kernels"] += 1
    yield from _broken(claims, opencl.results)


def _broken(claims, run):
    """The claims whose texts do not all compute the same."""
    texts = list(dict.fromkeys(text for claim in claims for text in claim[2]))
    digests = dict(zip(texts, run(texts), strict=True))
    return [claim for claim in claims if len({digests[text] for text in claim[2]}) > 1]


def damage(text, rng):
    pieces = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        between = [n + 1 for n, piece in enumerate(pieces) if piece in ";{}"]
        at = rng.choice(between) if rng.random() < 0.5 else rng.randrange(len(pieces))
        new = rng.choice(
            [[], [f" {rng.choice(JUNK)} "], [f" {rng.choice(JUNK)} "], pieces[at:][:9]]
        )
        pieces[at : at + rng.choice([0, 0, 1])] = new
    return "".join(pieces)


def rejected(texts):
    """Which of the texts gcc finds an error in."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{number}.c" for number in range(len(texts))]
        for name, text in zip(names, texts, strict=True):
            Path(folder, name).write_text(LIBRARY + text, encoding="utf-8")
        run = subprocess.run([*GCC, "-fsyntax-only", *names], cwd=folder, capture_output=True)
    return {texts[int(n)] for n in re.findall(rb"^(\d+)\.c:[\d:]+ error", run.stderr, re.MULTILINE)}


def check_damaged(seeds, counts):
    changed = []
    for seed in seeds:
        rng = random.Random(seed)
        sound = (
            c_sets.Program(rng)
            if seed % 5 == 0
            else c_programs.source(c_programs.generate(rng), seed)
        )
        text = damage(str(sound), rng)
        counts["damaged"] += 1
        try:
            if seed % 5 == 1:
                for_comparison(damage(opencl.spellings(seed)[0], rng))
                for_comparison(f'extern "C" __global__ {text}')
            result = spmdcache.canonicalize(text)
            if result != text and spmdcache.canonicalize(result) != result:
                yield seed, "not idempotent", [text, result]
        except Exception as error:
            yield seed, f"crashed with {error!r}", [text]
            continue
        if result != text:
            changed.append((seed, text, result))
    counts["damaged but understood"] += len(changed)
    invalid = rejected([result for _, _, result in changed]) if changed else set()
    suspects = [case for case in changed if case[2] in invalid]
    invalid = rejected([text for _, text, _ in suspects]) if suspects else set()
    for seed, text, result in suspects:
        if text not in invalid:
            yield seed, "valid C became invalid", [text, result]
