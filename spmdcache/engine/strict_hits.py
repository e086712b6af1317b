"""A strict hit on which all ranks agree: one vote, and none of the work of a miss."""

from __future__ import annotations

from spmdcache.engine import scope
from spmdcache.engine.context import Context
from spmdcache.engine.memory import MemoryEntry
from spmdcache.engine.options import Policy
from spmdcache.engine.petsc import is_timed
from spmdcache.engine.pipeline import claim_of, is_settled
from spmdcache.engine.site import call_site


class StrictHits:
    """Checks the hits of one function on one communicator."""

    __slots__ = ("_group", "_lock", "_name", "_policy")

    def __init__(self, name: str, context: Context, policy: Policy) -> None:
        self._name, self._policy = name, policy
        self._group, self._lock = context.group, context.lock

    def allow(self, held: MemoryEntry) -> bool:
        """Whether `held` may be returned. If not, the call is to take the general path."""
        policy = self._policy
        if scope.current() or is_timed() or not is_settled(held, policy):
            return False
        if not self._lock.acquire(False):
            return False
        try:
            return self._group.agree_at_once(claim_of(held.key, policy, hit=True), self)
        finally:
            self._lock.release()

    def __str__(self) -> str:
        return f"{self._name}(...) at {call_site()}"
