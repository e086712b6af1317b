"""The `SPMD_*` variables, and `configure`, which overrides them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from spmdcache.errors import SettingsError

Strictness = bool | Literal["warn"]

_SWITCH = {"1": True, "true": True, "yes": True, "on": True}
_SWITCH |= {"0": False, "false": False, "no": False, "off": False}
_LEVELS = ("debug", "info", "warning", "error", "critical")
LEAST_STRICT_FIRST: tuple[Strictness, ...] = (False, "warn", True)


class Settings(NamedTuple):
    """Each field is the variable `SPMD_<FIELD>`."""

    strict: Strictness = False
    strict_ignore: tuple[str, ...] = ()
    cache_dir: Path | Literal["off"] | None = None  # None: the user's cache folder
    cache_layers: tuple[Path, ...] = ()
    cache_size: int = 5 << 30
    frozen: Strictness = False  # "warn" looks results up as True does, but may generate
    dump_dir: Path = Path("mismatching-kernels")
    timeout: float = 1800.0
    journal: Path | None = None
    log: str = "warning"
    debug_dir: Path | None = None


def _word(value: object) -> str:
    return str(value).strip().lower()


def _switch(value: object) -> bool:
    return _SWITCH[_word(value)]


def _strict(value: object) -> Strictness:
    return "warn" if _word(value) == "warn" else _switch(value)


def _items(value: Any, separator: str) -> Iterable[Any]:
    if isinstance(value, str):
        return filter(None, map(str.strip, value.split(separator)))
    return [value] if isinstance(value, os.PathLike) else list(value)


def _globs(value: object) -> tuple[str, ...]:
    return tuple(map(str.strip, _items(value, ",")))


def _path(value: Any) -> Path:
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise ValueError(text)
    return Path(os.path.abspath(os.path.expanduser(os.path.expandvars(text))))


def _folder_or_off(value: object) -> Path | str:
    return "off" if isinstance(value, str) and _word(value) == "off" else _path(value)


def _paths(value: object) -> tuple[Path, ...]:
    return tuple(map(_path, _items(value, os.pathsep)))


def _size(value: object) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])i?)?b?", _word(value))
    if match is None:
        raise ValueError(value)
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _seconds(value: object) -> float:
    seconds = float(_word(value))
    if not seconds >= 0:
        raise ValueError(value)
    return seconds


def _level(value: object) -> str:
    return _LEVELS[_LEVELS.index(_word(value))]


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "strict": (_strict, "one of 0, 1, warn (or true/false, yes/no, on/off)"),
    "strict_ignore": (_globs, "comma-separated globs of function names"),
    "cache_dir": (_folder_or_off, "a folder's path, or off"),
    "cache_layers": (_paths, f"paths of folders or bundles, separated by {os.pathsep!r}"),
    "cache_size": (_size, "a size such as 500M or 5G"),
    "frozen": (_strict, "one of 0, 1, warn (or true/false, yes/no, on/off)"),
    "dump_dir": (_path, "a folder's path"),
    "timeout": (_seconds, "a number of seconds, or 0 to wait for ever"),
    "journal": (_path, "a folder's path"),
    "debug_dir": (_path, "a folder's path"),
    "log": (_level, "one of " + ", ".join(_LEVELS)),
}


def parse(name: str, value: object, spelled: str) -> Any:
    """Check `value` for the setting `name`, which the user wrote as `spelled`."""
    parser, choices = _PARSERS[name]
    try:
        return parser(value)
    except (KeyError, TypeError, ValueError):
        raise SettingsError(f"{spelled}={value!r} is not valid: use {choices}") from None


def from_environment() -> Settings:
    """This process's variables, without `configure`'s overrides."""
    values = {}
    for name in Settings._fields:
        variable = f"SPMD_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            values[name] = parse(name, text, variable)
    return Settings(**values)


def anchor_cache_paths() -> None:
    """Make the variables name the same cache and layers from any working folder."""

    def anchored(path: str) -> str:
        if os.path.isabs(path) or path.startswith(("~", "$")):
            return path
        here = os.getcwd()
        return path if {"$", os.pathsep} & set(here) else os.path.join(here, path)

    if (folder := os.environ.get("SPMD_CACHE_DIR", "").strip()) and _word(folder) != "off":
        os.environ["SPMD_CACHE_DIR"] = anchored(folder)
    if layers := [*map(anchored, _items(os.environ.get("SPMD_CACHE_LAYERS", ""), os.pathsep))]:
        os.environ["SPMD_CACHE_LAYERS"] = os.pathsep.join(layers)


# Given the settings' names, a source returns the text of those that it sets.
OptionSource = Callable[[Iterable[str]], Mapping[str, str]]
_sources: dict[str, OptionSource] = {}


def register_options(prefix: str, source: OptionSource) -> None:
    """Take settings from a host's options too, which users write as `prefix` and the name."""
    if not (isinstance(prefix, str) and callable(source)):
        raise TypeError("register_options takes a prefix and source(names)")
    _sources[prefix] = source


def from_outside() -> Settings:
    """This process's variables, and the hosts' options, which take precedence."""
    options = {
        name: parse(name, text, prefix + name)
        for prefix, source in _sources.items()
        for name, text in source(Settings._fields).items()
    }
    return from_environment()._replace(**options)


# Settings that `configure` leaves alone: a tool that runs the program has decided them.
pinned: set[str] = set()

# Replaced, never changed in place, so that a hit can tell by identity that nothing changed.
overrides: Mapping[str, Any] = {}

_first_environment = functools.cache(from_environment)


def current() -> Settings:
    """This process's settings, for work that has no communicator to agree with."""
    return _first_environment()._replace(**overrides) if overrides else _first_environment()


class configure:
    """Override `SPMD_*` variables: for good, or in a `with` statement for its block.

    Names are the variables' in lower case without `SPMD_`. `None` gives a setting back to
    its variable. Call it alike on all ranks.
    """

    def __init__(self, **settings: object) -> None:
        global overrides
        changed = dict(overrides)
        for name, value in settings.items():
            if name not in _PARSERS:
                raise SettingsError(f"there is no setting {name!r}: use {', '.join(_PARSERS)}")
            if name in pinned:
                continue
            if value is None:
                changed.pop(name, None)
            else:
                changed[name] = parse(name, value, name)
        self._before, overrides = overrides, changed

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        global overrides
        overrides = self._before
