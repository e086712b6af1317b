"""Brings rank 0 what the ranks made while work was dealt, since it alone uses the store."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from spmdcache.engine import disk, log
from spmdcache.engine.memory import Memory
from spmdcache.engine.request import Request
from spmdcache.engine.waiting import EarlyResult
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt
from spmdcache.settings import Settings

T = TypeVar("T")


class Outbox:
    """One rank's results of one round of dealing, those of calls inside generators included.

    `is_early`: the work was only announced, so none of its calls is counted or recorded.
    """

    def __init__(self, *, is_early: bool) -> None:
        self.is_early = is_early
        self.memory = Memory()  # of the calls inside, which tasks may have in common
        self.unfinished = contextlib.ExitStack()  # closed when no task is left, if `is_early`
        self._results: list[EarlyResult] = []

    def add(self, request: Request, result: PickledResult, *, is_saved: bool = False) -> None:
        if not request.storable or request.unstored_because:
            return  # no record could tell whether it is still right when it is called for
        try:
            key = disk.key_without_inputs(request)
            parts, inputs = dict(request.stored_parts), request.inputs_to_store(result.payload)
        except Exception as error:  # such as a file in depends= that this node lacks
            log.logger.info("%s is left to rank 0: %s", request.title, error)
            return
        name, to_store = request.producer.name, request.policy.persist and not is_saved
        payload = bytes(result.payload)
        self._results.append(
            EarlyResult(name, key, parts, inputs, payload, to_store, self.is_early)
        )

    def send(
        self,
        ranks: Collectives,
        settings: Settings,
        report: object,
        decide: Callable[[list[Any]], T],
        what: object,
    ) -> T:
        """Collective. Rank 0 keeps all results, and `decide`s for all from the ranks' reports.

        There is no vote, so a signal waits for the next one, and the ranks can be levelled first.
        """
        sent, _ = attempt(lambda: pickle.dumps((report, self._results)))
        is_empty = report is None and not self._results
        self._results.clear()
        gathered = ranks.gather(b"" if is_empty else sent or pickle.dumps((report, [])), what)

        def receive() -> bytes:
            reports = []
            while gathered:
                told, results = pickle.loads(gathered.pop(0))
                reports += [] if told is None else [told]
                for result in results:
                    disk.save_early(settings, result)
            return pickle.dumps(decide(reports))

        own, error = attempt(receive) if ranks.rank == 0 else (None, None)
        if not (answer := ranks.broadcast(own or b"", what)):
            ranks.report(b"", what, error)
        decision: T = pickle.loads(answer)
        return decision
