"""Large kernels get an answer in little memory, and a crash never looks like a finding."""

import json
import os
import resource
import subprocess
import sys

import pytest

import spmdcache
from spmdcache.cli import main
from spmdcache.languages.c import compare as c_compare
from spmdcache.languages.c.parser import tokenize
from spmdcache.report import findings


def chain(length, edit="", name="t"):
    """Each temporary needs the last. `edit` is added to the digits of the middle line's number."""
    lines = (
        f"double {name}{n}=x[{n % 97}]*{n}.5{edit * (n == length // 2)}+{name}{n - 1};\n"
        for n in range(1, length)
    )
    return f"double f(double {name}0, double *x) {{\n{''.join(lines)}return {name}{length - 1};}}\n"


def command(launch, *words, megabytes=200, **streams):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))

    return subprocess.run(
        [sys.executable, "-m", "spmdcache", *words],
        cwd=launch.folder,
        env=launch.environment(),
        preexec_fn=cap,
        text=True,
        timeout=120,
        **(streams or {"capture_output": True}),
    )


def write(folder, *texts):
    for name, text in zip("abcdef", texts, strict=False):
        (folder / f"{name}.c").write_text(text)


@pytest.mark.parametrize("length", [24_000, 390_000])
def test_a_long_chain_is_compared_in_200_megabytes(launch, length):
    write(launch.folder, chain(length), chain(length, "1"))
    done = command(launch, "diff", "a.c", "b.c", "--html", "page.html")
    assert (done.returncode, done.stderr) == (1, "")
    line = length // 2 + 1
    assert f"kind: different (line {line}" in done.stdout
    assert f"@@ -{line - 3},7 +{line - 3},7 @@" in done.stdout
    page = (launch.folder / "page.html").read_text()
    assert f'first" id="m0-0"><span data-line="{line}">' in page
    assert len(page) < 100_000


def test_a_lone_number_is_found_among_changed_names_without_a_parser(monkeypatch):
    monkeypatch.delattr(c_compare, "parse_tokens")
    found = spmdcache.compare(chain(2000), chain(2000, "1", name="u"))
    assert found.kind == "different"
    assert found.lines == ("double t1000=x[30]*1000.5+t999;", "double u1000=x[30]*1000.51+u999;")


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        (chain(9), chain(9, name="u"), "rename"),
        ("/* 77 */" + chain(9), "// 88\n" + chain(9), "formatting"),
        (chain(9), chain(9, "00000000000001", name="u"), "last-digits"),
        (chain(9), chain(9, "00000000000001").replace("x[2]", "x[3]"), "different"),
    ],
)
def test_the_search_for_lone_numbers_changes_no_kind(a, b, kind, monkeypatch):
    assert spmdcache.compare(a, b).kind == kind
    monkeypatch.setattr(c_compare, "_LONG", 0)
    assert spmdcache.compare(a, b).kind == kind


def test_c_that_is_too_large_to_parse_is_compared_by_tokens_and_as_text():
    renamed = spmdcache.compare(chain(9000), chain(9000, name="u"))
    assert (renamed.kind, renamed.renames["t8999"]) == ("rename", "u8999")
    changed = spmdcache.compare(chain(9000), chain(9000).replace("+t7;", "+t6;"))
    assert changed.kind == "different"
    assert changed.evidence.endswith("too large to parse")
    assert spmdcache.compare(chain(9000), chain(9000, "00000000001")).kind == "last-digits"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("int f(int x) { return x /* NAME */; }", "formatting"),
        ("int f(const int *restrict NAME) { return *NAME; } int g(int a) { return a; }", "rename"),
        ("void f(int *p) { for (int NAME = 0; NAME < 3; ++NAME) { p[NAME] = 0; } }", "rename"),
        ("int NAME(int x) { return x; }", "different"),
        ("int f(int x) { return NAME(x); }", "different"),
        ("int f(int x) { int NAME(int); return NAME(x); }", "different"),
        ("int f(void) { extern int NAME; return NAME; }", "different"),
        ("int f(void) { { int NAME; } return NAME; }", "different"),
        ("int f(int b) { int NAME = 1; { return b; } }", "different"),
        ("int f(struct s v, int NAME) { return v.NAME; }", "different"),
        ("#define M a\nint f(int NAME) { return M; }", "different"),
        ("int f(int NAME) {\n#define M b\nreturn M; }", "different"),
        ("#define S(x) #x\nchar *f(int NAME) { return S(NAME); }", "different"),
    ],
)
def test_without_a_tree_only_locals_may_be_renamed(text, kind, monkeypatch):
    monkeypatch.setattr(c_compare, "MAX_TOKENS", 3)
    assert spmdcache.compare(*(text.replace("NAME", name) for name in "ab")).kind == kind


def test_50_000_long_statements_are_within_the_limit_of_the_canonical_form():
    assert (
        len(tokenize("void f(int x) {" + ("x = " + "x + " * 10 + "x;") * 50_000 + "}").texts) > 1e6
    )


def test_variants_for_which_there_is_no_time_are_counted(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(findings, "PATIENCE", 0)
    write(tmp_path, *(chain(3, name=name) for name in "tuvw"))
    assert main(["diff", str(tmp_path), "--json"]) == 1
    (report,) = json.loads(capsys.readouterr().out)["mismatches"]
    assert (report["kind"], report["variant_count"], len(report["variants"])) == ("rename", 4, 2)
    assert report["note"] == "2 of the variants were not examined"


def test_a_strict_job_with_15_megabyte_kernels_ends_with_a_dump(launch):
    write(launch.folder, chain(390_000), chain(390_000, "1"))
    job = launch(
        """
        import pathlib, resource
        from mpi4py import MPI
        import spmdcache
        from support.jobs import report

        @spmdcache.cached
        def kernel():
            return pathlib.Path("ab"[MPI.COMM_WORLD.rank] + ".c").read_text()

        try:
            kernel()
        except spmdcache.CodeMismatchError as error:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            report([error.kind, (error.dump_dir / "0-1.diff").read_text().count("\\n"), peak])
        """,
        env={"SPMD_STRICT": 1},
    )
    for rank in range(2):
        kind, diff_lines, megabytes = job.reports[rank]
        assert (kind, diff_lines) == ("different", 11)
        assert megabytes < 600


@pytest.mark.parametrize("error", [MemoryError, RecursionError, ZeroDivisionError])
@pytest.mark.parametrize(
    "words", ["diff a b", "compare a b", "check a", "blame a", "doctor", "cache list", "run a"]
)
def test_a_crash_is_status_2(words, error, monkeypatch, capsys):
    def crash(arguments):
        raise error

    monkeypatch.setattr(f"spmdcache.cli.{words.split()[0]}.run", crash)
    assert main(words.split()) == 2
    said = "out of memory" if error is MemoryError else error.__name__
    assert said in capsys.readouterr().err


def test_running_out_of_memory_is_status_2(launch):
    write(launch.folder, "x\n" * 8_000_000, "y\n" * 8_000_000)
    done = command(launch, "diff", "a.c", "b.c", megabytes=80)
    assert done.returncode == 2
    assert done.stderr == "spmdcache diff: out of memory: give it more, or less input\n"


@pytest.mark.parametrize("second", ["b.c", "missing.c"])
def test_a_closed_pipe_is_status_2(launch, second):
    write(launch.folder, chain(3), chain(4))
    closed, pipe = os.pipe()
    os.close(closed)
    done = command(launch, "diff", "a.c", second, stdout=pipe, stderr=pipe)
    os.close(pipe)
    assert done.returncode == 2
