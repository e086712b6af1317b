"""What stands in for `dolfinx.jit.ffcx_jit`.

DOLFINx lets the ranks of a communicator compile different forms, and its every call is
collective. So each call here starts by comparing keys, hits too, and ranks that differ go on
in groups: a rank that hit by itself would otherwise leave one that missed waiting.

The same comparison tells whether all ranks know the form already, perhaps from another mesh, which
has a communicator and so a memory tier of its own, and whether the same forms are still to come.
"""

from __future__ import annotations

import functools
import logging
import os
from types import ModuleType
from typing import Any

import dolfinx.jit
import ffcx.options
import numpy as np
import ufl

from spmdcache import host
from spmdcache.errors import KeyMismatchError
from spmdcache.integrations.dolfinx import upcoming
from spmdcache.integrations.dolfinx.generate import IDENTITY, Generated, generate
from spmdcache.integrations.dolfinx.module import Extras, command_for, extras_of, load_modules

log = logging.getLogger("spmdcache")

NAME = "ffcx_jit"
_JIT_OPTIONS = frozenset(("visualise", *dolfinx.jit.DOLFINX_DEFAULT_JIT_OPTIONS))

Compiled = tuple[Any, ModuleType, tuple[str, str]]


def ffcx_jit(
    comm: Any,
    ufl_object: Any,
    form_compiler_options: dict[str, Any] | None = None,
    jit_options: dict[str, Any] | None = None,
) -> Compiled:
    """The compiled form or expression, its module, and its declarations and code."""
    request = _Request(ufl_object, form_compiler_options, jit_options)
    known, batch = _Known(comm), {}
    for form in upcoming.take(comm) if known.is_on else ():
        other = _Request(form, form_compiler_options, jit_options)
        if not (other.fault or known.find(other)):
            batch[other.label] = other
    kernel = known.find(request)
    if kernel and comm.size == 1:
        return kernel.compiled
    votes = host.distinct(comm, NAME, (request.label, kernel and kernel.digest, *batch))
    groups: dict[object, list[int]] = {}
    for (label, *_), ranks in votes:
        groups.setdefault(label, []).extend(ranks)
    if len(groups) == 1:
        request.check()
        is_agreed = len(votes) == 1
        if is_agreed and len(batch) > 1:
            known.compile([*batch.values()])
        return kernel.compiled if is_agreed and kernel else known.compile([request])[0]

    host.on_every_rank(comm, NAME, request.check)
    command = command_for(request.extras, comm, NAME)
    strict = host.strictness(comm, NAME)
    if strict is True:
        return _compile([request], comm, command)[0]  # raises, and names what differs
    how = request.disagreement(comm) if strict else ""
    if comm.rank == 0:
        parties = "; ".join(host.spans(sorted(ranks)) for ranks in groups.values())
        message = "%s: ranks %s of a communicator compile different forms, each group its own%s"
        log.log(logging.WARNING if strict else logging.INFO, message, NAME, parties, how)
    group = host.split_by(comm, request.label)
    return host.on_every_rank(comm, NAME, lambda: _compile([request], group, command)[0])


def _compile(requests: list[_Request], comm: Any, command: host.CompileCommand) -> list[Compiled]:
    """FFCx for each, and then the compiler, with the misses of each spread over the ranks."""
    calls = [(*request.arguments, comm) for request in requests]
    codes = _generate.map(*zip(*calls, strict=True)) if calls[1:] else [_generate(*calls[0])]
    modules = load_modules(codes, command, comm, NAME)
    return [
        (getattr(module.lib, each.symbol), module, (each.declarations, each.code))
        for each, module in zip(codes, modules, strict=True)
    ]


class _Kernel:
    """A compiled form, and the circumstances in which it would be the same again."""

    def __init__(self, compiled: Compiled, command: host.CompileCommand, setting: object) -> None:
        self.compiled, self._command, self.setting = compiled, command, setting

    @functools.cached_property
    def digest(self) -> str:
        return host.step_fingerprint((self.compiled[2], str(self._command)))


