import contextlib
import importlib.metadata
import os
import pty
import subprocess
import sys

import pytest
from support.reruns import Shell

from spmdcache.cli import main

MIXED = """
    import dataclasses, sys
    import spmdcache

    NAMES = {"alpha", "beta", "gamma", "delta", "epsilon"}

    def c_with_temporary(name):
        return "double f(double x) { double %s = x * x; return %s + 1.0; }" % (name, name)

    @dataclasses.dataclass
    class Kernel:
        source: str

    @spmdcache.cached
    def steady():
        return " ".join(sorted(NAMES))

    @spmdcache.cached
    def repaired():
        return c_with_temporary("_".join(NAMES))

    @spmdcache.cached(canonical=False)
    def renamed():
        return Kernel(c_with_temporary("_".join(NAMES)))

    @spmdcache.cached
    def summed():
        arguments = ", ".join(f"double {name}" for name in sorted(NAMES))
        return "double f(%s) { return %s; }" % (arguments, " + ".join(NAMES))

    @spmdcache.cached
    def keyed(names):
        return len(names)

    for name in sys.argv[1:]:
        keyed(list(NAMES)) if name == "keyed" else globals()[name]()
"""


@pytest.fixture
def shell(launch):
    return Shell(launch)


def test_each_unstable_call_has_its_kind_rate_and_a_command_that_reproduces_it(shell):
    shell.write("my job.py", MIXED)
    line = "spmdcache check --json --seeds 3 'my job.py' steady repaired renamed summed keyed"
    report = shell.report(line, 1)
    found = {each["function"]: each for each in report["unstable"]}
    assert {name: (each["what"], each["kind"]) for name, each in found.items()} == {
        "renamed": ("code", "rename"),
        "summed": ("code", "summation-order"),
        "keyed": ("key", "key"),
    }
    assert "argument names" in found["keyed"]["evidence"]
    assert found["renamed"]["variants"] == [[1], [2], [3]]
    assert found["renamed"]["failure_rate"] == 2 / 3
    assert [each["function"] for each in report["repaired"]] == ["repaired"]

    again = shell(found["summed"]["reproduce"])
    assert again.returncode == 1
    assert "kind: summation-order" in again.stdout
    assert "find the line: spmdcache blame 'my job.py' steady repaired" in again.stdout


def test_a_repaired_difference_fails_only_with_raw(shell):
    shell.write("job.py", MIXED)
    done = shell("spmdcache check --seeds 2 job.py repaired")
    assert done.returncode == 0
    assert "spmdcache check --raw job.py repaired" in done.stdout
    (finding,) = shell.report("spmdcache check --json --raw --seeds 2 job.py repaired", 1)[
        "unstable"
    ]
    assert (finding["what"], finding["kind"]) == ("raw", "rename")
    assert "--raw" in finding["reproduce"]


def test_a_clean_result_states_the_rate_it_cannot_rule_out(shell):
    shell.write("job.py", MIXED)
    done = shell("spmdcache check job.py steady")
    assert (done.returncode, done.stderr) == (0, "")
    assert "up to 31.23% of runs" in done.stdout  # (1 - 0.3123) ** 8 = 0.05
    assert "--seeds 2995" in done.stdout  # 0.999 ** 2995 < 0.05
    assert [path.name for path in shell.folder.iterdir()] == ["job.py"]


def test_a_rare_fault_names_its_seed_for_blame(shell):
    source = """
        import os, spmdcache
        spmdcache.cached(lambda: os.getenv("PYTHONHASHSEED") == "70")()
    """
    shell.write("job.py", source)
    done = shell("spmdcache check --seed 70 --seed 1 --seed 2 --seed 3 job.py")
    assert "failure rate: 25.0%: 1 of 4 runs" in done.stdout
    assert "spmdcache blame --seed 1 --seed 70 job.py" in done.stdout


def test_heap_layouts_vary_with_the_seed_and_come_back_with_it(shell):
    source = """
        import numpy, spmdcache

        class Node:
            def __init__(self, name):
                self.name = name

        @spmdcache.cached
        def by_address():
            return "".join(node.name for node in {Node(name) for name in "abc"})

        @spmdcache.cached
        def by_static_address():
            return [number for _, number in {(numpy.ndarray, number) for number in range(8)}]

        by_address(), by_static_address()
    """
    shell.write("job.py", source)
    line = "spmdcache check --json --seeds 4 job.py"
    report = shell.report(line, 1)
    assert [each["function"] for each in report["unstable"]] == ["by_address", "by_static_address"]
    assert shell.report(line, 1, env={"UNRELATED": "x" * 100}) == report


