"""Small loopy kernels from text, and their results when compiled by the real C compiler."""

import ctypes
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import loopy as lp
import numpy as np

lp.set_caching_enabled(False)  # its disk cache would answer for a kernel that only looks equal

SIZE = 4
ARRAYS = {"a": 2, "b": 2, "c": 1, "d": 1, "x": 2, "y": 1}  # name: number of axes


def arguments():
    """Inputs `a` to `d`, outputs `x` and `y`, the indices `p` and the length `n`."""
    found = [lp.GlobalArg(name, np.float64, (SIZE,) * axes) for name, axes in ARRAYS.items()]
    return [*found, lp.GlobalArg("p", np.int32, (SIZE,)), lp.ValueArg("n", np.int32)]


def kernel(instructions, inames="i", *, data=(), domains=None, make=lp.make_kernel, **options):
    """A translation unit with those arguments, in which each iname runs from 0 to 3."""
    domains = domains or [f"{{[{name}]: 0 <= {name} < {SIZE}}}" for name in inames.split()]
    options = {"target": lp.CTarget(), "lang_version": (2018, 2), "name": "demo"} | options
    with warnings.catch_warnings(action="ignore"):
        return make(domains, instructions, [*arguments(), *data], **options)


def c_source(unit):
    with warnings.catch_warnings(action="ignore"):
        return lp.generate_code_v2(unit).device_code()


def bits(unit):
    """The bytes of all arrays after runs on a few sets of data of very mixed magnitudes."""
    entry, code = unit.default_entrypoint, c_source(unit)
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
        source.write_text("#include <math.h>\n#include <stdbool.h>\n" + code)
        flags = ["-std=gnu11", "-fgnu89-inline", "-ffp-contract=off", "-w", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(str(library))[entry.name]
    # loopy leaves unused arguments out of the signature.
    passed = re.findall(r"(\w+)[,)]", re.search(rf"void {entry.name}\(.*", code)[0])
    random = np.random.default_rng(0)
    results = []
    for _ in range(8):
        values = {arg.name: _value(arg, random) for arg in entry.args}
        given = [values[name] for name in passed]
        function(*(ctypes.c_void_p(v.ctypes.data) if np.ndim(v) else v for v in given))
        results += [np.where(v == v, v, 0).tobytes() for v in values.values() if np.ndim(v)]
    return b"".join(results)


def _value(arg, random):
    if isinstance(arg, lp.ValueArg):
        return SIZE - 1
    if arg.dtype.is_integral():
        return random.integers(0, SIZE, arg.shape).astype(arg.dtype.numpy_dtype)
    values = random.normal(size=arg.shape) * 2.0 ** random.integers(-4, 5, arg.shape)
    return values.astype(arg.dtype.numpy_dtype)
