"""Mako templates, whose state holds their own address, by what they render with."""

from __future__ import annotations

import os
import re
from typing import Any

from spmdcache.keys.attributes import optional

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
