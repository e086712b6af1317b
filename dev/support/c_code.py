"""Compiling and running C, and respelling real kernels."""

import ctypes
import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np

GCC = ["gcc", "-O0", "-ffp-contract=off", "-Werror=implicit-function-declaration"]
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PUBLIC_FUNCTION = re.compile(r"^(?:void|double|int) (\w+) ?\(([^)]*)\)\s*\{", re.MULTILINE)


def output_of(source, folder, *flags):
    """What a whole program prints."""
    program = Path(folder, "program")
    command = [*GCC, *flags, "-xc", "-", "-o", program, "-lm"]
    subprocess.run(command, input=source, text=True, check=True, cwd=folder)
    return subprocess.check_output([program], text=True, timeout=60)


def machine_code(source, *flags):
    command = [*GCC, *flags, "-S", "-xc", "-", "-o", "-"]
    return subprocess.run(command, input=source, text=True, check=True, stdout=-1).stdout


def load(source, path, *flags):
    command = [*GCC, *flags, "-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(path))


def bits(library, source):
    """Every byte that the source's public functions leave, given made-up arguments."""
    rng, result = np.random.default_rng(0), []
    for name, parameters in _PUBLIC_FUNCTION.findall(COMMENT.sub("", source)):
        arguments = [_argument(parameter, rng) for parameter in parameters.split(",")]
        function = getattr(library, name)
        function.restype = ctypes.c_double if f"double {name}" in source else None
        value = function(*[getattr(argument, "ctypes", argument) for argument in arguments])
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        result += [value, *[np.nan_to_num(array, nan=7.0).tobytes() for array in arrays]]
    assert result, "the source has no public function"
    return result


def _argument(parameter, rng):
    if "*" in parameter:
        if "double" in parameter or "PetscScalar" in parameter:
            return rng.uniform(0.1, 0.4, 20_000)
        return np.arange(1000, dtype=np.int32) % 7 * bool(re.search(r"\bmap\d", parameter))
    if "double" in parameter:
        return ctypes.c_double(rng.uniform(0.5, 1.5))
    if "_stride" in parameter:
        return ctypes.c_int64(11 if parameter.endswith("0") else 1)
    return ctypes.c_int64(0 if parameter.endswith("start") else 7)


def cases(corpus, *generators):
    """Each case of the corpus as its entry in the index, with `texts` by file name."""
    for case in json.loads((corpus / "index.json").read_text()):
        if case["case"].startswith(generators or ""):
            files = sorted((corpus / case["case"]).glob("*.c"))
            yield {**case, "texts": {file.name: file.read_text() for file in files}}


def with_names_permuted(source, seed):
    """The locals that hold numbers trade names."""
    source = COMMENT.sub("", source)
    types = r"(?:double|float|int|int32_t|int64_t)(?: const| complex)?"
    names = re.findall(
        rf"(?:^ +|for ?\(|^static const |^(?=double ))(?:const )?{types} (\w+)\b(?! ?\()",
        source,
        re.MULTILINE,
    )
    fixed = " ".join(
        re.findall(
            r"#include.*|#define(?:.*\\\n)*.*|struct \w+\s*\{[^}]*|^static .*_form_.*",
            source,
            re.MULTILINE,
        )
    )
    names = sorted(set(names) - set(re.findall(r"\w+", fixed)))
    renamed = dict(zip(names, random.Random(seed).sample(names, len(names)), strict=True))
    return re.sub(r"\w+", lambda match: renamed.get(match[0], match[0]), source)


def with_declarations_shuffled(source, seed):
    """Shuffles each run of one-line declarations of reals, but for those that use each other."""
    rng, lines = random.Random(seed), COMMENT.sub("", source).split("\n")
    declaration = re.compile(r"\s*(?:static )?(?:const )?(?:double|float) (\w+)[^;]*[^,];")
    for _ in range(20 * len(lines)):
        n = rng.randrange(len(lines) - 1)
        first, second = (declaration.fullmatch(line) for line in lines[n : n + 2])
        if first and second and first[1] not in re.findall(r"\w+", second[0]):
            is_field = re.search(r"section\d", first[0])
            lines[n : n + 2] = (first[0], second[0]) if is_field else (second[0], first[0])
    return "\n".join(lines)