def test_calls_made_in_set_order_are_reported_once(shell):
    source = """
        import spmdcache
        upper = spmdcache.cached(lambda name: name.upper())
        for name in set("abcdefgh"):
            upper(name)
    """
    shell.write("job.py", source)
    (finding,) = shell.report("spmdcache check --json --seeds 2 job.py", 1)["unstable"]
    assert finding["kind"] == "call-order"
    assert finding["site"].endswith("job.py:4")


def test_a_source_that_differs_is_quoted_though_the_key_holds_only_its_digest(shell):
    source = """
        import os, spmdcache
        spmdcache.compile_c("int f(void) { return %s; }" % os.environ["PYTHONHASHSEED"])
    """
    shell.write("job.py", source)
    (finding,) = shell.report("spmdcache check --json --seeds 2 job.py", 1)["unstable"]
    assert "return 1;" in finding["evidence"]
    assert "return 2;" in finding["evidence"]


def test_no_warm_cache_hides_a_fault(shell):
    source = """
        import pathlib, platformdirs, spmdcache

        spmdcache.configure(cache_dir="own-cache", journal="own-journal")

        @spmdcache.cached
        def generate():
            memo = platformdirs.user_cache_path("generator", ensure_exists=True) / "memo"
            if not memo.exists():
                memo.write_text("".join(set("abcdefgh")))
            return memo.read_text()

        generate()
    """
    shell.write("job.py", source)
    env = {"XDG_CACHE_HOME": shell.folder / "xdg"}
    assert shell("python job.py", env).returncode == 0
    env |= {"SPMD_CACHE_LAYERS": shell.folder / "own-cache", "SPMD_FROZEN": 1}
    report = shell.report("spmdcache check --json --seeds 2 --jobs 1 job.py", 1, env)
    assert [each["function"] for each in report["unstable"]] == ["generate"]


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("raise ValueError('no mesh')", 2, "| ValueError: no mesh"),
        ("os.kill(os.getpid(), 9)", 2, "2 of 2 runs failed: killed by signal 9"),
        ("sys.exit(int(os.environ['PYTHONHASHSEED']) - 1)", 1, "check --seed 1 --seed 2 job.py"),
    ],
)
def test_a_crash_is_never_a_pass(shell, ending, status, words):
    shell.write("job.py", f"import os, sys, spmdcache\nspmdcache.cached(lambda: 1)()\n{ending}")
    done = shell("spmdcache check --seeds 2 job.py")
    assert done.returncode == status
    assert words in done.stdout


def test_a_hang_is_never_a_pass(shell):
    shell.write("job.py", "import time; time.sleep(1000)")
    report = shell.report("spmdcache check --json --seeds 2 --timeout 1 job.py", 2)
    assert [each["reason"] for each in report["failed"]] == ["still running after 1 s"] * 2


def test_no_cached_call_is_never_a_pass(shell):
    shell.write("job.py", "print('hello')")
    assert shell.report("spmdcache check --json --seeds 2 -m job", 2)["status"] == "no-calls"


def test_progress_shows_on_a_terminal(shell, launch):
    shell.write("job.py", "")
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "spmdcache", "check", "--seeds", "2", "-j", "1", "job.py"]
    subprocess.run(command, cwd=shell.folder, env=launch.environment(), stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while more := screen.read(1000):
            shown += more
    assert b"1 of 2 runs done" in shown


@pytest.mark.parametrize("command", ["check", "blame"])
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name the script"),
        (["absent.py"], ": absent.py: No such file"),
        (["--seeds", "1", __file__], "two or more"),
        (["--seed", "3", "--seed", "3", __file__], "two or more"),
        (["--seed", "-1", "--seed", "3", __file__], "from 0 to"),
        (["--jobs", "0", __file__], "1 or more"),
        (["--timeout", "nan", __file__], "use seconds"),
    ],
)
def test_bad_usage_is_explained(command, words, complaint, capsys):
    assert main([command, *words]) == 2
    assert complaint in capsys.readouterr().err


def test_the_version_needs_no_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"spmdcache {importlib.metadata.version('spmdcache')}\n"
