"""Jinja and Mako objects, by what they render with and not by what they have loaded so far."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spmdcache.keys.attributes import optional
from spmdcache.keys.origin import is_installers

ALWAYS = ("source", "imports", "default_filters", "strict_undefined")
_DEFAULTS = {
    "buffer_filters": (),
    "enable_loop": True,
    "encoding_errors": "strict",
    "error_handler": None,
    "format_exceptions": False,
    "future_imports": None,
    "include_error_handler": None,
    "output_encoding": None,
    "preprocessor": None,
}
_REACHES_OTHERS = re.compile(r"<%\s*(include|inherit|namespace)\b|get_(template|namespace)")


# For each class, the attributes that follow from using it.
ENGINES = {
    ("jinja2.environment", "Environment"): {"cache", "bytecode_cache"},
    ("jinja2.environment", "Template"): {"_module", "_debug_info", "_uptodate", "filename"},
    ("mako.lookup", "TemplateLookup"): {"_collection", "_mutex", "_uri_cache", "module_directory"},
}


def settings(value: Any) -> dict[str, Any]:
    """The attributes of one of the `ENGINES` that shape what it renders."""
    bases = ((base.__module__, base.__name__) for base in type(value).__mro__)
    left_out = next(ENGINES[base] for base in bases if base in ENGINES)
    found = {name: item for name, item in vars(value).items() if name not in left_out}
    if "root_render_func" in found:  # compiled from the text, whose globals hold nothing more
        found["root_render_func"] = value.root_render_func.__code__
        found["blocks"] = {name: block.__code__ for name, block in value.blocks.items()}
    if "_collection" in left_out:
        given = {uri: each for uri, each in loaded(value).items() if each.filename is None}
        found["given"] = {uri: each.source for uri, each in sorted(given.items())}
    return found


def loaded(engine: Any) -> dict[Any, Any]:
    """The live table of the templates that an environment or a lookup has loaded."""
    cache = vars(engine).get("cache", vars(engine).get("_collection"))
    table = optional(cache, "_mapping") if not isinstance(cache, dict) else cache
    return {} if table is None else table


def files_behind(values: Iterable[Any]) -> Iterator[tuple[str, bool]]:
    """The files of the templates among these or loaded by them, and whether each is current."""
    for value in values:
        bases = {(base.__module__, base.__name__) for base in type(value).__mro__}
        if bases & {*ENGINES, ("mako.template", "Template")}:
            engine = optional(value, "environment") or optional(value, "lookup") or value
            for each in (value, *loaded(engine).values()):
                path = optional(each, "filename")
                if isinstance(path, str) and os.path.isfile(path) and not is_installers(path):
                    # One that is to be reloaded is read again by whichever generation needs it.
                    is_kept = each is value or optional(engine, "auto_reload") is False
                    yield path, not is_kept or getattr(each, "is_up_to_date", True)


def options(template: Any) -> dict[str, Any]:
    """The options that are not Mako's defaults, and where other templates are found."""
    own = vars(template)
    found = {name: own[name] for name, usual in _DEFAULTS.items() if own.get(name, usual) != usual}
    if "lexer_cls" in own:
        found["lexer"] = own["lexer_cls"]
    if "parent" in own:  # from get_def
        found["def"] = template.callable_.__name__, template.parent
    if (lookup := own.get("lookup")) is not None and _REACHES_OTHERS.search(template.source or ""):
        uri = own.get("uri", "")
        found["lookup"] = "" if uri.startswith("memory:") else uri, _lookup(lookup)
    return found


def _lookup(lookup: Any) -> object:
    if optional(lookup, "_collection") is None:
        return lookup
    # Templates from files are loaded as they are used. Only those that were put in are state.
    loaded = {uri: lookup._collection[uri] for uri in sorted(lookup._collection)}
    given = {uri: each for uri, each in loaded.items() if each.filename is None}
    settings = {name: lookup.template_args.get(name) for name in (*ALWAYS, *_DEFAULTS)}
    return type(lookup), [*map(os.path.relpath, lookup.directories)], given, settings
