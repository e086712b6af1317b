"""Runs OpenCL kernels on the CPU with pocl, and makes random ones with barriers and atomics."""

import os
import random
import re
import subprocess
import tempfile
from pathlib import Path

#: Each kernel takes three arrays of doubles and a size, and runs as 2 by 2 groups of 4 by 4.
HOST = r"""
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#define CHECK(call) call; if (status) return printf("%d from %s\n", status, #call), 1
static char source[1 << 20];
int main(int count, char **files) {
  cl_int status, n = 8;
  cl_platform_id platform; cl_device_id device; cl_context context; cl_command_queue queue;
  CHECK(status = clGetPlatformIDs(1, &platform, NULL));
  CHECK(status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
  CHECK(context = clCreateContext(NULL, 1, &device, NULL, NULL, &status));
  CHECK(queue = clCreateCommandQueue(context, device, 0, &status));
  for (int k = 1; k < count; ++k) {
    FILE *file = fopen(files[k], "r");
    size_t size = fread(source, 1, sizeof source, file), group[] = {4, 4}, all[] = {8, 8};
    const char *text = source;
    union { double real; unsigned long bits; } data[256];
    cl_program program; cl_kernel kernel; cl_mem arrays[3];
    unsigned long digest = 0;
    fclose(file);
    CHECK(program = clCreateProgramWithSource(context, 1, &text, &size, &status));
    CHECK(status = clBuildProgram(program, 1, &device, "-w", NULL, NULL));
    CHECK(status = clCreateKernelsInProgram(program, 1, &kernel, NULL));
    for (int a = 0; a < 3; ++a) {
      for (int i = 0; i < 256; ++i) data[i].real = ((i * 37 + a * 11) % 101 - 47.3) / 31.7;
      CHECK(arrays[a] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, data, &status));
      CHECK(status = clSetKernelArg(kernel, a, sizeof(cl_mem), arrays + a));
    }
    CHECK(status = clSetKernelArg(kernel, 3, sizeof n, &n));
    CHECK(status = clEnqueueNDRangeKernel(queue, kernel, 2, NULL, all, group, 0, NULL, NULL));
    for (int a = 0; a < 3; ++a) {
      CHECK(status = clEnqueueReadBuffer(queue, arrays[a], 1, 0, sizeof data, data, 0, NULL, NULL));
      for (int i = 0; i < 256; ++i)
        digest = (digest ^ digest >> 29 ^ data[i].bits) * 0x9e3779b97f4a7c15;
      clReleaseMemObject(arrays[a]);
    }
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    printf("%lx\n", digest);
  }
}
"""
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def results(sources):
    """A digest of the arrays that each kernel leaves."""
    with tempfile.TemporaryDirectory() as folder:
        host, files = Path(folder, "host"), [Path(folder, f"{n}.cl") for n in range(len(sources))]
        for file, source in zip(files, sources, strict=True):
            file.write_text(source)
        subprocess.run(
            ["gcc", "-xc", "-", "-o", host, "-lOpenCL"], input=HOST, text=True, check=True
        )
        env = os.environ | {"POCL_CACHE_DIR": folder, "POCL_MAX_PTHREAD_COUNT": "1"}
        run = subprocess.run([host, *files], env=env, text=True, stdout=-1, timeout=900)
    assert run.returncode == 0, run.stdout
    return run.stdout.split()


def spellings(seed):
    """A kernel without races, a renaming of it, and a renaming with some blind swaps."""
    rng = random.Random(seed)
    names = ["@0", "@1", "@2"]

    def value(*more):
        x, y, z, w = (rng.choice([*names, "a[i]", "b[i]", "0.7", *more]) for _ in range(4))
        return rng.choice([(f"{x} * {y}", f"{z} * {w}"), (x, f"{z} * {w}"), (x, y)])

    # Each is a text with a hole for a sum, and the sum's two terms.
    lines = [("double @3 = {} + {};", value()), ("double @4 = {} * {};", ("@0", "b[i]"))]
    names += ["@3", "@4"]
    for _ in range(2):
        lines += [("s[l] = {} + {};", value()), ("@0 = {} + {};", value()), (BARRIER, ())]
        lines += [("@1 = {} + {};", ("s[(l + 1) % 16]", "@1")), ("@2 = {} + {};", value("s[0]"))]
        lines += [("atomic_add(count, l);", ())] * (rng.random() < 0.3) + [(BARRIER, ())]
    lines += [("c[2 * i] = {} + {};", value()), ("c[2 * i + 1] = {} + {};", value())]

    def spell(lines):
        body = "\n".join(text.format(*terms) for text, terms in lines)
        text = f"""#define lid(N) ((int) get_local_id(N))
__kernel void run(__global const double *restrict a, __global const double *restrict b,
                  __global double *restrict c, int const n) {{
__local double s[16];
int l = 4 * lid(1) + lid(0), i = n * get_global_id(1) + get_global_id(0);
__global int *count = (__global int *) (c + 255);
double @0 = a[i + 1], @1 = b[i + 2] / 3, @2 = a[i] - 0.1;
{body}
c[128 + i] = @0 - @1 / 3 - @2 / 7;
}}
"""
        chosen = rng.sample("p q r u v w t0 t1 p0 x".split(), 5)  # noqa: SIM905
        return re.sub(r"@(\d)", lambda match: chosen[int(match[1])], text)

    swapped = [*lines]
    for _ in range(2):
        n = rng.randrange(2, len(lines) - 1)
        if rng.random() < 0.4:
            swapped[n : n + 2] = swapped[n + 1], swapped[n]
        else:
            swapped[n] = swapped[n][0], swapped[n][1][::-1]
    return spell(lines), spell(lines), spell(swapped)
