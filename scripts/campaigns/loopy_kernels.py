"""Check the canonical form of random loopy kernels against loopy and the C compiler.

    python scripts/campaigns/loopy_kernels.py --minutes 10 [--first SEED]

Each seed is one program: a respelling must give the same form, the form must compute the same
bits, also after random transformations, and no mutant that computes other bits may merge with it.
Exits 1 if a seed fails.
"""

import argparse
import itertools
import os
import sys
import traceback
from collections import Counter

from support.loopy_spelling import check, check_transformed


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--minutes", type=float, default=10, help="of CPU time, with the compiler's"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    counts = Counter(failed=0)
    for seed in itertools.count(options.first):
        try:
            counts.update(check(seed))
            counts.update(check_transformed(seed))
        except Exception:
            counts["failed"] += 1
            print(f"seed {seed}:", traceback.format_exc(limit=-2), flush=True)
        is_over = sum(os.times()[:4]) > 60 * options.minutes
        if is_over or seed % 25 == 24:
            tally = ", ".join(f"{number} {what}" for what, number in counts.items())
            print(f"seeds {options.first} to {seed}: {tally}", flush=True)
        if is_over:
            break
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
