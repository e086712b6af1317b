"""CUDA, and the GPU in the key. No test needs a GPU: a stand-in plays the driver."""

import logging
import os
import re
import shutil
import subprocess

import pytest
from support.native import Traces, stand_in_driver

import spmdcache
from spmdcache import CompileError, compile_c
from spmdcache.native import gpu, nvcc
from spmdcache.native.c import make_command

KERNEL = """
__global__ void axpy(double a, double *x) { x[threadIdx.x] += a * x[0]; }
extern "C" void run(double *x) { axpy<<<1, 32>>>(2, x); }
extern "C" int architecture() { int all[] = {__CUDA_ARCH_LIST__}; return all[0]; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver(tmp_path_factory.mktemp("driver"))


@pytest.mark.needs("nvcc", "ccache")
def test_a_build_with_headers_and_libraries_follows_edits(new_job, tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "my files").mkdir()
    (folder / "a.cuh").write_text("#define A 10\n")
    command = ["cc", "-shared", "-x", "c", "-", "-o", folder / "libforcuda.so"]
    subprocess.run(command, input=b"int other(void) { return 5; }", check=True, timeout=60)
    monkeypatch.setenv("CC", f"ccache {shutil.which('nvcc')}")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    source = f'#include "a.cuh"\n{KERNEL}extern "C" int other();\n'
    source += 'extern "C" int f() { return A + B + other(); }'
    flags = "-gencode arch=compute_80,code=sm_80 -O3 -Werror all-warnings -Xcompiler -DB=100"
    options = {"flags": flags, "include_dirs": folder, "library_dirs": folder}

    def build(comm):
        return compile_c(source, comm=comm, libraries=["forcuda"], **options)

    caplog.set_level(logging.DEBUG, "spmdcache")
    with spmdcache.configure(debug_dir=tmp_path / "debug"):
        library = build(comm := new_job())
        assert (library.f(), library.architecture()) == (115, 800)
        assert build(new_job()) is library
        assert [file.read_text() for file in tmp_path.glob("debug/*/kernel.cu")] == [source]
        (folder / "a.cuh").write_text("#define A 20\n")
        assert build(comm).f() == 125
    assert len(re.findall("running ccache .* -o ", caplog.text)) == 2


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize(
    ("flags", "variable", "fused", "level"),
    [
        ("", "", False, "-O2"),
        ("-fmad=true -O0 -fPIC", "", True, None),
        ("--fmad true -Xcompiler -O1", "", True, "-O1"),
        ("--use_fast_math -x cu", "", True, "-O2"),
        ("", "-fmad=true -O3", True, "-O3"),
    ],
)
def test_flags_override_the_defaults_without_a_warning(monkeypatch, flags, variable, fused, level):
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", variable)
    command = nvcc.translated(make_command(flags))
    argv = ["nvcc", "--dryrun", *command.flags, "kernel.cu", *command.link_flags]
    steps = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60).stderr
    assert set(re.findall(r"-fmad=(\d)", steps)) == {str(int(fused))}
    assert [None, *re.findall(r" (-O\d)", steps.splitlines()[-1])][-1] == level
    assert "nvcc warning" not in steps


@pytest.mark.needs("nvcc")
def test_an_error_points_into_the_saved_source(new_job, tmp_path):
    (wrapper := tmp_path / "wrapper").write_text('#!/bin/sh\nexec nvcc "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(CompileError, match=r"compile-error-\w+\.cu\(1\): error.*absent"):
        compile_c("__global__ void f() { absent(); }", comm=new_job(), compiler=wrapper)
    with pytest.raises(CompileError, match="no-such-host"):
        compile_c(KERNEL, comm=new_job(), compiler="nvcc -ccbin no-such-host")


@pytest.mark.needs("nvcc")
def test_the_host_compiler_and_nvccs_own_programs_count(new_job, tmp_path, monkeypatch):
    def host_with(value):
        (tmp_path / "g++").write_text(f'#!/bin/sh\nexec {shutil.which("g++")} -DV={value} "$@"\n')
        (tmp_path / "g++").chmod(0o755)

    def value():
        flags = ["-ccbin", tmp_path / "g++"]
        source = 'extern "C" int f() { return V; }'
        return compile_c(source, comm=new_job(), compiler="nvcc", flags=flags).f()

    host_with(1)
    assert value() == 1
    host_with(2)
    with spmdcache.configure(frozen=True):
        with pytest.raises(spmdcache.CacheMissError, match=r"compiler \S+g\+\+ changed"):
            value()
        (tmp_path / "g++").unlink()
        assert value() == 1
        monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DW")
        with pytest.raises(spmdcache.CacheMissError, match="NVCC_APPEND_FLAGS changed"):
            value()
    steps = subprocess.run(["nvcc", "--dryrun", "a.cu"], capture_output=True, text=True, timeout=60)
    programs = nvcc.toolkit(steps.stderr).programs
    assert {"nvcc", "cicc", "ptxas", "cudafe++"} <= set(map(os.path.basename, programs))
    assert all(map(shutil.which, programs))


NATIVE = f"""
import ctypes
import spmdcache
from support.jobs import report

