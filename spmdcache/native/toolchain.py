"""Running the compiler, and learning what it read."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spmdcache.errors import CompileError
from spmdcache.keys.parts import Inputs
from spmdcache.native import implicit, precompiled
from spmdcache.native.command import INCLUDE_OPTIONS, CompileCommand
from spmdcache.native.inputs import DependencyScanner, identify
from spmdcache.native.source import encode, text_digest

log = logging.getLogger("spmdcache")

_OUTPUT_LINES = 60


class Built(NamedTuple):
    """`storable` is false if the states may not be those that the compiler saw."""

    data: bytes
    states: Inputs
    storable: bool = True


class _Installation(NamedTuple):
    programs: list[str]
    include_dirs: list[str]
    is_gcc: bool


class _Failure(Exception):
    """The message is the reason; `output` is the command and what it printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


_installations: dict[object, _Installation] = {}


def compile_library(source: str, command: CompileCommand, name: str, dump_dir: Path) -> Built:
    """Run a resolved command. Any failure is a `CompileError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="spmdcache-", ignore_cleanup_errors=True) as folder:
            file = Path(os.path.abspath(folder), "kernel" + command.suffix)
            command = command.without_overridden().with_include_dirs(os.path.abspath)
            return _build(source, file, command, name)
    except _Failure as failure:
        raise CompileError(_report(name, failure, file, source, dump_dir)) from None
    except OSError as error:
        raise CompileError(
            f"{name} cannot use its temporary folder ({error}): set TMPDIR to one with room"
        ) from None


def _build(text: str, file: Path, command: CompileCommand, name: str) -> Built:
    """Compile `text` as `file`, with a precompiled header where that saves time."""
    source = precompiled.Source(text, command)
    header = None
    try:
        if header := source.held() or _precompile(source, file, command):
            header.place(file.parent)
            file.write_bytes(encode(source.after(header.prefix)))
            built = _compile(file, command, name, header.headers)
            if header.is_current():
                return built
    except (_Failure, OSError) as error:  # if the source is at fault, the plain build says so
        log.debug("not using a precompiled header: %s", error)
    for leftover in file.parent.glob("*.*"):  # they may have filled the disk
        leftover.unlink()
    file.write_bytes(encode(text))
    built = _compile(file, command, name)
    if header:
        precompiled.drop(header)
    with contextlib.suppress(OSError):
        source.count(_prerequisites(file.with_suffix(".d"))[1:])
    return built


def _precompile(
    source: precompiled.Source, file: Path, command: CompileCommand
) -> precompiled.Precompiled | None:
    """Precompile the start of `source` beside `file`, if enough builds have started so."""
    prefix = source.due()
    if not (prefix and _installation(command).is_gcc and os.path.isdir("/proc/self/fd")):
        return None
    header = file.with_name(precompiled.HEADER)
    result, rule, text = (header.with_suffix(suffix) for suffix in (".pch", ".d", ".i"))
    header.write_text(prefix.text)
    argv = [
        *command.compiler,
        *command.unkeyed_flags,
        *command.flags,
        "-x",
        "c-header",
        str(header),
    ]
    argv += ["-x", "none", *(() if command.linker else command.link_flags)]
    started = time.time_ns()
    _run([*argv, "-E", "-o", str(text)])
    if not precompiled.survives(text.read_text(errors="replace")):
        raise _Failure("a pragma in the headers would be lost")
    if "warning" in _run([*argv, "-c", "-MD", "-MF", str(rule), "-o", str(result)], _in_english()):
        raise _Failure("the compiler's warnings about the headers would be lost")
    first, *headers = _prerequisites(rule) or [""]
    folders = [*command.values(*INCLUDE_OPTIONS), *_installation(command).include_dirs]
    made = precompiled.Precompiled(prefix, result, headers, folders)
    if first != str(header) or any(_changed_since(path, started) for path in headers):
        raise _Failure("what it was made from is not known")
    precompiled.hold(made)
    return made


def _in_english() -> dict[str, str]:
    return os.environ | {"LC_ALL": "C"}


def _compile(
    file: Path, command: CompileCommand, name: str, precompiled_headers: Sequence[str] = ()
) -> Built:
    library, rule, unlinked = (str(file.with_suffix(suffix)) for suffix in (".so", ".d", ".o"))
    front = [*command.compiler, *command.unkeyed_flags, *command.flags, "-MD", "-MF", rule]
    started = time.time_ns()
    if command.linker:
        output = _run([*front, "-c", "-o", unlinked, str(file)])
        _run([*command.linker, "-o", library, unlinked, *command.link_flags])
    else:
        output = _run([*front, "-o", library, str(file), *command.link_flags])
    if not os.path.exists(library):
        raise _Failure(f"{shlex.join(command.compiler)} succeeded but wrote no library")
    _warn_of_implicit_declarations(file, command, name, output)
    return _with_inputs(Path(library).read_bytes(), file, command, started, precompiled_headers)


def _warn_of_implicit_declarations(
    file: Path, command: CompileCommand, name: str, output: str
) -> None:
    build = [*command.compiler, *command.unkeyed_flags, *command.flags, str(file)]
    build += () if command.linker else command.link_flags
    if argv := implicit.check_command(build, output):
        # Without -MF, a -MD among the flags would write into the current folder.
        argv += ["-MD", "-MF", str(file.with_name("check.d"))]
        try:
            output = _run(argv, _in_english())
        except _Failure as failure:
            output = failure.output
        if message := implicit.warning(name, output):
            log.warning("%s", message)


def _with_inputs(
    data: bytes, file: Path, command: CompileCommand, started: int, unlisted: Sequence[str]
) -> Built:
    installation, scanner = _installation(command), DependencyScanner(command)
    inputs = set(scanner.of_command(installation.programs))
    listed = _prerequisites(file.with_suffix(".d"))
    ours = (str(file), str(file.with_name(precompiled.HEADER)))
    headers = [path for path in dict.fromkeys((*unlisted, *listed)) if path not in ours]
    for path in headers:
        inputs.update(scanner.of_header(path, installation.include_dirs))
    states = scanner.states(sorted(inputs))
    if str(file) not in listed and (listed or b"include" in file.read_bytes()):
        log.warning(
            "%s did not list the headers that it read, so its library is not stored. It must "
            "take -MD -MF, and the flags must name no other source file",
            shlex.join(command.compiler),
        )
        return Built(data, states, storable=False)
    return Built(data, states, not any(_changed_since(path, started) for path in headers))


def _run(argv: Sequence[str], environment: dict[str, str] | None = None) -> str:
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
        raise _Failure(
            f"cannot run the compiler {argv[0]!r} ({error.strerror}): "
            "install it, or name another with CC or compiler="
        ) from None
    output = os.fsdecode(done.stdout)
    if done.returncode:
        reason = f"{argv[0]} ended with status {done.returncode}"
        raise _Failure(reason, f"$ {shlex.join(argv)}\n{output}")
    if output:
        log.debug("%s", output)
    return output


def _installation(command: CompileCommand) -> _Installation:
    """What stands behind the command, which may be a wrapper such as `mpicc`."""
    key = (command.compiler, command.suffix, *map(identify, command.compiler), *os.environ.items())
    if key not in _installations:
        language = "c" if command.suffix == ".c" else "c++"
        argv = [*command.compiler, "-E", "-v", "-x", language, os.devnull]
        try:
            output = _run(argv, _in_english())
        except _Failure:
            output = ""  # its headers then count as the user's files, which is only stricter
        programs = re.findall(r'^(?:COLLECT_GCC=(.+)| "?([^"\n]+?)"? -(?:E|cc1) )', output, re.M)
        search = output.partition("search starts here:")[2].partition("End of search list")[0]
        folders = [os.path.normpath(line) for line in re.findall(r"^ (/.*)", search, re.M)]
        _installations[key] = _Installation(
            ["".join(groups) for groups in programs],
            sorted({*folders, *map(os.path.realpath, folders)}),
            "COLLECT_GCC=" in output,
        )
    return _installations[key]


def _prerequisites(rule: Path) -> list[str]:
    """The files in the first rule of a makefile."""
    try:
        text = os.fsdecode(rule.read_bytes())
    except FileNotFoundError:
        return []
    line = text.replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    words = re.findall(r"(?:\\[ \t]|[^ \t])+", line)
    return [re.sub(r"\\([ \t#:])", r"\1", word).replace("$$", "$") for word in words]


def _changed_since(path: str, moment: int) -> bool:
    try:
        # A stamp in the future is another machine's clock, not an edit.
        return moment <= os.stat(path).st_ctime_ns <= time.time_ns()
    except OSError:
        return True


def _report(name: str, failure: _Failure, file: Path, source: str, dump_dir: Path) -> str:
    lines = [f"{name} failed: {failure}"]
    if failure.output:
        saved = _save(source, file.suffix, dump_dir)
        output = failure.output.replace(str(file), str(saved or file.name))
        lines += [f"  {line}" for line in output.splitlines()]
        if len(lines) > _OUTPUT_LINES:
            lines[_OUTPUT_LINES:] = [f"  ... and {len(lines) - _OUTPUT_LINES} more lines"]
        lines.append(f"  source: {saved or f'could not be saved in {dump_dir}'}")
    return "\n".join(lines)


def _save(source: str, suffix: str, dump_dir: Path) -> Path | None:
    stem = f"compile-error-{text_digest(source)[:12]}"
    with contextlib.suppress(OSError):
        dump_dir.mkdir(parents=True, exist_ok=True)
        path = dump_dir.absolute() / (stem + suffix)
        path.write_bytes(encode(source))
        return path
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile(prefix=f"{stem}-", suffix=suffix, delete=False) as file:
            file.write(encode(source))
        return Path(file.name)
    return None
