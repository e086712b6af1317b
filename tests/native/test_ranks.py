"""`compile_c` in jobs of several ranks."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.native import Traces

PRELUDE = """
from pathlib import Path
from mpi4py import MPI
import spmdcache
from spmdcache import compile_c
from support.jobs import report

world = MPI.COMM_WORLD
rank = world.rank

def outcome(source, **options):
    try:
        return compile_c(source, **options).f(2)
    except Exception as error:
        return [type(error).__name__, str(error)]
"""


def script(text):
    return PRELUDE + textwrap.dedent(text)


def can_mount(folder):
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", folder]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


@pytest.mark.needs("strace")
def test_only_rank_0_compiles_or_touches_a_file_and_a_warm_run_starts_nothing(launch, tmp_path):
    headers, traces = tmp_path / "headers", Traces(tmp_path)
    headers.mkdir()
    (headers / "a.h").write_text("#include <math.h>\n#define A 40\n")
    job = script("""
        import sys
        source = '#include "a.h"\\nint f(int x) { return A + x; }'
        value = outcome(source, include_dirs=["headers"], flags=["-march=native"])
        report([value, "pycparser" in sys.modules])
    """)
    cold, warm = {"SPMD_STRICT": "1"}, {}
    for env in (cold, warm):
        reports = launch(job, prefix=traces, env=env).reports
        assert reports == [[42, env is cold], [42, False]]
        assert traces.mentioning(0, launch.cache)
        assert traces.mentioning(1, launch.cache) == traces.mentioning(1, "/headers") == []
        assert traces.programs(1) == []
        assert bool(traces.programs(0)) == (env is cold)


def test_spellings_give_one_library_and_a_hit_needs_no_other_rank(launch, cc):
    job = script("""
        def source(name):
            return f"int f(int x) {{ int {name} = x * 21; return {name}; }}"

        values = [outcome(source(f"t{rank}"))]
        values.append(outcome(source(f"t{2 * rank}")))  # a new text on all ranks but 0
        with spmdcache.configure(strict=True):
            values.append(outcome(source(f"u{rank}"), flags=["-O1"]))
        if rank == 1:
            assert outcome(source("alone")) == 42
        report(values)
    """)
    assert launch(job, ranks=3, env={"SPMD_TIMEOUT": 30}).reports == [[42] * 3] * 3
    assert cc.builds == 2


def test_ranks_that_want_different_things_all_get_an_error(launch, cc):
    job = script("""
        import warnings
        good = "int f(int x) { return x; }"
        own = f"int f(int x) {{ return x + {rank // 2}; }}"
        seen = {
            "source": outcome(own),
            "flags": outcome(good, flags=[f"-O{rank // 2}"]),
            "argument": outcome(good if rank < 2 else None),
        }
        try:
            with spmdcache.configure(strict=True):
                compile_c(own)
        except spmdcache.CodeMismatchError as error:
            seen["strict"] = [error.kind, error.groups, len(list(error.dump_dir.glob("*.c")))]
        with spmdcache.configure(strict="warn"), warnings.catch_warnings():
            warnings.simplefilter("ignore", spmdcache.CodeMismatchWarning)
            seen["warn"] = outcome(own)
        world.Barrier()  # rank 0 has stored it
        seen["alone"] = outcome(own, comm=MPI.COMM_SELF)
        report(seen)
    """)
    reports = launch(job, ranks=3).reports
    for seen in reports:
        assert seen["source"][0] == seen["flags"][0] == "KeyMismatchError"
        assert "ranks 0-1: source" in seen["source"][1]
        assert "rank 2: $CC" in seen["flags"][1]
        assert seen["argument"][0] == "TypeError"
        assert seen["strict"] == ["different", [[0, 1], [2]], 2]
        assert seen["warn"] == 2
    assert [seen["alone"] for seen in reports] == [2, 2, 3]
    assert cc.builds == 2


def test_failures_reach_all_ranks_in_the_tools_words(launch):
    job = script("""
        report([
            outcome("int f(int x) { return x +; }"),
            outcome("int f(int x) { return x; }", compiler="no-such-cc"),
            outcome("int absent(int); int f(int x) { return absent(x); }"),
            outcome("int f(int x) { return x; }", libraries=["no_such_library"]),
            outcome("int f(int x) { return x; }"),
        ])
    """)
    words = ["expected expression", "'no-such-cc'", "undefined symbol: absent", "-lno_such_library"]
    for *failures, afterwards in launch(job).reports:
        for (kind, message), expected in zip(failures, words, strict=True):
            assert kind == "CompileError"
            assert expected in message
        assert afterwards == 2


def test_rank_0s_headers_and_compiler_decide_for_all(launch, cc):
    job = script("""
        import os
        os.mkdir(f"node{rank}")
        os.chdir(f"node{rank}")
        values = []
        for value in (1, 1, 2):
            if rank == 0:
                Path("a.h").write_text(f"#define A {value}")
            values.append(outcome('#include "a.h"\\nint f(int x) { return A; }', include_dirs="."))
        report(values)
    """)
    assert launch(job, rank_env={1: {"CC": "absent"}}).reports == [[1, 1, 2]] * 2
    assert cc.builds == 2


def test_each_kind_of_cpu_gets_its_own_build(launch, tmp_path, cc):
    """A variable plays the CPU: it sets a macro, and an instruction set in the CPU's listing."""
    cc.install("-DCPU=$CPU")
    job = script("""
        import os
        import spmdcache.native.command
        listing = f"model : 1\\ncpu MHz : 240{rank}\\nflags : fpu avx{os.environ['CPU']}\\n"
        Path(f"cpuinfo{rank}").write_text(listing)
        spmdcache.native.command._CPU_INFO = f"cpuinfo{rank}"
        source = "int f(int x) { return CPU; }"
        failing = "#if CPU == 8\\n#error not on this CPU\\n#endif\\n" + source
        native = {"flags": ["-march=native"]}
        report([outcome(source, **native), outcome(source), outcome(failing, **native)])
    """)
    cpus = {rank: {"CPU": cpu} for rank, cpu in enumerate([7, 8, 8])}
    cpus[1]["SPMD_CACHE_DIR"] = tmp_path / "unused"
    native, portable, failures = zip(*launch(job, 3, rank_env=cpus).reports, strict=True)
    assert (native, portable) == ((7, 8, 8), (7, 7, 7))
    assert all(kind == "CompileError" and "not on this CPU" in text for kind, text in failures)
    assert cc.builds == 2 + 1 + 2
    assert not (tmp_path / "unused").exists()

    frozen = launch(job, rank_env={0: {"CPU": 8}, 1: {"CPU": 7}}, env={"SPMD_FROZEN": 1})
    assert [values[0] for values in frozen.reports] == [8, 7]


