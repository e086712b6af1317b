import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from spmdcache.report.dump import Variant, report_mismatch


def kernel(name="s", constant=1):
    return f"void f(double *A)\n{{\n  double {name} = {constant};\n  A[0] = {name};\n}}\n"


def variant(ranks, value, **environment):
    return Variant(list(ranks), value, value, environment)


def report(folder, variants, function="compile_form", note=""):
    return report_mismatch(
        function=function,
        arguments="degree=2",
        key="3fa91c00" * 4,
        site="wave.py:12",
        communicator="COMM_WORLD",
        size=sum(len(each.ranks) for each in variants),
        variants=variants,
        dump_dir=folder,
        note=note,
    )


TWO = [variant([0, 1, 3], kernel(), host="n1"), variant([2], kernel(constant=2), host="n2")]


def test_the_message_says_what_happened_why_and_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["my wave.py", "--fast"])
    variants = [variant([*range(7), *range(8, 64)], kernel("s")), variant([7], kernel("t"))]
    assert report(tmp_path, variants).message.splitlines() == [
        "compile_form(degree=2) generated 2 different kernels on 64 ranks",
        "  ranks 0-6, 8-63: variant 0        rank 7: variant 1",
        "  kind: rename (s -> t); both compute the same values",
        "  likely cause: a set is iterated while names are chosen, or a counter leaks into them",
        "  find the line: spmdcache blame 'my wave.py' --fast",
        "  called at wave.py:12, on COMM_WORLD",
        f"  sources and diff: {tmp_path}/compile_form-3fa91c00/",
    ]


def test_under_pytest_the_command_to_copy_runs_that_test(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pytest"])
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "test_wave.py::test_p[2] (call)")
    variants = [variant([0], kernel("s")), variant([1], kernel("t"))]
    command = "spmdcache blame -m pytest --assert=plain 'test_wave.py::test_p[2]'\n"
    assert command in report(tmp_path, variants).message


def test_the_dump_has_one_source_per_variant_a_diff_and_reports(tmp_path):
    mismatch = report(tmp_path, TWO)
    files = {path.name: path.read_text() for path in mismatch.dump_dir.iterdir()}
    assert sorted(files) == ["0-1.diff", "report.json", "report.txt", "variant-0.c", "variant-1.c"]
    assert (files["variant-0.c"], files["variant-1.c"]) == (kernel(), kernel(constant=2))
    assert "-  double s = 1;\n+  double s = 2;\n" in files["0-1.diff"]
    assert "host differs: n1 (variant 0), n2 (variant 1)" in files["report.txt"]
    content = json.loads(files["report.json"])
    assert (content["format"], content["kind"], content["site"]) == (1, "different", "wave.py:12")
    assert [each["ranks"] for each in content["variants"]] == mismatch.groups == [[0, 1, 3], [2]]
    assert content["environment_differences"] == {"host": {"0": "n1", "1": "n2"}}


def test_a_canonical_diff_leaves_out_what_was_repaired(tmp_path):
    variants = [
        Variant([0], kernel("s", 1), kernel("v", 1), {}),
        Variant([1], kernel("t", 2), kernel("v", 2), {}),
    ]
    diff = (report(tmp_path, variants).dump_dir / "0-1.canonical.diff").read_text()
    assert "-  double v = 1;\n+  double v = 2;\n   A[0] = v;\n" in diff


def test_what_a_canonicalizer_drops_does_not_decide_the_kind(tmp_path):
    variants = [
        Variant([0], ("Monday", 0.3), 0.3, {}),
        Variant([1], ("Friday", 0.1 * 3), 0.1 * 3, {}),
    ]
    assert report(tmp_path, variants).kind == "last-digits"


def test_a_stored_variant_is_named_and_is_no_group(tmp_path):
    variants = [variant([], kernel(constant=2)), variant([0, 1], kernel())]
    mismatch = report(tmp_path, variants, note="the stored entry was removed")
    assert mismatch.groups == [[0, 1]]
    assert "than an earlier run stored" in mismatch.message
    assert "\n  the stored entry was removed\n" in mismatch.message
    assert (mismatch.dump_dir / "variant-stored.c").read_text() == kernel(constant=2)


def test_concurrent_and_earlier_dumps_are_never_overwritten(tmp_path):
    def dump(number):
        return report(tmp_path / "dumps", [variant([0], number), variant([1], -1)]).dump_dir

    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(dump, range(24)))
    texts = [(folder / "variant-0.txt").read_text() for folder in folders]
    assert texts == [f"result = {number}\n" for number in range(24)]


@pytest.mark.parametrize(
    "name", ["<lambda>", "../../up", "/abs", "..", "", "x" * 300, "größe \0'\n", "-rf"]
)
def test_any_function_name_stays_inside_the_folder(tmp_path, name):
    folder = report(tmp_path / "a b é", TWO, function=name).dump_dir
    assert folder.resolve().parent == tmp_path / "a b é"
    assert folder.name[0] not in ".-"


def test_the_diff_goes_in_the_message_if_the_dump_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    mismatch = report(tmp_path / "file", TWO)
    assert (mismatch.kind, mismatch.dump_dir) == ("different", None)
    assert "SPMD_DUMP_DIR" in mismatch.message
    assert "-  double s = 1;\n    +  double s = 2;" in mismatch.message


def test_many_ranks_and_variants_keep_message_and_dump_small(tmp_path):
    variants = [
        variant(range(n, 100_000, 500), kernel(constant=n), host=f"n{n}") for n in range(500)
    ]
    mismatch = report(tmp_path, variants)
    assert "500 different kernels on 100,000 ranks" in mismatch.message
    assert "and 496 more variants" in mismatch.message
    assert len(mismatch.groups) == 500
    assert len(mismatch.message) < 2000
    assert len(list(mismatch.dump_dir.glob("*.c"))) == 32
    assert sum(path.stat().st_size for path in mismatch.dump_dir.iterdir()) < 200_000


def test_the_worst_variant_is_found_and_dumped_however_late_it_comes(tmp_path):
    variants = [variant([n], kernel(f"t{n}")) for n in range(50)]
    mismatch = report(tmp_path, [*variants, variant([50], kernel(constant=2))])
    assert mismatch.kind == "different"
    assert "rank 50: variant 50" in mismatch.message
    assert (mismatch.dump_dir / "variant-50.c").read_text() == kernel(constant=2)


def test_results_that_cannot_be_examined_are_still_a_mismatch(tmp_path):
    class Awkward(set):
        def __iter__(self):
            raise RuntimeError

    mismatch = report(tmp_path, [variant([0], Awkward()), variant([1], Awkward())])
    assert mismatch.kind == "different"
    assert "comparing them failed with RuntimeError" in mismatch.message


def test_text_that_is_not_unicode_is_dumped(tmp_path):
    folder = report(tmp_path, [variant([0], "a\udce9"), variant([1], "b")]).dump_dir
    assert (folder / "variant-0.txt").read_text() == "a\\udce9"
