"""nvcc's own spelling of options, and what its dry run says about the toolkit.

Keys hold the command as GCC would take it. Only the rank that builds knows what `$CC` or a wrapper
stands for, and it translates.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
import shutil
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spmdcache.native import variables
from spmdcache.native.command import DEFAULT_FLAGS, CompileCommand

SIGN = "#$ _HERE_="  # in what it prints under -v
NO_GPU = "Cannot find valid GPU"  # its warning under -arch=native

_DECIDES_FUSION = re.compile(r"--?(fmad(=.*)?|use_fast_math)|-ffp-contract=(on|fast)")
_DECIDES_LEVEL = re.compile(r"-O(=?\d+)?|--optimize(=.*)?")
_DECIDES_LINES = ("-G", "--device-debug", "-lineinfo", "--generate-line-info")
_RUNTIME = ("libcudart_static.a", "libcudadevrt.a")


class Toolkit(NamedTuple):
    host_compiler: str
    programs: list[str]
    include_dirs: list[str]
    files: list[str]  # that go into every library, or steer nvcc
    link_flags: list[str]  # that nvcc needs to find its own runtime


def translated(command: CompileCommand) -> CompileCommand:
    """A command of `compile_c`, for nvcc. A default that a flag overrides would draw a warning."""
    own = command.flags[len(DEFAULT_FLAGS) :]
    words = [*command.compiler, *own, *command.link_flags, *variables.flags(variables.snapshot())]
    has_level = any(map(_DECIDES_LEVEL.fullmatch, words))
    for_host = [flag for flag in DEFAULT_FLAGS if not (has_level and flag.startswith("-O"))]
    flags = ["-forward-unknown-to-host-compiler", "-Xcompiler", ",".join(for_host)]
    if not any(map(_DECIDES_FUSION.fullmatch, words)):
        flags.append("-fmad=false")
    if "-g" in words and not any(word in _DECIDES_LINES for word in words):
        flags.append("-lineinfo")
    return command._replace(
        flags=(*flags, *_respelled(own)), link_flags=tuple(_respelled(command.link_flags))
    )


def _respelled(words: tuple[str, ...]) -> Iterator[str]:
    for before, word in zip(("", *words), words, strict=False):
        if before == "-Xlinker" and os.path.isdir(word):
            yield f'"{word}"'  # nvcc hands it to a shell
        elif before.startswith("-X") and "=" not in before:
            yield word
        elif word.startswith("-Wl,"):
            yield from ("-Xlinker", word.removeprefix("-Wl,"))
        elif word.startswith("-isystem/"):
            yield from ("-isystem", word.removeprefix("-isystem"))
        else:
            yield word


def toolkit(dry_run: str) -> Toolkit:
    """Read the lines of `--dryrun`, each of which sets a variable or runs a program."""
    values: dict[str, str] = {}
    programs: list[str] = []
    host = ""
    for line in re.findall(r"^#\$ (.*)", dry_run, re.MULTILINE):
        if setting := re.fullmatch(r"(\w+)=(.*)", line):
            values[setting[1]] = setting[2]
        elif (words := _split(line)) and words[0] not in ("rm", "--"):
            word = string.Template(words[0]).safe_substitute(values)
            found = shutil.which(word, path=values.get("PATH"))
            # A bare name stays one if it can, so that another program of that name counts.
            programs.append(word if found in (None, shutil.which(word)) else str(found))
            host = host or programs[-1] * ("-E" in words or "-c" in words)

    def folders(*names: str) -> list[str]:
        words = _split(" ".join(values.get(name, "") for name in names))
        return [os.path.normpath(re.sub("^-[IL]", "", word)) for word in words if "/" in word]

    def runtime(places: Sequence[str]) -> list[str]:
        return [*filter(os.path.isfile, (os.path.join(d, f) for d in places for f in _RUNTIME))]

    here, link_flags = values.get("_HERE_", os.devnull), []
    archives = runtime(folders("LIBRARIES"))
    # NVIDIA's wheels have the runtime in `lib`, and an nvcc that looks in `lib64`.
    if not archives and (archives := runtime([os.path.join(os.path.dirname(here), "lib")])):
        link_flags = [f"-L{os.path.dirname(archives[0])}"]
    bitcode = os.path.join(glob.escape(values.get("NVVMIR_LIBRARY_DIR", os.devnull)), "*.bc")
    files = [os.path.join(here, "nvcc.profile"), *sorted(glob.glob(bitcode)), *archives]
    programs = [*dict.fromkeys([os.path.join(here, "nvcc"), *programs])]
    return Toolkit(host, programs, folders("INCLUDES", "SYSTEM_INCLUDES"), files, link_flags)


def options_in_files(command: CompileCommand) -> str:
    """What the files that `--options-file` names add to the command."""
    words = [*command.words, *variables.flags(variables.snapshot())]
    lists = re.findall(r"\0(?:-optf|--options-file)[=\0]([^\0]+)", "\0".join(["", *words]))
    texts = []
    for name in (name for each in lists for name in each.split(",")):
        with contextlib.suppress(OSError):
            texts.append(Path(name).read_text(errors="replace"))
    return " ".join(texts)


def _split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
