"""The path of a cached call: from arguments to a key, and from a miss to a value."""

from spmdcache.engine.context import isolated
from spmdcache.engine.options import Named, Options

__all__ = ["Named", "Options", "isolated"]