library = spmdcache.compile_c({KERNEL!r}, compiler="nvcc", flags=["-arch=native"])
report([library.architecture(), ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "started").value])
"""


@pytest.mark.needs("nvcc", "strace")
def test_each_kind_of_gpu_gets_its_own_build(launch, driver, tmp_path):
    mixed = {"GPUS": "80 90", "CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": 1}
    machines = {0: {"GPUS": "80"}, 1: mixed, 2: {"GPUS": "80 80"}}
    traces = Traces(tmp_path)

    def trace_last(rank):
        return traces(rank) if rank == 2 else []

    done = launch(NATIVE, 3, env=driver | {"SPMD_STRICT": 1}, rank_env=machines, prefix=trace_last)
    assert done.reports == [[800, 0], [900, 0], [800, 0]]
    assert traces.programs(2) == []

    frozen = {"env": driver | {"SPMD_FROZEN": 1}, "prefix": ["env", "PATH=/nowhere"]}
    done = launch(NATIVE, rank_env={0: {"GPUS": "90"}, 1: {"GPUS": "80"}}, **frozen)
    assert done.reports == [[900, 0], [800, 0]]


CHOICES = """
import os
import spmdcache
from spmdcache.native import gpu
from support.jobs import report

seen = []
for choice in "1", "0,1", "", "-1", "7,0", "1,7,0", "GPU-0a", "GPU-9":
    os.environ["CUDA_VISIBLE_DEVICES"] = choice
    seen.append(gpu.visible())
del os.environ["CUDA_VISIBLE_DEVICES"]

# clang's option, for a compiler that takes the GPU from the variable.
for choice in "0", "1", "0":
    os.environ["CUDA_VISIBLE_DEVICES"] = choice
    options = {"compiler": "./offloading", "flags": ["--offload-arch=native"]}
    seen.append(spmdcache.compile_c("int f(void) { return GPU; }", **options).f())
report(seen)
"""


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (
            {"GPUS": "80 90", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            ["sm_90", "sm_80 sm_90", *[gpu.NONE] * 3, "sm_90", "sm_80", gpu.NONE, 0, 1, 0],
        ),
        ({"GPUS": "86 86"}, [*["sm_86"] * 2, *[gpu.NONE] * 3, *["sm_86"] * 2, gpu.NONE, 0, 0, 0]),
        ({"GPUS": "80 90"}, ["1 by speed of sm_80 (X) sm_90 (X)", ..., 0, 1, 0]),
        ({"GPUS": "80 90", "NO_NVML": 1}, ["sm_90", ..., 0, 1, 0]),
    ],
)
def test_only_the_visible_gpus_count(launch, driver, machine, expected):
    script = '#!/bin/sh\nfor word; do shift; [ "$word" = --offload-arch=native ] || '
    script += 'set -- "$@" "$word"; done\nexec cc -DGPU=$CUDA_VISIBLE_DEVICES "$@"\n'
    (launch.folder / "offloading").write_text(script)
    (launch.folder / "offloading").chmod(0o755)
    (seen,) = launch(CHOICES, 1, env=driver | machine).reports
    if ... in expected:
        seen[1:-3] = [...]
    assert seen == expected


def test_amds_gpus_are_read_from_the_kernels_listing(tmp_path, monkeypatch):
    for node, version in enumerate([0, 90010, 90010]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\n"
        )
    monkeypatch.setattr(gpu, "_AMD_NODES", str(tmp_path))
    monkeypatch.setattr(gpu, "_nvidia", list)
    for name in gpu.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert gpu.visible() == "gfx90a"
    (tmp_path / "2/properties").write_text("gfx_target_version 110000\n")
    assert gpu.visible() == "gfx90a gfx1100 ROCR_VISIBLE_DEVICES=1"


LEFT_OPEN = """nvcc -arch=native; nvcc -arch native; nvcc --gpu-architecture=native
    nvcc --gpu-architecture native -gencode arch=compute_80,code=sm_80; /opt/rocm/bin/hipcc -O3
    hipcc --offload-arch=gfx90a,native; clang++ -x cuda --cuda-gpu-arch=native
    clang -fopenmp-targets=nvptx64; nvc++ -acc; nvc -mp=gpu -gpu=managed; nvc++ -stdpar
    nvc++ -cuda -gpu=cc80,ccnative; nvcc -Xcompiler=-O3,-march=native"""
DECIDED = """nvcc; nvcc -arch=sm_80; nvcc -arch=all; hipcc --offload-arch=gfx90a; nvc++
    cc -DX=native; nvc++ -acc -gpu=cc80; nvc++ -acc=multicore; nvc -mp=gpu -gpu=ccall
    clang++ -x cuda; clang -fopenmp-targets=amdgcn-amd-amdhsa -Xopenmp-target -march=gfx90a"""


@pytest.mark.parametrize("is_portable", [False, True])
def test_the_machine_counts_wherever_the_flags_leave_it_open(is_portable):
    lines = DECIDED if is_portable else LEFT_OPEN
    plain = make_command(()).target()
    for compiler, *flags in map(str.split, re.split("[;\n]", lines)):
        targets = (
            make_command(flags, compiler=compiler).target(),
            make_command((), compiler=compiler).target(flags),  # from a variable
        )
        assert [each == plain for each in targets] == [is_portable] * 2, (compiler, flags)
