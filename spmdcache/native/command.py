"""A compiler command, and what its flags say about the files and the processors it depends on."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from spmdcache.native import gpu
from spmdcache.report.environment import cpu_info

INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
# Of `compile_c`. Without contraction, a result does not depend on which products were fused.
DEFAULT_FLAGS = ("-O2", "-fPIC", "-ffp-contract=off")

# Kokkos's nvcc_wrapper takes GCC's options.
_NVCC = re.compile(r"(.*[-_])?nvcc(-?[\d.]+)?")
_CXX = re.compile(r".*(\+\+|cxx|icp[cx]|dpcpp|nvcc|hipcc).*|(mpi|cray)?CC|(mpi)?FCC|xlC(_r)?")
_CXX_OPTION = re.compile(r" (-x[ =]?|--(x|language)[ =])(c\+\+|cu|hip)| --driver-mode=g\+\+")
# nvcc's options that take lists, and GCC's names for them.
_NVCC_LISTS = {"--include-path": "-I", "--system-include": "-isystem", "--library-path": "-L"}
_NVCC_LISTS |= {"--library": "-l"} | {name: name for name in ("-I", "-isystem", "-L", "-l")}
_NVCC_LIST = re.compile(rf"({'|'.join(_NVCC_LISTS)})(?:=(.*))?|(-[IL]|-l(?=.*,))(.+)")

_FOR_THIS_CPU = re.compile(r"(-m(arch|cpu|tune)|-tp)=(native|host).*|-xhost|-fast", re.IGNORECASE)
_CHOOSES_CPU = re.compile(r"-m(arch|cpu|tune)=")
# What the kernel lists, or stops listing, as it and the microcode learn of attacks.
_MITIGATIONS = re.compile(
    r"\w*(ibrs|ibpb|stibp|ssb|spec_ctrl|retpoline|srso|srbds|psfd|rrsba|lock_detect)\w*|"
    r"pti|kaiser|invpcid_single|md_clear|verw_clear|flush_l1d|l1tf_pteinv|arch_capabilities|"
    r"rsb_ctxsw|sbpb|btc_no|bhi_ctrl|tsx_force_abort|rtm_always_abort|ibt|user_shstk|sb"
)
_CPU_INFO = "/proc/cpuinfo"
_CPU_FIELDS = {
    *("vendor_id", "cpu family", "model", "model name", "flags"),  # x86
    *("CPU implementer", "CPU architecture", "CPU part", "Features"),  # Arm
    *("cpu", "isa", "uarch"),  # POWER, RISC-V
}


class CompileCommand(NamedTuple):
    """The command is `compiler flags SOURCE link_flags`.

    An empty `compiler` is rank 0's `$CC`, else `cc`. With a `linker`, the compiler makes
    an object file and the linker is given `link_flags`. `unkeyed_flags` go before `flags`
    and are in no key: they must not change what a library that is already stored computes.
    `installed_in` lists the folders that hold the host and its libraries. If they move, what was
    built is still served, so the source must not use a header's macro for their paths.
    """

    compiler: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    suffix: str = ".c"
    linker: tuple[str, ...] = ()
    unkeyed_flags: tuple[str, ...] = ()
    installed_in: tuple[str, ...] = ()

    def __str__(self) -> str:
        words = (*self.flags, "kernel" + self.suffix, *self.linker, *self.link_flags)
        return f"{shlex.join(self.compiler) or '$CC'} {shlex.join(words)}"

    def checked(self) -> CompileCommand:
        """This command, with any lists made tuples. Raises `TypeError` if it is not one."""
        if not (isinstance(self.suffix, str) and self.suffix.startswith(".")):
            raise TypeError(f"CompileCommand: suffix takes '.c' or the like, not {self.suffix!r}")
        fields = self._asdict()
        for name, words in fields.items():
            if name == "suffix":
                continue
            if not (isinstance(words, (tuple, list)) and all(isinstance(w, str) for w in words)):
                raise TypeError(f"CompileCommand: {name} takes a tuple of strings, not {words!r}")
            fields[name] = tuple(words)
        return CompileCommand(**fields)

    def resolved(self) -> CompileCommand:
        """This command with its compiler chosen and split into words."""
        compiler = self.compiler or (os.environ.get("CC", "").strip() or "cc",)
        if len(compiler) == 1 and not os.path.isfile(compiler[0]):
            with contextlib.suppress(ValueError):  # it then fails as the name of a program
                compiler = tuple(shlex.split(compiler[0])) or compiler
        command = self._replace(compiler=compiler)
        if command.is_nvcc and command.has_defaults:
            flags, link_flags = (tuple(_unlisted(each)) for each in (self.flags, self.link_flags))
            return command._replace(flags=flags, link_flags=link_flags)
        return command

    @property
    def has_defaults(self) -> bool:
        """Whether it is `compile_c`'s, and not a host's, which is run as it stands."""
        return self.flags[: len(DEFAULT_FLAGS)] == DEFAULT_FLAGS and not self.linker

    @property
    def is_nvcc(self) -> bool:
        return any(map(_NVCC.fullmatch, _programs(self.compiler)))

    @property
    def is_cxx(self) -> bool:
        """Whether its words show that it compiles C++, CUDA or HIP. A wrapper may hide that."""
        return _is_cxx(self)

    def key_texts(self) -> dict[str, str]:
        """Include folders count through the headers found in them, so a project can move."""
        command = self.with_include_dirs(lambda folder: "...")
        folders = _placeholders(self.installed_in)

        def text(*words: str) -> str:
            # A path that is defined as a macro goes into the code.
            return shlex.join(
                word
                if before == "-D" or word.startswith(("-D", "-Wp,"))
                else with_folders(word, folders)
                for before, word in zip(("", *words), words, strict=False)
            )

        return {
            "compiler": text(*command.compiler),
            "linker": text(*command.linker),
            "flags": text(*command.flags, "SOURCE", *command.link_flags),
        }

    def without_overridden(self) -> CompileCommand:
        """Without any `-march=native`, or the like, that a later flag of its name overrides.

        Older compilers would keep the instruction sets that it stands for.
        """
        later = [*self.flags, *(() if self.linker else self.link_flags)]

        def counts(word: str) -> bool:
            del later[0]
            option = _FOR_THIS_CPU.fullmatch(word) and _CHOOSES_CPU.match(word)
            return not (option and any(each.startswith(option[0]) for each in later))

        return self._replace(flags=tuple(filter(counts, self.flags)))

    @property
    def words(self) -> tuple[str, ...]:
        return (*self.compiler[1:], *self.flags, *self.link_flags)

    def values(self, *options: str) -> list[str]:
        """What these options are given, whether written `-Ix` or `-I x`."""
        return [value for option, value in _split(self.words, options) if option]

    def with_include_dirs(self, change: Callable[[str], str]) -> CompileCommand:
        def rewrite(words: Iterable[str]) -> tuple[str, ...]:
            pairs = _split(words, INCLUDE_OPTIONS)
            return tuple(option + change(value) if option else value for option, value in pairs)

        return self._replace(flags=rewrite(self.flags), link_flags=rewrite(self.link_flags))

    def target(self, more_flags: Iterable[str] = (), *, released: bool = False) -> str:
        """The processors that the result runs on: this machine's, if the flags leave that open."""
        flags = (self if released else self.without_overridden()).flags
        line = " ".join((*self.compiler, *flags, *self.link_flags, *more_flags))
        # nvcc is given the host compiler's options as in -Xcompiler=-O3,-march=native.
        words = line.split() if released else re.split(r"""[\s,"']|=(?=-)""", line)
        cpu = [platform.machine()]
        if any(map(_FOR_THIS_CPU.fullmatch, words)):
            cpu = [w for w in this_cpu().split(" ") if released or not _MITIGATIONS.fullmatch(w)]
        if not released and gpu.is_left_to_machine(line):
            cpu.insert(0, f"with {gpu.visible()},")
        return " ".join(cpu)


