import random

from spmdcache.report.linediff import Alignment, unified


def test_a_unified_diff():
    assert unified("a\nb\nc\n", "a\nx\nc", ("old", "new")).splitlines() == [
        "--- old",
        "+++ new",
        "@@ -1,3 +1,3 @@",
        " a",
        "-b",
        "-c",
        "+x",
        "+c",
        "\\ No newline at end of file",
    ]


def test_the_edits_turn_one_text_into_the_other():
    rng = random.Random(0)
    for _ in range(200):
        kinds, length = rng.choice([2, 20, 5000]), rng.choice([0, 5, 400])
        a = [str(rng.randrange(kinds)) for _ in range(length)]
        b = list(a)
        for _ in range(rng.randrange(6)):
            at = rng.randint(0, len(b))
            b[at : at + rng.randrange(4)] = [str(rng.randrange(kinds))] * rng.randrange(4)
        rebuilt = []
        for tag, i1, i2, j1, j2 in Alignment(a, b).get_opcodes():
            rebuilt += a[i1:i2] if tag == "equal" else b[j1:j2]
        assert rebuilt == b


def test_a_long_kernel_with_every_other_line_changed_keeps_the_others():
    a = [f"t{n} = {n};" for n in range(50_000)]
    b = [line + " " * (n % 2) for n, line in enumerate(a)]
    assert sum(block.size for block in Alignment(a, b).get_matching_blocks()) == 25_000
