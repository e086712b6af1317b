"""Checking that all ranks are making the same call, and saying how they are not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from spmdcache.engine import observers, scope
from spmdcache.engine.context import Context
from spmdcache.engine.dealing import Batch
from spmdcache.engine.memory import MemoryEntry
from spmdcache.engine.options import Policy
from spmdcache.engine.request import Request
from spmdcache.engine.site import call_site
from spmdcache.errors import KeyMismatchError
from spmdcache.keys.parts import Part, hexdigest, text_part
from spmdcache.mpi import pools
from spmdcache.mpi.collectives import Collectives, Factions

K = TypeVar("K")

# A claim is a key, a policy, one of these states, the request's way to reconcile keys, and the
# rank's variant if it has one.
_HIT, _STALE, _MISS, _BATCH = b"h", b"s", b"m", b"*"
_STATE_AT = 20


def check_key(
    request: Request, entry: MemoryEntry | None, ranks: Collectives
) -> tuple[bool, dict[str, list[int]]]:
    """Raise on all ranks unless all make one request, and all or none have it in memory.

    Returns whether all may use their `entry`, and the ranks of each variant if there are several.
    """
    state = _MISS if entry is None else _HIT if request.is_current(entry) else _STALE
    may_miss = entry is None or entry.watched
    variant = bytes.fromhex(request.variant.digest) if request.variant and may_miss else b""
    while True:
        key = "" if request.error else entry.key if entry else request.key
        claim = _claim(
            key,
            request.policy,
            state + (request.reconciles if may_miss or request.variant else b" "),
        )
        with observers.phase("agree"):
            claims = ranks.arrive(claim + variant, request, request.error)
        if not claims:
            return state == _HIT, {}
        states, ways = ({each[at : at + 1] for each in claims} for at in (_STATE_AT, _STATE_AT + 1))
        if len(factions := _factions(claims)) == 1:
            variants = _merge(claims, lambda each: each[_STATE_AT + 2 :][: len(variant)].hex())
            return states == {_HIT}, variants if len(variants) > 1 else {}
        if not (ways == {request.reconciles} != {b" "} and request.reconcile(ranks)):
            memory = {"memory": text_part("a hit" if entry else "a miss")}
            parts = {**request.describe(), **_terms(request.policy), **memory}
            raise _mismatch(ranks, factions, parts, request)
        entry, state = None, _MISS  # this rank may now want another's source


def check_keys(requests: Sequence[Request], misses: int, ranks: Collectives, what: Batch) -> None:
    """The same for a batch."""
    policy = requests[0].policy

    def parts() -> dict[str, Part]:
        listed = {f"call {at}": Part(each.key, each.title) for at, each in enumerate(requests)}
        shared = {n: part for n, part in requests[0].parts.items() if not n.startswith("argument")}
        memory = {"memory": text_part(f"{misses} misses")}
        return {**shared, "function": text_part(what.name), **listed, **_terms(policy), **memory}

    error = next((request.error for request in requests if request.error), None)

    def claim(key: Callable[[Request], object]) -> bytes:
        keys = [] if error else [*map(key, requests)]
        return _claim(hexdigest(ascii((keys, misses)).encode()), policy, _BATCH)

    check_same(ranks, claim(lambda each: (each.loose_key, each.reconciles)), parts, what, error)
    # Generations on some ranks may have changed a captured object, such as a counter.
    if requests[0].reconciles != b" " and ranks.differ(claim(lambda each: each.key), what):
        for request in requests:
            request.reconcile(ranks)
        check_same(ranks, claim(lambda each: each.key), parts, what)


def check_same(
    ranks: Collectives,
    claim: bytes,
    parts: Callable[[], Mapping[str, Part]],
    what: object,
    error: BaseException | None = None,
) -> None:
    """Raise on all ranks unless all make one `claim`. `parts` are asked for only to explain."""
    with observers.phase("agree"):
        claims = ranks.arrive(claim, what, error)
    if claims:
        raise _mismatch(ranks, _factions(claims), parts(), what)


class StrictHits:
    """Checks the strict hits of one function in one vote, without the work of the pipeline."""

    __slots__ = ("_lock", "_name", "_policy", "_ranks")

    def __init__(self, name: str, context: Context, policy: Policy) -> None:
        self._name, self._policy = name, policy
        self._ranks, self._lock = context.ranks, context.lock

    def allow(self, entry: MemoryEntry) -> bool:
        """Whether `entry` may be returned. If not, the call is to go through the pipeline."""
        policy = self._policy
        if (
            entry.record
            or scope.current()
            or observers.is_timed()
            or not entry.satisfies(policy.verify)
        ):
            return False
        if pools.divides_world() or not self._lock.acquire(False):
            return False
        try:
            return self._ranks.agree_at_once(_claim(entry.key, policy, _HIT), self)
        finally:
            self._lock.release()

    def __str__(self) -> str:
        return f"{self._name}(...) at {call_site()}"


def _claim(key: str, policy: Policy, state: bytes) -> bytes:
    return bytes.fromhex(key) + policy.claim + state


def _terms(policy: Policy) -> dict[str, Part]:
    return {f"setting {name}": text_part(value) for name, value in policy.terms.items()}


def _factions(claims: Mapping[bytes, list[int]]) -> Factions:
    """The ranks that disagree. A stale entry or another variant is no disagreement."""
    merged = _merge(claims, lambda each: (each[:_STATE_AT], each[_STATE_AT] in _MISS))
    return list(merged.values())


def _merge(claims: Mapping[bytes, list[int]], by: Callable[[bytes], K]) -> dict[K, list[int]]:
    merged: dict[K, list[int]] = {}
    for claim, members in claims.items():
        merged[by(claim)] = sorted([*merged.get(by(claim), ()), *members])
    return merged


def _mismatch(
    ranks: Collectives, factions: Factions, own: Mapping[str, Part], what: object
) -> KeyMismatchError:
    from spmdcache.engine.disagreement import mismatch

    return mismatch(ranks, factions, own, what)
