"""The path of a cached call: from arguments to a key, and from a miss to a value."""

from spmdcache.calls.context import isolated
from spmdcache.calls.options import Named, Options

__all__ = ["Named", "Options", "isolated"]
