"""Huge and deep input, in a thread with a small stack. The benchmark measures the time."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import spmdcache

# Python 3.13 needs nearly 2 MB of stack to free any long chain of objects, ours or not.
# That is what glibc gives a thread under `ulimit -s unlimited`.
STACK = 2 << 20 if sys.version_info >= (3, 13) else 512 << 10


@pytest.fixture
def canonicalize():
    before = threading.stack_size(STACK), sys.getrecursionlimit(), gc.isenabled()
    with ThreadPoolExecutor(1) as pool:
        yield lambda text: pool.submit(spmdcache.canonicalize, text).result()
    threading.stack_size(before[0])
    assert (sys.getrecursionlimit(), gc.isenabled()) == before[1:]


def test_a_chain_of_50_000_statements(canonicalize):
    chain = "".join(f"double v{n + 1} = -v{n};" for n in range(50_000))
    result = canonicalize(f"double f(double v0) {{ {chain} return v50000; }}")
    assert result.endswith("  double t49999 = -t49998;\n  return t49999;\n}\n")


def test_a_sum_of_20_000_terms_keeps_its_order(canonicalize):
    terms = " + ".join(f"a[{n}]" for n in range(20_000))
    result = canonicalize(f"double f(double *a) {{ return {terms}; }}")
    assert f" + {terms.replace('a', 'p0').removeprefix('p0[0] + p0[1] + ')};\n" in result


def test_a_table_of_5_megabytes_keeps_every_number(canonicalize):
    rows = [[repr((row * 500 + column) / 7e5) for column in range(500)] for row in range(550)]
    table = ",\n".join("{" + ", ".join(row) + "}" for row in rows)
    assert len(table) > 5e6
    result = canonicalize(
        f"double f(int i) {{ static const double w[][500] = {{{table}}}; return w[i][i]; }}"
    )
    assert "".join(table.split()) in "".join(result.split())
    assert "return t0[p0][p0];" in result


@pytest.mark.parametrize(
    "body",
    [
        "return " + "x * (1 + " * 900 + "x" + ")" * 900 + ";",
        "return " + "sin(" * 900 + "x" + ")" * 900 + ";",
        "return " + "x ? 1 : " * 2000 + "x;",
        "return " + " && ".join(f"x != {n}" for n in range(3000)) + ";",
        "{" * 900 + "x++;" + "}" * 900,
        " else ".join(f"if (x == {n}) x++;" for n in range(2000)),
    ],
    ids=["Horner", "calls", "conditionals", "conditions", "blocks", "branches"],
)
def test_deep_nesting_is_understood(canonicalize, body):
    assert canonicalize(f"double f(double x) {{ {body} }}").startswith("double f(double p0)\n")


def test_nesting_beyond_any_stack_is_left_alone(canonicalize):
    text = "int f(int x) { return " + "!" * 30_000 + "x; }"
    assert canonicalize(text) is text
