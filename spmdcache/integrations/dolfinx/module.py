"""Compile generated C as DOLFINx would, and present the library as the module it expects."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import ffcx.codegeneration

import spmdcache
from spmdcache import host
from spmdcache.integrations.dolfinx.generate import Generated

# DOLFINx compiles through cffi, which includes Python.h first. That defines these macros, without
# which `-std=c17` hides all that the C library has beyond ISO C, such as `jn` and `yn`.
_FEATURE_MACROS = ("-D_GNU_SOURCE", "-D_DARWIN_C_SOURCE")
_BEYOND_ISO_C = re.compile(r"\b[jy]n\(")  # all that FFCx calls of it
_DECLARES_BESSEL = re.compile(r"_(GNU|DEFAULT|XOPEN|BSD|SVID)_SOURCE(=.*)?")


class Extras(NamedTuple):
    """What the `jit_options` add to the compiler's command."""

    flags: tuple[str, ...]
    link_flags: tuple[str, ...]


def extras_of(
    *,
    cffi_extra_compile_args: Sequence[str],
    cffi_debug: bool,
    cffi_libraries: Sequence[str] | None,
    **_: object,
) -> Extras:
    flags = (*(["-g"] if cffi_debug else []), "-std=c17", *cffi_extra_compile_args)
    return Extras(flags, tuple(f"-l{name}" for name in ("m", *(cffi_libraries or ()))))


def command_for(extras: Extras, comm: Any, name: str) -> host.CompileCommand:
    """Rank 0's compiler and flags, with `extras`. Collective at a communicator's first use."""
    memo = host.memo_of(comm)
    if _toolchain not in memo:  # mpiexec may not have forwarded rank 0's variables
        memo[_toolchain] = host.from_root(comm, name, _toolchain) if comm.size > 1 else _toolchain()
    base: host.CompileCommand = memo[_toolchain]
    return base._replace(
        flags=base.flags + extras.flags, link_flags=base.link_flags + extras.link_flags
    )


def load_modules(
    generated: Sequence[Generated], command: host.CompileCommand, comm: object, name: str
) -> list[ModuleType]:
    """For each, a module with cffi's `ffi` and `lib`. Collective."""
    # A journal records the source that is compiled, and FFCx's spelling varies between runs.
    journaled = host.is_recorded(comm) and not host.settings_of(comm).frozen
    codes = [_canonical(each.code) if journaled else each.code for each in generated]
    batches: dict[host.CompileCommand, list[str]] = {}
    for code in sorted(codes, key=len, reverse=True):  # no rank is left with a long one at the end
        batches.setdefault(_with_feature_macros(code, command), []).append(code)
    libraries: dict[str, ctypes.CDLL] = {}
    for own, batch in batches.items():
        built = host.build_all(batch, own, comm, name=name, canonical=False, watch=False)
        libraries.update(zip(batch, built, strict=True))
    return [
        _module(libraries[code], each.symbol, each.bindings)
        for code, each in zip(codes, generated, strict=True)
    ]


def _with_feature_macros(code: str, command: host.CompileCommand) -> host.CompileCommand:
    """In the key, they retire the libraries that earlier releases built without them."""
    if not _needs_feature_macros(code, command):
        return command
    return command._replace(flags=_FEATURE_MACROS + command.flags, unkeyed_flags=())


def _needs_feature_macros(code: str, command: host.CompileCommand) -> bool:
    """Whether a build without `_FEATURE_MACROS` would call an undeclared function."""
    if not _calls_beyond_iso_c(code):
        return False
    standard = command.values("-std=")[-1]
    declared = any(map(_DECLARES_BESSEL.fullmatch, command.values("-D")))
    return not (declared or standard.startswith("gnu"))


@functools.cache  # hits come here too, and the code can be megabytes long
def _calls_beyond_iso_c(code: str) -> bool:
    return bool(_BEYOND_ISO_C.search(code))


@functools.cache
def _canonical(code: str) -> str:
    return spmdcache.canonicalize(code)


def _toolchain() -> host.CompileCommand:
    """The compiler and flags of a Python extension, which is what DOLFINx builds."""

    def of_python(variable: str) -> tuple[str, ...]:
        return _words(sysconfig.get_config_var(variable) or "")

    def of_user(variable: str) -> tuple[str, ...]:
        return _words(os.environ.get(variable, ""))

    flags = of_python("CFLAGS") + of_user("CFLAGS") + of_user("CPPFLAGS") + of_python("CCSHARED")
    linking = of_python("LDSHARED")[len(of_python("CC")) :] or ("-shared",)
    return host.CompileCommand(
        compiler=of_user("CC") or of_python("CC"),
        flags=(*flags, f"-I{ffcx.codegeneration.get_include_path()}"),
        link_flags=linking + of_user("LDFLAGS"),
        unkeyed_flags=_FEATURE_MACROS,
        installed_in=(sys.prefix, sys.base_prefix),
    )


@functools.lru_cache(maxsize=32)  # Python's own flags take milliseconds to split
def _words(text: str) -> tuple[str, ...]:
    return tuple(shlex.split(text))


@functools.cache  # like an imported extension it is never unloaded: C++ objects point into it
def _module(library: ctypes.CDLL, symbol: str, bindings: str) -> ModuleType:
    module = ModuleType(f"libffcx_{symbol}")
    exec(bindings, vars(module))
    vars(module)["lib"] = module.ffi.dlopen(module.ffi.cast("void *", library._handle))
    return module
