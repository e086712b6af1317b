"""Real `mpiexec` jobs with a time limit, and one hash seed per rank."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# More ranks than cores, possibly as root in a container.
LAUNCHER_ENV = {
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

# Every rank takes the others for ranks of other nodes, and reaches them by TCP on loopback.
# A launcher does this for all its jobs where TEST_REMOTE is set.
REMOTE_ENV = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "MPIR_CVAR_NOLOCAL": "1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_osc": "^sm,ucx",
    "TEST_REMOTE": "1",
}


def mpiexec():
    """The launcher installed beside this Python, else the one on PATH."""
    found = shutil.which("mpiexec", path=str(Path(sys.executable).parent))
    return found or shutil.which("mpiexec") or "mpiexec"


def report(value):
    """In a job's script: hand a JSON value to the test, as `Job.reports[rank]`."""
    Path(os.environ["TEST_REPORT"]).write_text(json.dumps(value))


@dataclass
class Job:
    returncode: int
    stdout: str
    stderr: str
    reports: list


def run(command, *, env, cwd=None, timeout=120):
    """Run `command` to its end. Running past `timeout` is a failure: the job hung."""
    with subprocess.Popen(
        [str(word) for word in command],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()  # the launcher ends its ranks
            try:
                stdout, stderr = process.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                stdout = stderr = ""
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise AssertionError(f"hung for {timeout} s\n{stdout}\n{stderr}") from None
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


class Launcher:
    """Runs jobs in `folder`, which all share the cache `folder/cache`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.cache = self.folder / "cache"

    def __call__(
        self, script, ranks=2, *, args=(), env=None, rank_env=None, prefix=(), check=True,
        timeout=120,
    ):  # fmt: skip
        """Run `script`: source text, a `Path`, or a list of arguments for Python.

        `rank_env` maps a rank to its own variables. `prefix` goes before `python`, and may be
        a function of the rank.
        """
        if isinstance(script, str):
            (self.folder / "job.py").write_text(textwrap.dedent(script))
            script = self.folder / "job.py"
        words = script if isinstance(script, list) else [script]
        with tempfile.TemporaryDirectory() as reports:
            files = [Path(reports, str(rank)) for rank in range(ranks)]
            command = [mpiexec()]
            for rank, file in enumerate(files):
                own = {"PYTHONHASHSEED": rank + 1, "TEST_REPORT": file}
                own |= (rank_env or {}).get(rank, {})
                command += ["-n", "1", "env", *(f"{name}={value}" for name, value in own.items())]
                command += prefix(rank) if callable(prefix) else prefix
                command += [sys.executable, *words, *args, ":"]
            done = run(command[:-1], env=self.environment(env), cwd=self.folder, timeout=timeout)
            values = [json.loads(file.read_text()) if file.exists() else None for file in files]
        if check:
            assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return Job(done.returncode, done.stdout, done.stderr, values)

    def environment(self, env=None):
        """The jobs' variables: none of the caller's `SPMD_*`; `None` in `env` unsets one."""
        base = {name: value for name, value in os.environ.items() if not name.startswith("SPMD_")}
        base |= LAUNCHER_ENV | (REMOTE_ENV if base.get("TEST_REMOTE") else {})
        base["SPMD_CACHE_DIR"] = self.cache
        paths = [str(ROOT / "dev"), base.get("PYTHONPATH")]
        base["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        base |= env or {}
        return {name: str(value) for name, value in base.items() if value is not None}


def run_campaign(script, launch, options):
    """The exit status and findings of a campaign. Modules in `launch.folder` come first."""
    env = launch.environment()
    env["PYTHONPATH"] = os.pathsep.join([str(launch.folder), env["PYTHONPATH"]])
    command = [sys.executable, ROOT / "scripts/campaigns" / script, "--json", *options.split()]
    done = run(command, env=env, timeout=600)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