def _programs(compiler: tuple[str, ...]) -> list[str]:
    """The names of the programs in these words, but for the one that `-ccbin` is given."""
    words = " ".join(compiler).partition(" -")[0].split()
    return [os.path.basename(word.strip("\"'")) for word in words]


@functools.lru_cache(maxsize=256)
def _is_cxx(command: CompileCommand) -> bool:
    line = " ".join((*command.compiler, *command.flags))
    is_named = any(map(_CXX.fullmatch, _programs(command.compiler)))
    return is_named or command.suffix != ".c" or bool(_CXX_OPTION.search(f" {line}"))


def _unlisted(words: Iterable[str]) -> Iterator[str]:
    """nvcc's `--include-path=a,b` and the like, as `-Ia -Ib`."""
    rest = iter(words)
    for word in rest:
        if word.startswith("-X") and "=" not in word:  # the next word is another program's
            yield from (word, next(rest, ""))
        elif found := _NVCC_LIST.fullmatch(word):
            option = _NVCC_LISTS[found[1] or found[3]]
            for value in (found[2] or found[4] or next(rest, "")).split(","):
                yield from (option, value) if option == "-isystem" else (option + value,)
        else:
            yield word


def with_folders(text: str, folders: Mapping[str, str]) -> str:
    """`text` with each of these folders replaced, where it is the start of a path."""
    if not folders:
        return text
    names = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    start = r"(?<![\w./-])(-[A-Za-z]+)?"  # perhaps joined to an option, as in -L/opt
    pattern = rf"{start}({names})(?![\w.+-])"
    return re.sub(pattern, lambda found: (found[1] or "") + folders[found[2]], text)


@functools.cache
def _placeholders(roots: tuple[str, ...]) -> dict[str, str]:
    """Each folder, also with its links resolved, and what stands for it in a key."""
    return dict.fromkeys([*roots, *map(os.path.realpath, roots)], "<installed>")


def _split(words: Iterable[str], options: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """`(option, value)` for these options, and `("", word)` for every other word."""
    rest = iter(words)
    for word in rest:
        option = next(filter(word.startswith, options), "")
        yield option, next(rest, "") if option and word == option else word[len(option) :]


@functools.cache
def this_cpu() -> str:
    """The model and the instruction sets: a hypervisor can hide some of a model's."""
    facts = cpu_info(_CPU_INFO)
    known = [facts[name] for name in sorted(_CPU_FIELDS & facts.keys(), reverse=True)]
    # Where the system does not say, only the same host is known to have the same CPU.
    return " ".join((platform.machine(), *(known or [platform.node()])))
