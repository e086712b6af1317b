"""A cached Python function's own state, and the memory key of a call to it."""

from __future__ import annotations

import os
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from spmdcache.engine import log, provenance
from spmdcache.engine.options import KeyParts, Options
from spmdcache.engine.request import Producer
from spmdcache.engine.signature import Signature, Values
from spmdcache.errors import UnkeyableError
from spmdcache.keys import record as records
from spmdcache.keys.code import CodeFingerprint, Identity, KeyEncoder
from spmdcache.keys.definitions import is_own_class, label, source_folders

# Values of these types are equal only if their digests are, so they stand for themselves.
PLAIN = frozenset({int, str, type(None)})
_UNUSED_ENCODER = KeyEncoder()

# (slot, code, the keyed values' names, those values, their encoder). Every hit makes one, so it
# is a plain tuple. The slot is (function, code digest, tokens for the keyed values).
Lookup = tuple[tuple[object, str, Values], CodeFingerprint, Sequence[str], Values, KeyEncoder]


functions: weakref.WeakSet[CachedFunction] = weakref.WeakSet()


class CachedFunction(Producer):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        options = options.checked()
        super().__init__(options.name or _name_of(function), options)
        self.function = function
        self.signature = Signature(function, self.name, options)
        self.identity = _identity(function, options)
        # A host's step has its own identity, and no record.
        self.subject = (
            None if self.identity.opaque else records.Subject(self.identity, provenance.versions)
        )
        self._released: Identity | None = None
        self._warned: set[str] = set()
        functions.add(self)
        # The last call's communicator, the overrides then, its memory, and any check on hits.
        self.route: tuple[Any, object, dict[Any, Any], Callable[[Any], bool] | None]
        self.route = (None, None, {}, None)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.logger.warning("%s", message)

    def look_up_as_released(self, args: Values, kwargs: dict[str, Any]) -> Lookup:
        """What the key of an entry without a record is made of."""
        self._released = self._released or _identity(self.function, self.options, released=True)
        return self.look_up(self.signature.bind(*args, **kwargs), args, kwargs, self._released)

    def look_up(
        self, values: Values, args: Values, kwargs: dict[str, Any], released: Identity | None = None
    ) -> Lookup:
        """The least work that tells this call from every other."""
        try:
            code = (released or self.identity).read()
        except UnkeyableError as error:
            raise UnkeyableError(f"{self.name}: {error}{_WAYS_OUT}") from None
        key = self.options.key
        if key is None:
            names, inputs = self.signature.names, self.signature.keyed(values)
        elif isinstance(chosen := key(*args, **kwargs), KeyParts):
            names, inputs = list(chosen), tuple(chosen.values())
        else:
            names, inputs = ["key="], (chosen,)
        classes = self._classes(values) if key and self.subject and not released else ()
        if not classes and PLAIN.issuperset(map(type, inputs)):
            return (self.token, code.digest, inputs), code, names, inputs, _UNUSED_ENCODER
        encoder = KeyEncoder(self.identity.ignore)
        encoder.for_host = self.identity.opaque
        encoder.thorough, encoder.roots = not released, classes
        tokens: list[Hashable] = []
        try:
            for value in inputs:
                tokens.append(value if type(value) in PLAIN else encoder.digest(value))
        except UnkeyableError as error:
            problem = f"argument {names[len(tokens)]} cannot be keyed: {error}"
            raise UnkeyableError(f"{self.name}: {problem}{_WAYS_OUT}") from None
        if encoder.related:
            encoder.related += code.related
            if relations := encoder.relations():
                tokens.append(relations)
        if pattern := encoder.individuals.pattern(inputs):
            tokens.append((pattern,))
        if classes:
            tokens.append(", ".join(label(cls).strip() for cls in classes))
        return (self.token, code.digest, tuple(tokens)), code, names, inputs, encoder

    def _classes(self, values: Values) -> tuple[type, ...]:
        """`key=` stands for the arguments' data, and not for the code of the user's classes."""
        kinds = (
            each if isinstance(each, type) else type(each) for each in self.signature.keyed(values)
        )
        return tuple(filter(is_own_class, kinds))


_WAYS_OUT = """
  if it cannot change the result, name it in ignore=[...]
  otherwise say what identifies it: key= for arguments, or spmdcache.register_key(cls, fn)"""


def _name_of(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)  # a partial
    return str(getattr(named, "__qualname__", type(named).__qualname__)).rpartition("<locals>.")[2]


def _identity(function: Callable[..., Any], options: Options, released: bool = False) -> Identity:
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
        released=released,
    )
