"""Dumps and journals as releases have written them. Never edit these: add the next beside them."""

import json
import struct

from spmdcache.cli import main

SUMS = [f"double total(const double *u) {{ return {sum_} + u[1]; }}" for sum_ in (
    "u[0] * 2.5 + u[3] + u[2]", "u[0] * 2.5 + u[2] + u[3]"
)]  # fmt: skip
DIFFERENCE_1 = {
    "kind": "summation-order",
    "evidence": "a sum in another order, first at line 1: `...u[3]` against `...u[2]`",
    "renames": {},
    "lines": SUMS,
}
REPORT_1 = {
    "format": 1,
    **DIFFERENCE_1,
    "variants": [
        {"name": "0", "file": "variant-0.c", "ranks": [0, 2], "difference": None,
         "environment": {"host": "node1"}},
        {"name": "1", "file": "variant-1.c", "ranks": [1], "difference": DIFFERENCE_1,
         "environment": {"host": "node2"}},
    ],
    "variant_count": 2,
    "function": "kernel",
    "arguments": "degree=2",
    "key": "af3e21130cf42b910c22419dddd0f071",
    "site": "job.py:8",
    "communicator": "MPI_COMM_WORLD (3 ranks)",
    "size": 3,
    "note": "",
    "script": "job.py",
    "environment_differences": {"host": {"0": "node1", "1": "node2"}},
}  # fmt: skip

JOURNAL_1 = """\
{"type": "start", "format": 1, "rank": 0, "size": 1, "started": 1.5, "environment": {"host": "a"}}
{"type": "call", "function": "kernel", "arguments": "degree=2", "site": "job.py:8", \
"key": "af3e", "outcome": "generated", "code": "e4a1", "data": [0, 5], \
"parts": {"function": ["6923", "kernel"], "argument degree": ["d9b7", "2"]}}
{"type": "value", "label": "norm", "site": "job.py:9", "number": "1.0"}
{"type": "value", "label": "u", "site": "job.py:10", "dtype": "<f8", "shape": [2], "data": [5, 16]}
{"type": "end", "environment": {"host": "a"}}
"""


def test_a_dump_of_version_1_is_read(tmp_path, capsys):
    (tmp_path / "report.json").write_text(json.dumps(REPORT_1))
    for number, source in enumerate(SUMS):
        (tmp_path / f"variant-{number}.c").write_text(source)
    assert main(["diff", str(tmp_path)]) == 1
    assert capsys.readouterr().out.splitlines()[1:6] == [
        "  ranks 0, 2: variant 0        rank 1: variant 1",
        "  kind: summation-order (a sum in another order, first at line 1); rounding may differ",
        f"    variant 0: {SUMS[0]}",
        f"    variant 1: {SUMS[1]}",
        "  host differs: node1 (variant 0), node2 (variant 1)",
    ]


def test_a_journal_of_version_1_is_read(tmp_path, capsys):
    runs = [tmp_path / "a", tmp_path / "b"]
    for run, last in zip(runs, (2.0, 2.5), strict=True):
        run.mkdir()
        (run / "rank-0.1.jsonl").write_text(JOURNAL_1)
        (run / "rank-0.1.data").write_bytes(b"code\n" + struct.pack("<2d", 1.0, last))
    assert main(["compare", *map(str, runs)]) == 1
    said = capsys.readouterr().out
    assert "the runs part at step 3, on rank 0\n  record('u') at job.py:10" in said
    assert "2.0 against 2.5" in said
