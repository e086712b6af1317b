"""A compiler command, and what its flags say about the files and the CPU it depends on."""

from __future__ import annotations

import functools
import platform
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spmdcache.report.environment import cpu_info

INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")

_FOR_THIS_CPU = re.compile(r"(-m(arch|cpu|tune)|-tp)=(native|host).*|-xhost|-fast", re.IGNORECASE)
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
    """

    compiler: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    suffix: str = ".c"
    linker: tuple[str, ...] = ()
    unkeyed_flags: tuple[str, ...] = ()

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

    def key_texts(self) -> dict[str, str]:
        """Include folders count through the headers found in them, so a project can move."""
        command = self.with_include_dirs(lambda folder: "...")
        return {
            "compiler": shlex.join(command.compiler),
            "linker": shlex.join(command.linker),
            "flags": shlex.join((*command.flags, "SOURCE", *command.link_flags)),
        }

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

    def target(self, more_flags: Iterable[str] = ()) -> str:
        """The processors that the result runs on: this one's kind if the flags tune for it."""
        words = " ".join((*self.compiler, *self.flags, *self.link_flags, *more_flags)).split()
        return this_cpu() if any(map(_FOR_THIS_CPU.fullmatch, words)) else platform.machine()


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
