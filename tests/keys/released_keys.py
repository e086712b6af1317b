"""Prints the keys of values that hold our public functions. It also runs on the last release."""

import functools
import json

import spmdcache
from spmdcache.canonical.ufl import canonical_form, steady_order
from spmdcache.keys import content_digest
from spmdcache.testing import assert_deterministic


class Model:
    @spmdcache.cached
    def kernel(self):
        return ""


def capturing(value):
    return lambda: value


def values():
    found = {name: getattr(spmdcache, name) for name in NAMES}
    found["assert_deterministic"] = assert_deterministic
    found["a difference"] = spmdcache.compare(1.0, 2.0)
    found["a wrapper"] = functools.wraps(spmdcache.canonicalize)(lambda text: text)
    found["a method"] = Model().kernel
    found["map"] = Model.kernel.map
    found["cache_info"] = Model.kernel.cache_info()
    found |= {"canonical_form": canonical_form, "steady_order": steady_order}
    return found


NAMES = ["Difference", "cached", "canonicalize", "compare", "compile_c", "compile_loopy"]
NAMES += ["configure", "fingerprint", "record", "register_canonicalizer", "register_key"]
NAMES += ["CompileError"]

if __name__ == "__main__":
    keys = {
        name: f"{spmdcache.fingerprint(capturing(value))} {content_digest(value)}"
        for name, value in values().items()
    }
    print(json.dumps(keys))
