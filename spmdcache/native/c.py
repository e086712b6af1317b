"""`compile_c`."""

from __future__ import annotations

import ctypes
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, Protocol, TypeAlias, cast

from spmdcache.native.build import build, build_all, refuse
from spmdcache.native.command import DEFAULT_FLAGS, CompileCommand

StrPath: TypeAlias = str | os.PathLike[str]

# -Bsymbolic: a helper named `step` or `index` is the source's own, not libc's.
_LINK_FLAGS = ("-shared", "-lm", *(("-Wl,-Bsymbolic",) if sys.platform == "linux" else ()))


P = ParamSpec("P")


class _Mappable(Protocol[P]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> ctypes.CDLL: ...
    def map(self, sources: Iterable[str], **options: Any) -> list[ctypes.CDLL]: ...


def _map(
    sources: Iterable[str],
    *,
    comm: object = None,
    flags: Iterable[str] = (),
    include_dirs: StrPath | Iterable[StrPath] = (),
    libraries: Iterable[str] = (),
    library_dirs: StrPath | Iterable[StrPath] = (),
    compiler: StrPath | Iterable[str] | None = None,
) -> list[ctypes.CDLL]:
    """`compile_c` of each source, with the misses compiled on all ranks at once. Collective."""
    try:
        if isinstance(sources, (str, bytes, set, frozenset)):
            raise TypeError(
                f"compile_c.map takes a list of sources, not a {type(sources).__name__}"
            )
        texts = [*map(_text, sources)]
        command = make_command(flags, include_dirs, libraries, library_dirs, compiler)
    except Exception as error:  # the sources may come from the caller's own iterator
        refuse("compile_c", comm, error)
    return build_all(texts, command, comm, name="compile_c")


def _with_map(function: Callable[P, ctypes.CDLL]) -> _Mappable[P]:
    _map.__name__, _map.__qualname__ = "map", f"{function.__name__}.map"
    vars(function)["map"] = _map
    return cast("_Mappable[P]", function)


@_with_map
def compile_c(
    source: str,
    *,
    comm: object = None,
    flags: Iterable[str] = (),
    include_dirs: StrPath | Iterable[StrPath] = (),
    libraries: Iterable[str] = (),
    library_dirs: StrPath | Iterable[StrPath] = (),
    compiler: StrPath | Iterable[str] | None = None,
) -> ctypes.CDLL:
    """Compile C source on one rank, and load the library from memory on all. Collective.

    `flags` follow the defaults `-O2 -fPIC -ffp-contract=off`, and so override them.
    `compiler` defaults to rank 0's `$CC`, else `cc`. The result is cached until the source's
    canonical form, the command, the compiler or an included header changes.

    With a compiler such as `g++` or `nvcc` the source is C++ or CUDA, and the functions to call
    must be `extern "C"`.

    Raises `CompileError` on all ranks if the source cannot be compiled or loaded.
    """
    try:
        _text(source)
        command = make_command(flags, include_dirs, libraries, library_dirs, compiler)
    except (TypeError, ValueError) as error:
        refuse("compile_c", comm, error)
    return build(source, command, comm, name="compile_c")


def _text(source: object) -> str:
    if not isinstance(source, str):
        raise TypeError(
            f"compile_c takes C source as a str, not {type(source).__name__}: "
            "for a file, pass Path(name).read_text()"
        )
    return source


def make_command(
    flags: object,
    include_dirs: object = (),
    libraries: object = (),
    library_dirs: object = (),
    compiler: object = None,
) -> CompileCommand:
    before = [*DEFAULT_FLAGS, *(f"-I{folder}" for folder in _words("include_dirs", include_dirs))]
    words = _words("flags", shlex.split(flags) if isinstance(flags, str) else flags)
    # Libraries count only after the source, and `-x c++` only before it.
    after: list[str] = []
    (before if any(word.startswith("-x") for word in words) else after).extend(words)
    for folder in map(os.path.abspath, _words("library_dirs", library_dirs)):
        after += [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", folder]
    after += [f"-l{name}" for name in _words("libraries", libraries)]
    program = () if compiler is None else _words("compiler", compiler)
    return CompileCommand(program, tuple(before), (*after, *_LINK_FLAGS))


def _words(option: str, value: object) -> tuple[str, ...]:
    if isinstance(value, (set, frozenset)):
        raise TypeError(f"{option} is a set, whose order differs between ranks: pass a list")
    several = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    words = []
    for item in value if several else [value]:  # type: ignore[attr-defined]
        if not isinstance(item, (str, os.PathLike)):
            raise TypeError(f"{option} takes strings or paths, not {item!r}")
        words.append(os.fsdecode(item))
        if not words[-1] or "\0" in words[-1]:
            raise ValueError(f"{option} has an item that is empty or holds a NUL: {item!r}")
    return tuple(words)
