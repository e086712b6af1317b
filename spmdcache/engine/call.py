"""One call to a cached Python function, as a request to the pipeline."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from typing import Any

from spmdcache.engine import log, observers, provenance
from spmdcache.engine.function import PLAIN, CachedFunction, Lookup
from spmdcache.engine.request import Request
from spmdcache.engine.scope import Scope
from spmdcache.engine.signature import Values
from spmdcache.keys.code import Snapshot
from spmdcache.keys.parts import Part, combine, hexdigest, show, text_part
from spmdcache.keys.tracking import generating
from spmdcache.keys.values import ATOMS
from spmdcache.languages import canonical


class Call(Request):
    producer: CachedFunction

    def __init__(
        self,
        function: CachedFunction,
        args: Values,
        kwargs: dict[str, Any],
        comm: Any,
        lookup: Lookup | BaseException,
    ) -> None:
        self.producer = function
        self.args = args
        self.kwargs = kwargs
        self.comm = comm
        if isinstance(lookup, BaseException):
            self.error = lookup
        else:
            self.slot, self.code, self._names, self._values, self._encoder = lookup

    @classmethod
    def of(cls, function: CachedFunction, args: Values, kwargs: dict[str, Any]) -> Call:
        values = function.signature.bind(*args, **kwargs)
        comm = function.signature.find_comm(values, args, kwargs)
        try:
            return cls(function, args, kwargs, comm, function.look_up(values, args, kwargs))
        except Exception as error:
            return cls(function, args, kwargs, comm, error)

    @property
    def arguments(self) -> str:  # type: ignore[override]
        if self.error is not None:
            return "..."
        pairs = zip(self._names, self._values, strict=True)
        return ", ".join(f"{name.rstrip('=')}={show(value)}" for name, value in pairs)

    @property
    def title(self) -> str:
        return f"{self.producer.name}({self.arguments})"

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        parts = {"function": self.producer.part}
        tokens = self.slot[2]
        for name, value, token in zip(self._names, self._values, tokens, strict=False):
            encoded = token if type(token) is bytes else ATOMS[type(token)](token)
            parts[f"argument {name}"] = Part(hexdigest(encoded), show(value))
        if len(tokens) > len(self._names):
            parts["arguments' shared UFL objects"] = Part(hexdigest(tokens[-1]), "")
        if self.policy.together:
            parts["rank count"] = text_part(str(self.size))
        return {**parts, **self.code.parts}

    @functools.cached_property
    def key(self) -> str:
        return combine(self.parts)

    def describe(self) -> Mapping[str, Part]:
        """Also the parts of the functions and classes among the arguments."""
        inner = {name: part for code in self._encoder.readings for name, part in code.parts.items()}
        return {**inner, **self.parts}

    @functools.cached_property
    def stored_parts(self) -> Mapping[str, Part]:
        files = [file for code in (self.code, *self._encoder.readings) for file in code.files]
        versions = provenance.versions(self.code.packages | self._encoder.packages)
        parts = {**self.parts, **versions, **provenance.contents(files)}
        # Memory goes by a captured object's first state. Other jobs must not be misled by that.
        for part, tracked, first in self._captures:
            if (now := tracked.state()).digest != first.digest:
                parts[f"{part}, changed since"] = Part(hexdigest(now.digest or b""), now.shown)
        return parts

    @property
    def _captures(self) -> list[Snapshot]:
        """The objects captured by the function, and by functions and classes passed to it."""
        return [each for code in (self.code, *self._encoder.readings) for each in code.changeable]

    def trusts_fallback(self, value: Any) -> bool:
        form = self.producer.options.canonical
        return not (form in (True, canonical.canonicalize) and canonical.may_be_unsound(value))

    def produce(self, scope: Scope) -> Any:
        function, form = self.producer.function, self.producer.options.canonical
        start = time.perf_counter()
        with observers.phase("generate"), generating({each.tracked for each in self._captures}):
            raw = scope.run(lambda: function(*self.args, **self.kwargs))
        if self.verify or observers.sees_hits(self.policy.settings):
            self.produced = (raw,)  # otherwise it is freed as soon as it is pickled
        with observers.phase("canonicalize"):
            if callable(form):
                value = scope.run(lambda: form(raw))
            else:
                value = canonical.for_caller(raw) if form is True else raw
        log.logger.debug("%s took %.3f s", self.producer.name, time.perf_counter() - start)
        if self.size > 1 and not (self.verify or self.policy.together):
            self._warn_of_changed_arguments()
        return value

    def _warn_of_changed_arguments(self) -> None:
        if PLAIN.issuperset(map(type, self._values)):
            return
        now = Call.of(self.producer, self.args, self.kwargs).slot or self.slot
        tokens = zip(self._names, self.slot[2], now[2], strict=False)
        if names := [name for name, before, after in tokens if before != after]:
            log.logger.warning(
                "%s changed its argument %s on one rank only, so later calls will have different "
                "keys. Change a copy, or say what identifies the argument with key=",
                self,
                ", ".join(names),
            )

    def comparable(self, code: Any) -> Any:
        options = self.producer.options
        if not options.compare:
            return None
        if options.canonical == "compare":
            return canonical.canonicalize(code)
        return canonical.for_comparison(code) if options.canonical is True else code
