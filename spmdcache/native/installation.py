"""Running a compiler, and asking it what it is: its programs, its folders and its language."""

from __future__ import annotations

import logging
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spmdcache.native import nvcc
from spmdcache.native.command import CompileCommand
from spmdcache.native.inputs import identify

log = logging.getLogger("spmdcache")

_IS_CXX = "compiled_as_cxx"


class Installation(NamedTuple):
    programs: list[str]
    include_dirs: list[str]
    is_gcc: bool
    is_cxx: bool
    is_nvcc: bool
    files: Sequence[str] = ()
    link_flags: Sequence[str] = ()


class Failure(Exception):
    """The message is the reason; `output` is the command and what it printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


_installations: dict[object, Installation] = {}
_toolkits: dict[object, nvcc.Toolkit] = {}


def run(argv: Sequence[str], environment: dict[str, str] | None = None) -> str:
    log.debug("running %s", shlex.join(argv))
    try:
        done = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise Failure(
            f"cannot run the compiler {argv[0]!r} ({error.strerror}): "
            "install it, or name another with CC or compiler="
        ) from None
    output = os.fsdecode(done.stdout)
    if done.returncode:
        reason = f"{argv[0]} ended with status {done.returncode}"
        raise Failure(reason, f"$ {shlex.join(argv)}\n{output}")
    if output:
        log.debug("%s", output)
    return output


def in_english() -> dict[str, str]:
    return os.environ | {"LC_ALL": "C"}


def behind(command: CompileCommand, folder: str | Path) -> Installation:
    """What stands behind the command, which may be a wrapper such as `mpicc`."""
    # A C++ compiler's name is not enough: hipcc takes a `.c` file for C.
    suffix = ".cpp" if command._replace(compiler=()).is_cxx else ".c"
    key = (command.compiler, suffix, *map(identify, command.compiler), *os.environ.items())
    if key not in _installations:
        probe = Path(folder, "probe" + suffix)
        probe.write_text(f"#ifdef __cplusplus\n{_IS_CXX}\n#endif\n")
        try:
            output = run([*command.compiler, "-E", "-v", str(probe)], in_english())
        except Failure:
            output = ""  # its headers then count as the user's files, which is only stricter
        is_wrapped_nvcc = nvcc.SIGN in output and "nvcc_wrapper" not in " ".join(command.compiler)
        programs = re.findall(r'^(?:COLLECT_GCC=(.+)| "?([^"\n]+?)"? -(?:E|cc1) )', output, re.M)
        search = output.partition("search starts here:")[2].partition("End of search list")[0]
        folders = [os.path.normpath(line) for line in re.findall(r"^ (/.*)", search, re.M)]
        _installations[key] = Installation(
            ["".join(groups) for groups in programs],
            _with_real_paths(folders),
            is_gcc="COLLECT_GCC=" in output,
            is_cxx=_IS_CXX in output or suffix != ".c",
            is_nvcc=command.is_nvcc or is_wrapped_nvcc,
        )
    return _installations[key]


def behind_nvcc(command: CompileCommand, file: Path) -> Installation:
    """The toolkit and the host compiler that this command would use for `file`."""
    options = nvcc.options_in_files(command)
    key = (command, options, *map(identify, command.compiler), *os.environ.items())
    if key not in _toolkits:
        argv = [*command.compiler, "--dryrun", *command.unkeyed_flags, *command.flags, str(file)]
        _toolkits[key] = nvcc.toolkit(run([*argv, *(() if command.linker else command.link_flags)]))
    toolkit = _toolkits[key]
    host = behind(CompileCommand((toolkit.host_compiler,), suffix=".cpp"), file.parent)
    return host._replace(
        programs=[*toolkit.programs, *host.programs],
        include_dirs=_with_real_paths([*toolkit.include_dirs, *host.include_dirs]),
        is_nvcc=True,
        files=toolkit.files,
        link_flags=toolkit.link_flags,
    )


def _with_real_paths(folders: Sequence[str]) -> list[str]:
    return sorted({*folders, *map(os.path.realpath, folders)})
