"""A compiler that counts its builds, system-call traces of ranks, and a stand-in GPU driver."""

import os
import shlex
import subprocess
from pathlib import Path


class CountingCompiler:
    """A script at `path` that runs `cc` with `extra` flags."""

    def __init__(self, path, extra=""):
        self.path = Path(path)
        self._log = self.path.with_name("builds.log")
        self.install(extra)

    def install(self, extra=""):
        note = f'case " $* " in *" -o "*) echo >> {shlex.quote(str(self._log))};; esac'
        self.path.write_text(f'#!/bin/sh\n{note}\nexec cc {extra} "$@"\n')
        self.path.chmod(0o755)

    @property
    def builds(self):
        return self._log.read_text().count("\n") if self._log.exists() else 0


class Traces:
    """Pass it as `launch(prefix=...)`; `traces[rank]` is then that rank's calls on paths."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def __call__(self, rank):
        options = ["-f", "-y", "--seccomp-bpf", "-e", "trace=%file"]
        return ["strace", *options, "-o", self._folder / f"trace-{rank}"]

    def __getitem__(self, rank):
        return (self._folder / f"trace-{rank}").read_text().splitlines()

    def programs(self, rank):
        """What the rank started, Python itself aside."""
        return [line.split('"')[1] for line in self[rank] if " execve(" in line][1:]

    def mentioning(self, rank, path):
        return [line for line in self[rank] if str(path) in line]


# Before a program: runs it, and shows where it stopped. It asks no server for debug information.
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]
GDB += [
    "-iex",
    "set auto-solib-add off",
    "-ex",
    "run",
    "-ex",
    "sharedlibrary kernel",
    "-ex",
    "frame",
]
GDB += ["--args"]


# The calls that spmdcache and nvcc make to NVIDIA's driver. $GPUS lists compute capabilities, such
# as "80 90". NVML fails if $NO_NVML is set. Starting CUDA sets `started`.
_DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int started;
static int count(void) { return getenv("GPUS") ? (strlen(getenv("GPUS")) + 1) / 3 : 0; }
static int digit(long device, int place) { return getenv("GPUS")[3 * device + place] - '0'; }

int nvmlInit_v2(void) { return getenv("NO_NVML") ? 9 : 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = count(); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned at, long *handle) { *handle = at + 1; return 0; }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
    *major = digit(handle - 1, 0), *minor = digit(handle - 1, 1);
    return 0;
}
int nvmlDeviceGetUUID(long handle, char *text, unsigned room) {
    return !snprintf(text, room, "GPU-%lda5", handle - 1);
}
int nvmlDeviceGetName(long handle, char *text, unsigned room) { return !snprintf(text, room, "X"); }

static const char *choice(void) { return getenv("CUDA_VISIBLE_DEVICES"); }  /* one digit, or none */
int cuInit(unsigned flags) { started = 1; return count() && !(choice() && !*choice()) ? 0 : 100; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGetCount(int *n) { *n = choice() ? 1 : count(); return 0; }
int cuDeviceGet(int *device, int at) { *device = choice() ? atoi(choice()) : at; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = digit(device, attribute - 75);
    return 0;
}
"""


def stand_in_driver(folder):
    """Build a stand-in for NVIDIA's libraries. Returns the variables under which jobs find it."""
    library = Path(folder, "libcuda.so.1")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=_DRIVER, text=True, check=True, timeout=60)
    library.with_name("libnvidia-ml.so.1").symlink_to(library)
    paths = [str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return {"LD_LIBRARY_PATH": os.pathsep.join(paths)}
