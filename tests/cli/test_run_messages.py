"""What `spmdcache run` and `SPMD_FROZEN=warn` tell their user."""

import contextlib
import os
import pty
import re
import subprocess
import sys

from support import jobs

RUN = ["-m", "spmdcache", "run", "wave.py"]
WAVE = """\
import os, sys, time
import spmdcache
from mpi4py import MPI

@spmdcache.cached
def kernel(degree, comm):
    time.sleep(degree == 99 and 1.5)
    return f"a kernel of degree {degree}" + str(MPI.COMM_WORLD.rank) * (degree == 7)

kernel(1, MPI.COMM_WORLD)
for word in sys.argv[1:]:
    who, degree = word.split(":")
    if who in ("all", "each", str(MPI.COMM_WORLD.rank)):
        kernel(int(degree), MPI.COMM_WORLD if who == "all" else MPI.COMM_SELF)
"""


def test_one_rank_says_what_was_generated_and_a_warm_run_is_silent(launch):
    (launch.folder / "wave.py").write_text(WAVE)

    def says(*words, **env):
        return launch(RUN, args=words, env=env).stderr

    assert says("all:2") == "spmdcache: generated 2 results, and loaded 0 from the cache\n"
    assert says("all:2") == ""
    assert (
        says("all:2", SPMD_FROZEN=1) == "spmdcache: ran frozen: loaded 2 results from the cache\n"
    )
    assert re.fullmatch(r"spmdcache: generated 1 result on world rank 1's .*\n", says("1:3"))
    assert re.fullmatch(r"spmdcache: generated 1 result.*\n", says("0:4", "1:5"))
    assert says("all:6", SPMD_LOG="error", SPMD_FROZEN="warn") == ""

    (launch.folder / "wave.py").write_text("import sys; sys.exit()")
    assert re.fullmatch(r"spmdcache: no supported host \(dolfinx, firedrake\) was .*\n", says())


def test_frozen_warn_generates_what_is_missing_and_lists_it(launch):
    (launch.folder / "wave.py").write_text(WAVE)
    launch(["wave.py"], 1)
    launch(["-m", "spmdcache", "cache", "export", "warm.spmd"], 1)
    env = {"SPMD_CACHE_LAYERS": "warm.spmd", "SPMD_CACHE_DIR": "off", "SPMD_FROZEN": "warn"}
    job = launch(["wave.py", "all:2", "all:2", "1:3"], env=env)
    for rank, degree in (0, 2), (1, 3):
        assert re.search(
            rf"SPMD_FROZEN=warn: the cache lacked 1 result on world rank {rank}, .*\n"
            rf"  .*wave.py:14\n    kernel\(degree={degree}\): .* argument degree: 1 -> {degree}\n",
            job.stderr,
        )
    assert len(job.stderr.splitlines()) == 6
    assert not (launch.folder / "off").exists()

    # Strict mode compares what is missing, and what passes is stored.
    env = {"SPMD_FROZEN": "warn", "SPMD_STRICT": 1}
    job = launch(["wave.py", "all:2", "all:7"], env=env, check=False)
    assert "CodeMismatchError: kernel(degree=7)" in job.stderr
    # The strictest value on any rank holds.
    own = {0: {"SPMD_FROZEN": "warn"}, 1: {"SPMD_FROZEN": 1}}
    job = launch(["wave.py", "all:2", "all:7"], rank_env=own, check=False)
    assert "CacheMissError: kernel(degree=7)" in job.stderr


def test_a_terminal_behind_the_launcher_shows_progress_and_is_left_clean(launch):
    (launch.folder / "wave.py").write_text(WAVE)
    screen, terminal = pty.openpty()
    command = [jobs.mpiexec(), "-n", "2", sys.executable, *RUN, "all:99"]
    options = {"stdin": subprocess.DEVNULL, "stderr": terminal, "timeout": 60, "check": True}
    subprocess.run(command, env=launch.environment(), cwd=launch.folder, **options)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            shown += chunk
    assert re.search(rb"\x1b\[Kspmdcache: generating for wave.py:14 \(1 done, \d+ s\)\r", shown)
    assert b"\r\x1b[K\rspmdcache: generated 2 results" in shown


def test_a_relative_cache_and_layer_serve_a_child_in_another_folder(launch):
    (launch.folder / "case").mkdir()
    (launch.folder / "case" / "member.py").write_text(WAVE)
    (launch.folder / "wave.py").write_text(
        "import subprocess, sys\n"
        "subprocess.run([sys.executable, 'member.py'], cwd='case', check=True)"
    )
    frozen = {"SPMD_CACHE_DIR": " Off", "SPMD_CACHE_LAYERS": " warm ", "SPMD_FROZEN": 1}
    for env in {"SPMD_CACHE_DIR": "warm"}, frozen:
        done = jobs.run([sys.executable, *RUN], env=launch.environment(env), cwd=launch.folder)
        assert done.returncode == 0, done.stderr
        assert done.stderr.endswith("so this process cached nothing\n")
    assert os.listdir(launch.folder / "case") == ["member.py"]
