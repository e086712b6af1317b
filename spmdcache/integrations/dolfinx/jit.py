"""What stands in for `dolfinx.jit.ffcx_jit`.

DOLFINx lets the ranks of a communicator compile different forms, and its every call is
collective. So each call here starts by comparing keys, hits too, and ranks that differ go on
in groups: a rank that hit by itself would otherwise leave one that missed waiting.
"""

from __future__ import annotations

import logging
from types import ModuleType
from typing import Any

import dolfinx.jit
import ffcx.options
import numpy as np
import ufl

from spmdcache import host
from spmdcache.errors import KeyMismatchError
from spmdcache.integrations.dolfinx.generate import IDENTITY, Generated, generate
from spmdcache.integrations.dolfinx.module import Extras, command_for, extras_of, load_module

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
    groups = host.distinct(comm, NAME, request.label)
    if len(groups) == 1:
        request.check()
        return request.compile(comm, command_for(request.extras, comm, NAME))

    host.on_every_rank(comm, NAME, request.check)
    command = command_for(request.extras, comm, NAME)
    strict = host.strictness(comm, NAME)
    if strict is True:
        return request.compile(comm, command)  # raises, and names what differs
    how = request.disagreement(comm) if strict else ""
    if comm.rank == 0:
        parties = "; ".join(host.spans(ranks) for _, ranks in groups)
        message = "%s: ranks %s compile different forms, each group its own%s"
        log.log(logging.WARNING if strict else logging.INFO, message, NAME, parties, how)
    group = host.split_by(comm, request.label)
    return host.on_every_rank(comm, NAME, lambda: request.compile(group, command))


class _Request:
    """One rank's arguments. A fault in them waits until the other ranks can be told."""

    def __init__(
        self,
        ufl_object: Any,
        form_compiler_options: dict[str, Any] | None,
        jit_options: dict[str, Any] | None,
    ) -> None:
        self._ufl_object = ufl_object
        self._fault: Exception | None = None
        try:
            _check_kind(ufl_object)
            self._options = _ffcx_options(form_compiler_options)
            self.extras, self._visualise = _jit_options(jit_options)
            # It only sorts the ranks into groups, so the options can go as they print.
            self.label = (
                f"{host.step_fingerprint(ufl_object)} {_keyed(self._options)} {self.extras}"
            )
        except Exception as error:
            self._fault, self.label = error, type(error).__name__

    def check(self) -> None:
        if self._fault is not None:
            raise self._fault

    def disagreement(self, comm: object) -> str:
        """What strict mode would raise, to follow a warning. Collective."""
        try:
            _generate(self._ufl_object, self._options, self._visualise, comm)
        except KeyMismatchError as error:
            return f"\n  {error}"
        return ""

    def compile(self, comm: object, command: host.CompileCommand) -> Compiled:
        generated = _generate(self._ufl_object, self._options, self._visualise, comm)
        module = load_module(generated, command, comm, NAME)
        code = generated.declarations, generated.code
        return getattr(module.lib, generated.symbol), module, code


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
    options["scalar_type"] = np.dtype(options["scalar_type"]).name
    return options


def _jit_options(given: dict[str, Any] | None) -> tuple[Extras, bool]:
    options = dolfinx.jit.get_options(given)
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