def test_it_loads_when_the_cache_and_the_temporary_folder_are_noexec(launch, tmp_path):
    folder = tmp_path / "noexec"
    folder.mkdir()
    mount = 'mount -t tmpfs -o noexec,mode=700 none "$0" && exec "$@"'
    # Where mounts are not allowed, the process's map still shows that nothing runs from there.
    prefix = ["unshare", "-rm", "sh", "-c", mount, folder] if can_mount(folder) else []
    job = script("""
        source = "int f(int x) { return x + 5; }"
        values = [outcome(source, comm=world.Dup()) for cold_then_warm in range(2)]
        maps = Path("/proc/self/maps").read_text().splitlines()
        report([values, [line.split()[5] for line in maps if "r-xp" in line and "/" in line]])
    """)
    env = {"TMPDIR": folder, "SPMD_CACHE_DIR": folder / "cache"}
    (tmp_path / "noexec.py").write_text(job)
    done = subprocess.run(
        [*prefix, sys.executable, "noexec.py"],
        env=launch.environment(env | {"TEST_REPORT": tmp_path / "report"}),
        cwd=tmp_path,
        timeout=120,
    )
    assert done.returncode == 0
    values, executable = json.loads((tmp_path / "report").read_text())
    assert values == [7, 7]
    assert any(path.startswith("/memfd:spmdcache") for path in executable)
    assert not any(Path(path).is_relative_to(folder) for path in executable)


def test_a_bundle_runs_frozen_where_there_is_no_compiler(launch, tmp_path):
    job = script("""
        report(outcome(f"#include <math.h>\\nint f(int x{rank}) {{ return fabs(x{rank} - 9.0); }}"))
    """)
    launch(job.replace("x{rank}", "warm"), ranks=1)
    launch(["-m", "spmdcache", "cache", "export", "warm.spmd"], ranks=1)
    env = {"SPMD_CACHE_DIR": tmp_path / "empty", "SPMD_CACHE_LAYERS": "warm.spmd"}
    env |= {"SPMD_FROZEN": 1, "SPMD_STRICT": 1}
    assert launch(job, env=env, prefix=["env", "PATH=/nowhere"]).reports == [7, 7]


def test_a_generator_may_compile(launch, cc):
    job = script("""
        @spmdcache.cached
        def table(n):
            return compile_c(f"int f(int x) {{ return x * {n}; }}").f(2)

        report([table(3), outcome("int f(int x) { return x * 3; }")])
    """)
    assert launch(job).reports == [[6, 6]] * 2
    assert cc.builds == 1


def test_journals_part_at_an_edited_header_and_not_at_a_spelling(launch, tmp_path):
    job = script("""
        import sys
        name = sys.argv[1]
        outcome(f"int f(int {name}) {{ return {name}; }}")
        outcome('#include "a.h"\\nint f(int x) { return A; }', include_dirs=".")
    """)
    for run, value in [("cold", 1), ("warm", 1), ("edited", 2)]:
        (tmp_path / "a.h").write_text(f"#define A {value}")
        launch(job, ranks=1, args=[run], env={"SPMD_JOURNAL": run})
    compare = ["-m", "spmdcache", "compare", "cold"]
    assert launch([*compare, "warm"], ranks=1, check=False).returncode == 0
    assert "header a.h: changed" in launch([*compare, "edited"], ranks=1, check=False).stdout
