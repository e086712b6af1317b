import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from spmdcache.cli import main
from spmdcache.report.dump import Variant, report_mismatch
from spmdcache.tools import sources

KERNEL = """\
/* généré */
void f(double *A, double x)
{
    double s = x * x;
    A[0] = s - 1.5;
}
"""
RENAMED = KERNEL.replace(" s ", " t ")
WRONG = KERNEL.replace("1.5", "2.5")


@pytest.fixture
def diff(tmp_path, monkeypatch, capsys):
    """Runs the command in `tmp_path`; gives its exit status and its JSON, or else its words."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["diff", *map(str, words)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words and out else out + err

    return run


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def dump(folder, function, a, b):
    variants = [Variant([0, 2], a, a, {"host": "n1"}), Variant([1], b, b, {"host": "n2"})]
    facts = {"arguments": "", "key": "ab" * 16, "site": "a.py:1", "communicator": "COMM_WORLD"}
    return report_mismatch(function=function, size=3, variants=variants, dump_dir=folder, **facts)


def groups(findings):
    return [variant["ranks"] for variant in findings["mismatches"][0]["variants"]]


@pytest.mark.parametrize(
    ("other", "status", "kind"),
    [
        (KERNEL, 0, "identical"),
        (RENAMED, 1, "rename"),
        (WRONG, 1, "different"),
        ("", 1, "different"),
    ],
)
def test_two_files(diff, tmp_path, other, status, kind):
    write(tmp_path, {"a.c": KERNEL, "b.c": other})
    got, findings = diff("a.c", "b.c", "--json")
    assert (got, findings["kind"]) == (status, kind)
    assert f"kind: {kind}" in diff("a.c", "b.c")[1]


def test_the_words_show_the_changed_lines(diff, tmp_path):
    write(tmp_path, {"a.c": KERNEL, "b.c": WRONG})
    assert "-    A[0] = s - 1.5;\n+    A[0] = s - 2.5;\n" in diff("a.c", "b.c")[1]


def test_a_real_change_is_shown_without_the_renames_around_it(diff, tmp_path):
    write(tmp_path, {"a.c": KERNEL, "b.c": WRONG.replace(" s ", " t ")})
    changed = [line for line in diff("a.c", "b.c")[1].splitlines() if line.startswith(("- ", "+ "))]
    assert [line[-4:] for line in changed] == ["1.5;", "2.5;"]


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_how_a_file_was_saved_does_not_change_the_answer(diff, tmp_path, how):
    save = SAVED_AS[how]
    write(tmp_path, {"clean.c": KERNEL, "a.c": save(KERNEL), "b.c": save(RENAMED)})
    for first in ("a.c", "clean.c"):
        findings = diff(first, "b.c", "--json", "--html", "page.html")[1]
        assert (findings["kind"], findings["renames"]) == ("rename", {"s": "t"})
    expected = "formatting" if how in ("latin-1", "tabs") else "identical"
    assert diff("clean.c", "a.c", "--json")[1]["kind"] == expected


def test_undecodable_bytes_in_strings_stay_apart(diff, tmp_path):
    source = b'const char *f(void) { return "%s"; }'
    write(tmp_path, {"a.c": source % b"\xe9", "b.c": source % b"\xe8"})
    assert diff("a.c", "b.c", "--json")[1]["kind"] == "different"


@pytest.mark.parametrize("packing", ["folder", "gztar", "tgz", "tar", "bztar", "xztar", "zip"])
def test_pyop2s_files_are_grouped_by_rank(diff, tmp_path, packing):
    files = {f"src-rank{n}.c": RENAMED if n in (9, 100) else KERNEL for n in range(512)}
    files |= {"._src-rank0.c": b"\0\5\26\7", ".DS_Store": b"\0", "notes.c": WRONG}
    write(tmp_path / "top/mismatching-kernels", files)
    write(tmp_path / "top/__MACOSX/mismatching-kernels", {"._src-rank1.c": b"\0", "._a.c": b"\0"})
    given = tmp_path / "top"
    if packing != "folder":
        given = shutil.make_archive("x", packing.replace("tgz", "gztar"), tmp_path, "top")
        given = shutil.move(given, "x.tgz") if packing == "tgz" else given
    status, findings = diff(given, "--json")
    assert (status, findings["kind"], len(findings["mismatches"])) == (1, "rename", 1)
    assert groups(findings) == [[n for n in range(512) if n not in (9, 100)], [9, 100]]
    assert "ranks 0-8, 10-99, 101-511: variant 0" in diff(given)[1]


def test_ranks_that_agree_are_identical(diff, tmp_path):
    write(tmp_path, {"src-rank0.c": KERNEL, "src-rank1.c": SAVED_AS["crlf"](KERNEL)})
    status, findings = diff(".", "--json", "--html", "page.html")
    assert (status, findings["kind"], groups(findings)) == (0, "identical", [[0, 1]])


def test_hard_links_in_an_archive_count_as_ranks(diff, tmp_path):
    write(tmp_path / "k", {"src-rank0.c": KERNEL, "src-rank2.c": WRONG})
    os.link(tmp_path / "k/src-rank0.c", tmp_path / "k/src-rank1.c")
    archive = shutil.make_archive("x", "gztar", tmp_path, "k")
    assert groups(diff(archive, "--json")[1]) == [[0, 1], [2]]


def test_our_dump_gives_the_jobs_findings_even_for_results_that_are_not_text(diff, tmp_path):
    folder = dump(tmp_path, "f", (KERNEL, 1), (RENAMED, 1)).dump_dir
    status, findings = diff(folder, "--json")
    assert (status, findings["kind"], groups(findings)) == (1, "rename", [[0, 2], [1]])
    assert "host differs: n1 (variant 0), n2 (variant 1)" in diff(folder)[1]


def test_a_folder_of_dumps_gives_each_and_the_worst(diff, tmp_path):
    dump(tmp_path / "dumps", "f", KERNEL, RENAMED)
    dump(tmp_path / "dumps", "g", KERNEL, WRONG)
    findings = diff("dumps", "--json")[1]
    kinds = {each["function"]: each["kind"] for each in findings["mismatches"]}
    assert (findings["kind"], kinds) == ("different", {"f": "rename", "g": "different"})


def test_a_dump_cut_short_before_its_report_still_reads(diff, tmp_path):
    folder = dump(tmp_path, "f", KERNEL, RENAMED).dump_dir
    (folder / "report.json").unlink()
    assert diff(folder, "--json")[1]["kind"] == "rename"


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda text: text[:50], "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"rename"', '"<b>"'), "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace("variant-1.c", "../outside.c"), "lacks '../outside.c'"),
    ],
)
def test_a_report_that_cannot_be_used_is_refused(diff, tmp_path, edit, complaint):
    write(tmp_path, {"outside.c": KERNEL})
    report = dump(tmp_path, "f", KERNEL, RENAMED).dump_dir / "report.json"
    report.write_text(edit(report.read_text()))
    status, words = diff(report.parent)
    assert status == 2
    assert complaint in words


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["a.c", "absent.c"], "absent.c"),
        (["a.c"], "to compare kernels, name two"),
        (["a.c", "one"], "one is a folder"),
        (["one"], "collect them from every node"),
        (["a.c", "a.so"], "a.so is not text"),
        (["a.c", "deep.c"], "more than 1,000 deep"),
        (["a.c", "huge.c"], "larger than 16 MiB"),
        (["nested"], "nested more than 16 deep"),
        (["a.c", "a.c", "--html", "a.c"], "would overwrite"),
    ],
)
def test_bad_input_is_refused_with_its_cause(diff, tmp_path, words, complaint):
    files = {"a.c": KERNEL, "a.so": b"\x7fELF\0", "deep.c": "(" * 1001, "one/src-rank0.c": KERNEL}
    write(tmp_path, files | {"nested/" * 20 + "a.c": KERNEL, "huge.c": ""})
    os.truncate(tmp_path / "huge.c", 1 << 30)
    status, said = diff(*words)
    assert status == 2
    assert complaint in said


@pytest.mark.parametrize("packing", ["gztar", "zip"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.98])
def test_a_truncated_archive_is_refused(diff, tmp_path, packing, kept):
    write(tmp_path / "k", {f"src-rank{n}.c": KERNEL.replace("1.5", f"{n}") for n in range(9)})
    archive = shutil.make_archive("x", packing, tmp_path, "k")
    os.truncate(archive, int(os.path.getsize(archive) * kept))
    status, words = diff(archive)
    assert status == 2
    assert "damaged archive" in words


def test_an_archive_is_refused_by_the_size_it_declares(diff, tmp_path):
    member = tarfile.TarInfo("padding")
    member.size = 5 << 30
    write(tmp_path, {"x.tar": member.tobuf()})
    assert "holds more than 4 GiB" in diff("x.tar")[1]


@pytest.mark.parametrize(
    ("limit", "complaint"),
    [("MAX_FILES", "more than 2 files"), ("MAX_DISTINCT", "different kernels")],
)
def test_an_archive_past_a_limit_is_refused(diff, tmp_path, monkeypatch, limit, complaint):
    monkeypatch.setattr(sources, limit, 2)
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for rank in range(3):
            archive.writestr(f"src-rank{rank}.c", KERNEL)
    assert complaint in diff("x.zip")[1]


def test_an_archive_is_never_unpacked(diff, tmp_path):
    (tmp_path / "in").mkdir()
    with tarfile.open(tmp_path / "in/x.tar", "w") as archive:
        for rank, text in enumerate([KERNEL.encode(), WRONG.encode()]):
            member = tarfile.TarInfo(f"../src-rank{rank}.c")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    assert diff("in/x.tar", "--json")[1]["kind"] == "different"
    assert [path.name for path in tmp_path.rglob("*")] == ["in", "x.tar"]


def test_it_needs_no_mpi_and_no_unicode_terminal(tmp_path):
    write(tmp_path, {"a.c": KERNEL, "b.c": RENAMED})
    script = "import sys; sys.modules['mpi4py'] = None; import spmdcache.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "diff", "a.c", "b.c", "--html", "page.html"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "kind: rename" in done.stdout
