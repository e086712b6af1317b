"""Digests of values and of code that are equal in every process. No MPI, no I/O."""

from __future__ import annotations

from spmdcache.errors import UnkeyableError
from spmdcache.keys.code import KeyEncoder
from spmdcache.keys.parts import Part, changed_parts, hexdigest
from spmdcache.keys.results import content_digest
from spmdcache.keys.values import register_key

__all__ = ["Part", "changed_parts", "content_digest", "fingerprint", "register_key"]


def fingerprint(obj: object) -> str:
    """A digest of `obj` that does not depend on the hash seed, addresses or object counters."""
    return _fingerprint(obj, KeyEncoder())


def step_fingerprint(obj: object) -> str:
    """`fingerprint`, as a host's step keys `obj`: without what users add to UFL's classes."""
    encoder = KeyEncoder()
    encoder.for_host = True
    return _fingerprint(obj, encoder)


def _fingerprint(obj: object, encoder: KeyEncoder) -> str:
    try:
        return hexdigest(encoder.digest(obj) + encoder.relations())
    except UnkeyableError as error:
        raise UnkeyableError(
            f"this {type(obj).__name__} cannot be keyed: {error}\n"
            "  say what identifies such a value with spmdcache.register_key(cls, fn)"
        ) from error
