"""Running the compiler, and learning what it read."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spmdcache.errors import CompileError
from spmdcache.keys.parts import Input, Inputs
from spmdcache.native import gpu, implicit, nvcc, precompiled
from spmdcache.native.command import INCLUDE_OPTIONS, CompileCommand
from spmdcache.native.inputs import GPU, DependencyScanner
from spmdcache.native.installation import (
    Failure,
    Installation,
    behind,
    behind_nvcc,
    in_english,
    run,
)
from spmdcache.native.source import encode, text_digest

log = logging.getLogger("spmdcache")

_OUTPUT_LINES = 60
_CUDA = re.compile(r"\b__(global|device)__\b")
_EXTERN_C = re.compile(r'\bextern\s*"C"')


class Built(NamedTuple):
    """`storable` is false if the states may not be those that the compiler saw."""

    data: bytes
    states: Inputs
    storable: bool = True
    is_cxx: bool = False


def compile_library(source: str, command: CompileCommand, name: str, dump_dir: Path) -> Built:
    """Run a resolved command. Any failure is a `CompileError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="spmdcache-", ignore_cleanup_errors=True) as folder:
            command = command.without_overridden().with_include_dirs(os.path.abspath)
            file = Path(os.path.abspath(folder), "kernel" + command.suffix)
            if built := _build_if_c(source, file, command, name):
                return built
            tools = behind(command, folder)
            file = file.with_name("kernel" + _suffix(source, command, tools))
            if tools.is_nvcc and file.suffix != ".c":
                return _build_cuda(source, file, command, name)
            if not tools.is_cxx:
                return _build(source, file, command, name)
            file.write_bytes(encode(source))
            return _compile(file, _with_own_statics(command, tools), name)
    except Failure as failure:
        report = _report(name, failure, file, source, dump_dir)
        raise CompileError(report + _advice(source, file)) from None
    except OSError as error:
        raise CompileError(
            f"{name} cannot use its temporary folder ({error}): set TMPDIR to one with room"
        ) from None


def _build_if_c(text: str, file: Path, command: CompileCommand, name: str) -> Built | None:
    """Build what shows no sign of C++ at once. None if it does, or if a wrapper hid the sign."""
    if command.is_cxx or _EXTERN_C.search(text) or _CUDA.search(text):
        return None
    try:
        built = _build(text, file, command, name)
    except Failure:
        if (tools := behind(command, file.parent)).is_cxx or tools.is_nvcc:
            return None
        raise
    return None if built.is_cxx or behind(command, file.parent).is_nvcc else built


def _suffix(text: str, command: CompileCommand, tools: Installation) -> str:
    """nvcc and hipcc would take a `.c` file for C, and clang++ would warn of it."""
    if not command.has_defaults or command.suffix != ".c":
        return command.suffix
    if tools.is_nvcc:
        return ".cu"
    is_hipcc = any("hipcc" in os.path.basename(word) for word in command.compiler)
    if is_hipcc and ("hip/" in text or _CUDA.search(text) or _EXTERN_C.search(text)):
        return ".hip"
    return ".cpp" if tools.is_cxx else ".c"


def _with_own_statics(command: CompileCommand, tools: Installation) -> CompileCommand:
    """GCC would let all libraries in a process share the statics of templates and inline functions.

    Two kernels that each define a `table()` would then both read the first one's.
    """
    flags = ("-Xcompiler",) * tools.is_nvcc + ("-fno-gnu-unique",) if tools.is_gcc else ()
    return command._replace(unkeyed_flags=(*flags, *command.unkeyed_flags))


def _build_cuda(text: str, file: Path, command: CompileCommand, name: str) -> Built:
    file.write_bytes(encode(text))
    spelled = nvcc.translated(command) if command.has_defaults else command
    tools, options = behind_nvcc(spelled, file), nvcc.options_in_files(command)
    spelled = spelled._replace(link_flags=(*spelled.link_flags, *tools.link_flags))
    started = time.time_ns()
    data, output = _link(file, _with_own_statics(spelled, tools))
    built = _with_inputs(data, file, command, tools, started)
    if gpu.is_left_to_machine(options):
        built = built._replace(states={**built.states, GPU: gpu.visible()})
    if nvcc.NO_GPU in output:
        log.warning("%s: nvcc found no GPU, and built for its default. Name one with -arch", name)
        return built._replace(storable=built.storable and "sm_" not in gpu.visible())
    return built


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
    except (Failure, OSError) as error:  # if the source is at fault, the plain build says so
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
    if not (prefix and os.path.isdir("/proc/self/fd")):
        return None
    if not (tools := behind(command, file.parent)).is_gcc or tools.is_cxx:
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
    run([*argv, "-E", "-o", str(text)])
    if not precompiled.survives(text.read_text(errors="replace")):
        raise Failure("a pragma in the headers would be lost")
    if "warning" in run([*argv, "-c", "-MD", "-MF", str(rule), "-o", str(result)], in_english()):
        raise Failure("the compiler's warnings about the headers would be lost")
    first, *headers = _prerequisites(rule) or [""]
    folders = [*command.values(*INCLUDE_OPTIONS), *tools.include_dirs]
    made = precompiled.Precompiled(prefix, result, headers, folders)
    if first != str(header) or any(_changed_since(path, started) for path in headers):
        raise Failure("what it was made from is not known")
    precompiled.hold(made)
    return made


def _compile(file: Path, command: CompileCommand, name: str, unlisted: Sequence[str] = ()) -> Built:
    started = time.time_ns()
    data, output = _link(file, command)
    tools = behind(command, file.parent)
    if not tools.is_cxx:
        _warn_of_implicit_declarations(file, command, name, output)
    return _with_inputs(data, file, command, tools, started, unlisted)


def _link(file: Path, command: CompileCommand) -> tuple[bytes, str]:
    """Compile and link. Returns the library, and what the compiler printed."""
    library, rule, unlinked = (str(file.with_suffix(suffix)) for suffix in (".so", ".d", ".o"))
    front = [*command.compiler, *command.unkeyed_flags, *command.flags, "-MD", "-MF", rule]
    if command.linker:
        output = run([*front, "-c", "-o", unlinked, str(file)])
        run([*command.linker, "-o", library, unlinked, *command.link_flags])
    else:
        output = run([*front, "-o", library, str(file), *command.link_flags])
    if not os.path.exists(library):
        raise Failure(f"{shlex.join(command.compiler)} succeeded but wrote no library")
    return Path(library).read_bytes(), output


def _warn_of_implicit_declarations(
    file: Path, command: CompileCommand, name: str, output: str
) -> None:
    build = [*command.compiler, *command.unkeyed_flags, *command.flags, str(file)]
    build += () if command.linker else command.link_flags
    if argv := implicit.check_command(build, output):
        # Without -MF, a -MD among the flags would write into the current folder.
        argv += ["-MD", "-MF", str(file.with_name("check.d"))]
        try:
            output = run(argv, in_english())
        except Failure as failure:
            output = failure.output
        if message := implicit.warning(name, output):
            log.warning("%s", message)


def _with_inputs(
    data: bytes,
    file: Path,
    command: CompileCommand,
    tools: Installation,
    started: int,
    unlisted: Sequence[str] = (),
) -> Built:
    scanner = DependencyScanner(command)
    inputs = {*scanner.of_command(tools.programs), *(Input("toolkit file", f) for f in tools.files)}
    listed = _prerequisites(file.with_suffix(".d"))
    ours = (str(file), str(file.with_name(precompiled.HEADER)))
    headers = [path for path in dict.fromkeys((*unlisted, *listed)) if path not in ours]
    for path in headers:
        inputs.update(scanner.of_header(path, tools.include_dirs))
    states = scanner.states(sorted(inputs))
    if str(file) not in listed and (listed or b"include" in file.read_bytes()):
        log.warning(
            "%s did not list the headers that it read, so its library is not stored. It must "
            "take -MD -MF, and the flags must name no other source file",
            shlex.join(command.compiler),
        )
        return Built(data, states, storable=False, is_cxx=tools.is_cxx)
    is_settled = not any(_changed_since(path, started) for path in headers)
    return Built(data, states, is_settled, tools.is_cxx)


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


def _report(name: str, failure: Failure, file: Path, source: str, dump_dir: Path) -> str:
    lines = [f"{name} failed: {failure}"]
    if failure.output:
        saved = _save(source, file.suffix, dump_dir)
        output = failure.output.replace(str(file), str(saved or file.name))
        lines += [f"  {line}" for line in output.splitlines()]
        if len(lines) > _OUTPUT_LINES:
            lines[_OUTPUT_LINES:] = [f"  ... and {len(lines) - _OUTPUT_LINES} more lines"]
        lines.append(f"  source: {saved or f'could not be saved in {dump_dir}'}")
    return "\n".join(lines)


def _advice(source: str, file: Path) -> str:
    """For a source that seems to be in another language than the compiler's."""
    if file.suffix in (".c", ".cpp") and _CUDA.search(source):
        return '\n  if this is CUDA or HIP, pass compiler="nvcc" or compiler="hipcc"'
    if file.suffix == ".c" and _EXTERN_C.search(source) and "__cplusplus" not in source:
        return '\n  this is C++: pass a compiler for it, such as compiler="c++"'
    return ""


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
