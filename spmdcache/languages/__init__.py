"""The languages of generated code: how their values are keyed, canonicalized and compared.

Importing this package registers C, loopy and UFL. The code for each is loaded only when one of
its values is met.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spmdcache.keys import extensions
from spmdcache.keys.collection import cache_by_class
from spmdcache.keys.values import forget_rules

__all__ = ["Language", "register_language"]

Hook = Callable[..., Any] | str | None


@dataclass(frozen=True)
class Language:
    """What spmdcache needs to know about one kind of value, such as a framework's kernels.

    Each hook is optional. It is a function, or a function's name as `"package.module:function"`,
    which is imported when first needed. It may return `NotImplemented` for a value, which then
    gets the treatment that it would have had without this language.

    Args:
        name: Registering another language of this name replaces this one.
        types: Whose values these are: top-level packages (`"ufl"`), or classes by the module
            that defines them (`"loopy.kernel.LoopKernel"`). Subclasses count, except those of
            built-in types. Nothing is imported to decide.
        key: `key(value)` returns keyable data that is equal in every process. The version of
            the value's package is added. Built-in types keep their own keys.
        counters: `counters(value)` returns a `(kind, number)` pair for each numbered object in
            the value, if `key` leaves those numbers out. Two values in one key are then also
            keyed by which of these objects they share.
        canonical: `canonical(value, keep=..., entry_points=...)` returns the canonical form.
            The options are those of `spmdcache.canonicalize`.
        compare_only: Cached calls return such values as generated, and use the canonical form
            only to compare them.
        compare: `compare(a, b)` returns a `spmdcache.Difference`.
        text: `text(value)` returns what a dump shows, in a file whose name ends in `suffix`.
        describe: `describe(value)` returns a few words for errors and miss reports.
        notation: `notation(value, names)` returns an argument as its user wrote it, in lines of
            text, which a `KeyMismatchError` compares and dumps. `names` maps the `id` of each of
            the program's variables to its name.
    """

    name: str
    types: Sequence[str]
    key: Hook = None
    counters: Hook = None
    canonical: Hook = None
    compare_only: bool = False
    compare: Hook = None
    text: Hook = None
    suffix: str = ".txt"
    describe: Hook = None
    notation: Hook = None

    def __post_init__(self) -> None:
        if isinstance(self.types, str) or not all(isinstance(name, str) for name in self.types):
            raise TypeError(f"{self.name}: types takes a list of names, such as ['package.Class']")
        for name in ("key", "counters", "canonical", "compare", "text", "describe", "notation"):
            hook = getattr(self, name)
            if not (hook is None or callable(hook) or (isinstance(hook, str) and ":" in hook)):
                raise TypeError(f"{self.name}: {name} takes a function, or 'module:function'")

    def call(self, hook: str, *values: object, **options: object) -> Any:
        """Call the hook of this name, importing it if need be."""
        return _load(getattr(self, hook))(*values, **options)


_languages: dict[str, Language] = {}
_import = functools.cache(pkgutil.resolve_name)


def register_language(language: Language) -> None:
    """Add a language. Call it on all ranks, before the first cached call that meets its values.

    Of two languages that claim one class, the later is asked first.
    """
    if not isinstance(language, Language):
        raise TypeError("register_language takes a Language")
    _languages.pop(language.name, None)
    _languages[language.name] = language
    _claims.cache_clear()
    forget_rules()


@cache_by_class
def _claims(cls: type) -> dict[str, str]:
    """The names of the languages that claim `cls`, most specific first, each with its package."""
    found: dict[str, str] = {}
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if base is cls or package != "builtins":
            for language in reversed(_languages.values()):
                if {package, f"{base.__module__}.{base.__qualname__}"} & {*language.types}:
                    found.setdefault(language.name, package)
    return found


def languages_with(hook: str, value: object) -> list[Language]:
    """The languages that claim `value` and have this hook, in the order in which to ask them."""
    names = _claims(type(value))  # type: ignore[arg-type]
    return [_languages[name] for name in names if getattr(_languages[name], hook)]


def _load(hook: Any) -> Any:
    return _import(hook) if isinstance(hook, str) else hook


def _key_extensions(cls: type) -> list[extensions.Extension]:
    claims = [(_languages[name], package) for name, package in _claims(cls).items()]
    return [
        extensions.Extension(package, _load(each.key), _load(each.counters), _load(each.describe))
        for each, package in claims
    ]


# Text without a brace defines no function, so it does not pay for the parser's import.
def _canonical_c(text: str, **options: Any) -> Any:
    if "{" not in text:
        return NotImplemented
    from spmdcache.languages.c import canonicalize_c

    return canonicalize_c(text, **options)


def _compare_c(a: str, b: str) -> Any:
    if a == b or "{" not in a or "{" not in b:
        return NotImplemented
    from spmdcache.languages.c.compare import compare_c

    return compare_c(a, b) or NotImplemented


extensions.providers.append(_key_extensions)
register_language(Language("C", ["builtins.str"], canonical=_canonical_c, compare=_compare_c))
register_language(
    Language("loopy objects", ["loopy", "pymbolic", "islpy"], key=f"{__name__}.loopy.key:key")
)
register_language(
    Language(
        "loopy",
        ["loopy.kernel.LoopKernel", "loopy.translation_unit.TranslationUnit"],
        canonical=f"{__name__}.loopy.canonical.unit:canonicalize_loopy",
        compare_only=True,  # callers transform a kernel by its own names
        compare=f"{__name__}.loopy.compare:compare_loopy",
        text=f"{__name__}.loopy.compare:loopy_text",
        suffix=".loopy",
    )
)
register_language(
    Language(
        "UFL",
        ["ufl", "basix", "finat", "FIAT", "firedrake", "dolfinx"],
        key=f"{__name__}.ufl:key",
        counters=f"{__name__}.ufl:counters",
        describe=f"{__name__}.ufl:describe",
        notation=f"{__name__}.ufl:notation_of",
    )
)