class _Known:
    """The forms that this process has compiled, as a communicator sees them."""

    def __init__(self, comm: Any) -> None:
        self._comm, settings = comm, host.settings_of(comm)
        # Strict mode and a journal must see each form by itself, on each communicator.
        self.is_on = not (settings.strict or host.is_recorded(comm))
        self._setting = settings, _environment()
        # The compiler's variables, too, are read at a communicator's first form.
        self._first = host.memo_of(comm).setdefault(_Known, self._setting[1])

    def find(self, request: _Request) -> _Kernel | None:
        kernel = _kernels().get(request.label) if self.is_on else None
        return kernel if kernel and kernel.setting == self._setting else None

    def compile(self, requests: list[_Request]) -> list[Compiled]:
        command = command_for(requests[0].extras, self._comm, NAME)
        results = _compile(requests, self._comm, command)
        if self.is_on and self._first == self._setting[1]:
            for request, compiled in zip(requests, results, strict=True):
                _kernels()[request.label] = _Kernel(compiled, command, self._setting)
        return results


def _environment() -> dict[object, object]:
    """Undecoded: `dict(os.environ)` takes a tenth of the time of a known form."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _kernels() -> dict[str, _Kernel]:
    """By label. Their libraries stay loaded in any case."""
    kernels: dict[str, _Kernel] = host.memo_of().setdefault(_Kernel, {})
    return kernels


class _Request:
    """One rank's arguments. A fault in them waits until the other ranks can be told."""

    def __init__(
        self,
        ufl_object: Any,
        form_compiler_options: dict[str, Any] | None,
        jit_options: dict[str, Any] | None,
    ) -> None:
        self.fault: Exception | None = None
        try:
            _check_kind(ufl_object)
            options = _ffcx_options(form_compiler_options)
            self.extras, visualise = _jit_options(jit_options)
            self.arguments = ufl_object, options, visualise
            # Options go as they print, as they do into DOLFINx's own key.
            self.label = f"{host.step_fingerprint(ufl_object)} {_keyed(options)} {self.extras}"
        except Exception as error:
            self.fault, self.label = error, type(error).__name__

    def check(self) -> None:
        if self.fault is not None:
            raise self.fault

    def disagreement(self, comm: object) -> str:
        """What strict mode would raise, to follow a warning. Collective."""
        try:
            _generate(*self.arguments, comm)
        except KeyMismatchError as error:
            return f"\n  {error}"
        return ""


def _check_kind(ufl_object: Any) -> None:
    pair = isinstance(ufl_object, tuple) and len(ufl_object) == 2
    if not (
        isinstance(ufl_object, ufl.Form) or (pair and isinstance(ufl_object[0], ufl.core.expr.Expr))
    ):
        raise TypeError(
            f"{NAME} takes a form or (expression, points), not {type(ufl_object).__name__}"
        )


def _ffcx_options(given: dict[str, Any] | None) -> dict[str, Any]:
    """What `ffcx.get_options` gives. Its log line would double the cost of a hit."""
    options = {name: entry[1] for name, entry in ffcx.options.FFCX_DEFAULT_OPTIONS.items()}
    for overrides in (*ffcx.options._load_options(), given or {}):
        options.update(overrides)
    options["scalar_type"] = _name_of(np.dtype(options["scalar_type"]))
    return options


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _jit_options(given: dict[str, Any] | None) -> tuple[Extras, bool]:
    """From what `dolfinx.jit.get_options` gives, which spends its time on `cache_dir`."""
    options = {name: entry[0] for name, entry in dolfinx.jit.DOLFINX_DEFAULT_JIT_OPTIONS.items()}
    for overrides in (*dolfinx.jit._load_options(), given or {}):
        options.update(overrides)
    if unknown := sorted(options.keys() - _JIT_OPTIONS):
        raise TypeError(f"unknown jit_options {unknown}: the choices are {sorted(_JIT_OPTIONS)}")
    return extras_of(**options), bool(options.get("visualise"))


def _keyed(options: dict[str, Any]) -> dict[str, Any]:
    """The verbosity is left out: it only sets a logger's level."""
    return {name: options[name] for name in sorted(options) if name != "verbosity"}


def _key(ufl_object: Any, options: dict[str, Any], *_: object) -> host.KeyParts:
    parts = _keyed(options)
    if isinstance(ufl_object, tuple):
        return host.KeyParts({"expression": ufl_object[0], "points": ufl_object[1], **parts})
    return host.KeyParts({"form": ufl_object, **parts})


def _run_ffcx(ufl_object: Any, options: dict[str, Any], visualise: bool, comm: object) -> Generated:
    return generate(ufl_object, options, visualise=visualise)


# Canonical C takes longer to make than FFCx's own, so it is made only to be compared.
_generate = host.step(_run_ffcx, name=NAME, identity=IDENTITY, key=_key, canonical="compare")
