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
from spmdcache.keys.parts import Input, Inputs
from spmdcache.native import gpu, implicit, nvcc, precompiled
from spmdcache.native.command import INCLUDE_OPTIONS, CompileCommand
from spmdcache.native.inputs import GPU, DependencyScanner, identify
from spmdcache.native.source import encode, text_digest

log = logging.getLogger("spmdcache")

_OUTPUT_LINES = 60
_IS_CXX = "compiled_as_cxx"
_CUDA = re.compile(r"\b__(global|device)__\b")
_EXTERN_C = re.compile(r'\bextern\s*"C"')


class Built(NamedTuple):
    """`storable` is false if the states may not be those that the compiler saw."""

    data: bytes
    states: Inputs
    storable: bool = True
    is_cxx: bool = False


class _Installation(NamedTuple):
    programs: list[str]
    include_dirs: list[str]
    is_gcc: bool
    is_cxx: bool
    is_nvcc: bool
    files: Sequence[str] = ()


class _Failure(Exception):
    """The message is the reason; `output` is the command and what it printed."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


_installations: dict[object, _Installation] = {}
_toolkits: dict[object, nvcc.Toolkit] = {}


def compile_library(source: str, command: CompileCommand, name: str, dump_dir: Path) -> Built:
    """Run a resolved command. Any failure is a `CompileError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="spmdcache-", ignore_cleanup_errors=True) as folder:
            command = command.without_overridden().with_include_dirs(os.path.abspath)
            file = Path(os.path.abspath(folder), "kernel" + command.suffix)
            if built := _build_if_c(source, file, command, name):
                return built
            tools = _installation(command, folder)
            file = file.with_name("kernel" + _suffix(source, command, tools))
            if tools.is_nvcc and file.suffix != ".c":
                return _build_cuda(source, file, command, name)
            if not tools.is_cxx:
                return _build(source, file, command, name)
            file.write_bytes(encode(source))
            return _compile(file, _with_own_statics(command, tools), name)
    except _Failure as failure:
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
    except _Failure:
        if (tools := _installation(command, file.parent)).is_cxx or tools.is_nvcc:
            return None
        raise
    return None if built.is_cxx or _installation(command, file.parent).is_nvcc else built


def _suffix(text: str, command: CompileCommand, tools: _Installation) -> str:
    """nvcc and hipcc would take a `.c` file for C, and clang++ would warn of it."""
    if not command.has_defaults or command.suffix != ".c":
        return command.suffix
    if tools.is_nvcc:
        return ".cu"
    is_hipcc = any("hipcc" in os.path.basename(word) for word in command.compiler)
    if is_hipcc and ("hip/" in text or _CUDA.search(text) or _EXTERN_C.search(text)):
        return ".hip"
    return ".cpp" if tools.is_cxx else ".c"


def _with_own_statics(command: CompileCommand, tools: _Installation) -> CompileCommand:
    """GCC would let all libraries in a process share the statics of templates and inline functions.

    Two kernels that each define a `table()` would then both read the first one's.
    """
    flags = ("-Xcompiler",) * tools.is_nvcc + ("-fno-gnu-unique",) if tools.is_gcc else ()
    return command._replace(unkeyed_flags=(*flags, *command.unkeyed_flags))


def _build_cuda(text: str, file: Path, command: CompileCommand, name: str) -> Built:
    file.write_bytes(encode(text))
    spelled = nvcc.translated(command) if command.has_defaults else command
    key = (command, *map(identify, command.compiler), *os.environ.items())
    options = nvcc.options_in_files(command)
    if (toolkit := _toolkits.get((key, options))) is None:
        argv = [*spelled.compiler, "--dryrun", *spelled.unkeyed_flags, *spelled.flags, str(file)]
        argv += () if command.linker else spelled.link_flags
        toolkit = _toolkits[key, options] = nvcc.toolkit(_run(argv))
    host = _installation(CompileCommand((toolkit.host_compiler,), suffix=".cpp"), file.parent)
    tools = host._replace(
        programs=[*toolkit.programs, *host.programs],
        include_dirs=_with_real_paths([*toolkit.include_dirs, *host.include_dirs]),
        is_nvcc=True,
        files=toolkit.files,
    )
    spelled = spelled._replace(link_flags=(*spelled.link_flags, *toolkit.link_flags))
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
    if not (prefix and os.path.isdir("/proc/self/fd")):
        return None
    if not (tools := _installation(command, file.parent)).is_gcc or tools.is_cxx:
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
    folders = [*command.values(*INCLUDE_OPTIONS), *tools.include_dirs]
    made = precompiled.Precompiled(prefix, result, headers, folders)
    if first != str(header) or any(_changed_since(path, started) for path in headers):
        raise _Failure("what it was made from is not known")
    precompiled.hold(made)
    return made


def _in_english() -> dict[str, str]:
    return os.environ | {"LC_ALL": "C"}


def _compile(file: Path, command: CompileCommand, name: str, unlisted: Sequence[str] = ()) -> Built:
    started = time.time_ns()
    data, output = _link(file, command)
    tools = _installation(command, file.parent)
    if not tools.is_cxx:
        _warn_of_implicit_declarations(file, command, name, output)
    return _with_inputs(data, file, command, tools, started, unlisted)


def _link(file: Path, command: CompileCommand) -> tuple[bytes, str]:
    """Compile and link. Returns the library, and what the compiler printed."""
    library, rule, unlinked = (str(file.with_suffix(suffix)) for suffix in (".so", ".d", ".o"))
    front = [*command.compiler, *command.unkeyed_flags, *command.flags, "-MD", "-MF", rule]
    if command.linker:
        output = _run([*front, "-c", "-o", unlinked, str(file)])
        _run([*command.linker, "-o", library, unlinked, *command.link_flags])
    else:
        output = _run([*front, "-o", library, str(file), *command.link_flags])
    if not os.path.exists(library):
        raise _Failure(f"{shlex.join(command.compiler)} succeeded but wrote no library")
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
            output = _run(argv, _in_english())
        except _Failure as failure:
            output = failure.output
        if message := implicit.warning(name, output):
            log.warning("%s", message)


def _with_inputs(
    data: bytes,
    file: Path,
    command: CompileCommand,
    tools: _Installation,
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


def _installation(command: CompileCommand, folder: str | Path) -> _Installation:
    """What stands behind the command, which may be a wrapper such as `mpicc`."""
    # A C++ compiler's name is not enough: hipcc takes a `.c` file for C.
    suffix = ".cpp" if command._replace(compiler=()).is_cxx else ".c"
    key = (command.compiler, suffix, *map(identify, command.compiler), *os.environ.items())
    if key not in _installations:
        probe = Path(folder, "probe" + suffix)
        probe.write_text(f"#ifdef __cplusplus\n{_IS_CXX}\n#endif\n")
        try:
            output = _run([*command.compiler, "-E", "-v", str(probe)], _in_english())
        except _Failure:
            output = ""  # its headers then count as the user's files, which is only stricter
        is_wrapped_nvcc = nvcc.SIGN in output and "nvcc_wrapper" not in " ".join(command.compiler)
        programs = re.findall(r'^(?:COLLECT_GCC=(.+)| "?([^"\n]+?)"? -(?:E|cc1) )', output, re.M)
        search = output.partition("search starts here:")[2].partition("End of search list")[0]
        folders = [os.path.normpath(line) for line in re.findall(r"^ (/.*)", search, re.M)]
        _installations[key] = _Installation(
            ["".join(groups) for groups in programs],
            _with_real_paths(folders),
            is_gcc="COLLECT_GCC=" in output,
            is_cxx=_IS_CXX in output or suffix != ".c",
            is_nvcc=command.is_nvcc or is_wrapped_nvcc,
        )
    return _installations[key]


def _with_real_paths(folders: Sequence[str]) -> list[str]:
    return sorted({*folders, *map(os.path.realpath, folders)})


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
