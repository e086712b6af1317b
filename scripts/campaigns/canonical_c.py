"""Holds canonical C to its promises on random programs, with gcc as the judge.

    python scripts/campaigns/canonical_c.py [--programs N] [--hazards N] [--sets N] [--kernels N]
                                            [--damaged N] [--seed N]

For each program, a respelling has the same canonical form, that form computes the same bits as the
program, and so does any mutant that shares it. One program in 4 also checks idempotence, and one in
20 `keep`, `entry_points` and `compare`. Programs with undeclared macros and guarded conditions must
keep their values and gain no floating-point trap. Programs with directives, OpenMP clauses,
struct fields and static names in any order are held to the first three promises. OpenCL kernels
that compare as equal must give equal bits on pocl. Damaged programs must not crash the front end,
and what compiled before must compile after. Exits 1 on any fault.
"""

import argparse
import sys
from collections import Counter

from support.c_checks import check_damaged, check_hazards, check_kernels, check_programs, check_sets

BATCH = 250


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--programs", type=int, default=100_000)
    parser.add_argument("--hazards", type=int, default=20_000)
    parser.add_argument("--sets", type=int, default=20_000)
    parser.add_argument("--kernels", type=int, default=500)
    parser.add_argument("--damaged", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    options = parser.parse_args()
    counts = Counter(faults=0)
    for check, number in (
        (check_programs, options.programs),
        (check_hazards, options.hazards),
        (check_sets, options.sets),
        (check_kernels, options.kernels),
        (check_damaged, options.damaged),
    ):
        seeds = range(options.seed, options.seed + number)
        for start in range(0, number, BATCH):
            for seed, what, texts in check(seeds[start : start + BATCH], counts):
                counts["faults"] += 1
                print(f"seed {seed}: {what}", *texts, sep="\n--------\n", flush=True)
            print(dict(counts), end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr)
    print(", ".join(f"{number} {what}" for what, number in counts.items()))
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
