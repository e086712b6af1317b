"""A cached function's own state, and the key of one call to it."""

from __future__ import annotations

import functools
import os
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from spmdcache.engine.options import Named, Options, Policy
from spmdcache.engine.signature import Signature, Values
from spmdcache.engine.site import call_site
from spmdcache.errors import UnkeyableError
from spmdcache.keys.code import CodeFingerprint, Identity, KeyEncoder, Snapshot
from spmdcache.keys.definitions import source_folders
from spmdcache.keys.parts import Part, combine, hexdigest, show, text_part
from spmdcache.keys.values import ATOMS
from spmdcache.settings import Settings

# Values of these types are equal only if their digests are, so they stand for themselves.
PLAIN = frozenset({int, str, type(None)})
_NOTHING_MET = KeyEncoder()

# Every cached function there is.
generators: weakref.WeakSet[CachedFunction] = weakref.WeakSet()

# (slot, reading, names, inputs, their encoder). A plain tuple, since every hit makes one.
# The slot, the key of the memory tier, is (generator, code digest, a token per input).
Lookup = tuple[
    tuple["CachedFunction", str, Values], CodeFingerprint, Sequence[str], Values, KeyEncoder
]


class CacheInfo(NamedTuple):
    """Calls served from memory, from disk and by generating; and repairs among the last."""

    hits: int
    disk_hits: int
    misses: int
    repaired: int


class CachedFunction:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options = options.checked()
        self.name = options.name or _name_of(function)
        self.part = text_part(self.name)
        self.signature = Signature(function, self.name, options)
        self.identity = _identity(function, options)
        # The last call's communicator, the overrides then, its memory, and any check on hits.
        self.route: tuple[Any, object, dict[Any, Any], Callable[[Any], bool] | None]
        self.route = (None, None, {}, None)
        self._policy: Policy | None = None
        self.reset_counts()
        generators.add(self)

    def reset_counts(self) -> None:
        self.hits = self.disk_hits = self.misses = self.repaired = 0

    def info(self) -> CacheInfo:
        return CacheInfo(self.hits, self.disk_hits, self.misses, self.repaired)

    def policy(self, settings: Settings) -> Policy:
        policy = self._policy
        if policy is None or policy.settings is not settings:
            policy = self._policy = Policy(self.options, self.name, settings)
        return policy

    def look_up(self, values: Values, args: Values, kwargs: dict[str, Any]) -> Lookup:
        """The least work that tells this call from every other."""
        try:
            reading = self.identity.read()
        except UnkeyableError as error:
            raise UnkeyableError(f"{self.name}: {error}{_WAYS_OUT}") from None
        key = self.options.key
        if key is None:
            names, inputs = self.signature.names, self.signature.keyed(values)
        elif isinstance(chosen := key(*args, **kwargs), Named):
            names, inputs = list(chosen), tuple(chosen.values())
        else:
            names, inputs = ["key="], (chosen,)
        if PLAIN.issuperset(map(type, inputs)):
            return (self, reading.digest, inputs), reading, names, inputs, _NOTHING_MET
        encoder = KeyEncoder(self.identity.ignore)
        tokens: list[Hashable] = []
        try:
            for value in inputs:
                tokens.append(value if type(value) in PLAIN else encoder.digest(value))
        except UnkeyableError as error:
            problem = f"argument {names[len(tokens)]} cannot be keyed: {error}"
            raise UnkeyableError(f"{self.name}: {problem}{_WAYS_OUT}") from None
        if encoder.related:
            encoder.related += reading.related
            if relations := encoder.relations():
                tokens.append(relations)
        return (self, reading.digest, tuple(tokens)), reading, names, inputs, encoder


_WAYS_OUT = """
  if it cannot change the result, name it in ignore=[...]
  otherwise say what identifies it: key= for arguments, or spmdcache.register_key(cls, fn)"""


class Call:
    """One call that is not a silent hit. `error` is why it has no key, if it has none."""

    def __init__(
        self,
        generator: CachedFunction,
        args: Values,
        kwargs: dict[str, Any],
        comm: Any,
        lookup: Lookup | BaseException,
    ) -> None:
        self.generator = generator
        self.args = args
        self.kwargs = kwargs
        self.comm = comm
        self.error: BaseException | None = None
        self.slot: Any = None
        self.ranks = 1
        if isinstance(lookup, BaseException):
            self.error = lookup
        else:
            self.slot, self.reading, self._names, self._inputs, self.met = lookup

    @classmethod
    def of(cls, generator: CachedFunction, args: Values, kwargs: dict[str, Any]) -> Call:
        values = generator.signature.bind(*args, **kwargs)
        comm = generator.signature.find_comm(values, args, kwargs)
        try:
            return cls(generator, args, kwargs, comm, generator.look_up(values, args, kwargs))
        except Exception as error:
            return cls(generator, args, kwargs, comm, error)

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        parts = {"function": self.generator.part}
        tokens = self.slot[2]
        for name, value, token in zip(self._names, self._inputs, tokens, strict=False):
            encoded = token if type(token) is bytes else ATOMS[type(token)](token)
            parts[f"argument {name}"] = Part(hexdigest(encoded), show(value))
        if len(tokens) > len(self._names):
            parts["arguments' shared UFL objects"] = Part(hexdigest(tokens[-1]), "")
        if self.generator.options.generate == "all":
            parts["rank count"] = text_part(str(self.ranks))
        return {**parts, **self.reading.parts}

    @functools.cached_property
    def key(self) -> str:
        return combine(self.parts)

    @property
    def arguments(self) -> str:
        if self.error is not None:
            return "..."
        pairs = zip(self._names, self._inputs, strict=True)
        return ", ".join(f"{name.rstrip('=')}={show(value)}" for name, value in pairs)

    @property
    def changeable(self) -> list[Snapshot]:
        """The objects captured by the generator, and by functions and classes passed to it."""
        return [each for read in (self.reading, *self.met.readings) for each in read.changeable]

    def changed_arguments(self) -> list[str]:
        """Arguments that are no longer what they were when the call began."""
        if PLAIN.issuperset(map(type, self._inputs)):
            return []
        now = Call.of(self.generator, self.args, self.kwargs)
        tokens = zip(self._names, self.slot[2], (now.slot or self.slot)[2], strict=False)
        return [name for name, before, after in tokens if before != after]

    @property
    def title(self) -> str:
        return f"{self.generator.name}({self.arguments})"

    def __str__(self) -> str:
        return f"{self.title} at {call_site()}"


def _name_of(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)  # a partial
    return str(getattr(named, "__qualname__", type(named).__qualname__)).rpartition("<locals>.")[2]


def _identity(function: Callable[..., Any], options: Options) -> Identity:
    extras: dict[str, object] = {}
    for name in ("version", "identity"):
        if getattr(options, name) is not None:
            extras[name] = getattr(options, name)
    if options.canonical is not True and options.identity is None:
        extras["canonical"] = options.canonical
    files: list[str] = []
    for index, item in enumerate(options.depends):
        if isinstance(item, (str, bytes, os.PathLike)):
            files.append(os.path.abspath(os.fsdecode(item)))
        else:
            extras[f"depends[{index}]"] = item
            files += source_folders(item) if isinstance(item, types.ModuleType) else []
    return Identity(
        function,
        ignore=options.ignore,
        extras=extras,
        files=files,
        opaque=options.identity is not None,
        binds_defaults=options.key is None,
    )
