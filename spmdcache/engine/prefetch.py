"""The strategy when calls have been announced: the ranks that would wait for rank 0 make them.

    announce (local) ... rank 0 must produce -> key -> agree -> deal -> results to rank 0

Nothing is shared or remembered. Each real call is an ordinary miss, which finds its result there.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from spmdcache.engine import claims, disk, log, scope
from spmdcache.engine.context import Context
from spmdcache.engine.outbox import Outbox
from spmdcache.engine.request import Origin, Request
from spmdcache.engine.strategies import Commit, produce, share
from spmdcache.keys.parts import hexdigest
from spmdcache.languages import counters
from spmdcache.mpi import signals
from spmdcache.mpi.pickling import PickledResult, attempt

_NEEDED = -1  # among the places of announced calls: the call that has missed


class _Announced(Exception):
    """Rank 0's word that it has a result to produce, and calls to deal meanwhile."""


class Unplanned(Exception):
    """Rank 0's word that it has a result to produce, and that its host wishes to know first."""


class _Report(NamedTuple):
    """What the tasks have left behind, on one rank or on all."""

    drawn: collections.Counter[tuple[str, str]]
    undone: list[int]  # calls whose side effects were taken back
    lasting: list[tuple[int, object]]  # those whose effects could not be, with their aftermath
    unstorable: list[int]
    has_needed: bool  # whether rank 0 holds the outcome of the call that has missed
    is_interrupted: bool


def on_root(request: Request, context: Context, commit: Commit) -> None:
    """Rank 0 loads or produces. Only if it must produce does anyone look at what is announced."""
    ranks = context.ranks

    def work() -> PickledResult:
        if request.is_planned is False:
            if result := disk.take_early(request) or disk.find(request):
                return result
            raise Unplanned
        if result := disk.load(request):
            return result
        if context.announced and not (context.settings.frozen or scope.current()):
            raise _Announced
        return claims.wait_or_take(request) or produce(request)

    result = None
    with contextlib.suppress(_Announced):
        result = share(request, ranks, work)
    if result is None:
        _Round(request, context).run(commit)
        return
    if context.announced and result.tag == Origin.PRODUCED and not scope.current():
        context.announced.clear()  # rank 0 had none, so these would spoil every later list
    commit(request, result)


class _Round:
    """One dealing of all that is announced."""

    def __init__(self, needed: Request, context: Context) -> None:
        self._needed, self._context, self._ranks = needed, context, context.ranks
        self._calls: dict[int, Request] = {}
        self._outbox = Outbox(is_early=True)
        self._outcome: tuple[PickledResult | None, BaseException | None] | None = None
        self._interruption: BaseException | None = None
        self._report = _Report(collections.Counter(), [], [], [], False, False)

    def run(self, commit: Commit) -> None:
        needed, ranks = self._needed, self._ranks
        self._key()
        try:
            report = self._deal() if self._agree() else self._report
        finally:
            claims.release(self._calls.values())
        error = None
        if report.has_needed or not report.is_interrupted:
            result, error = attempt(lambda: share(needed, ranks, self._result))
            if result is not None:
                commit(needed, result)
        if report.is_interrupted:
            ranks.report(b"", needed, self._interruption)
        if error is not None:
            raise error

    def _key(self) -> None:
        announced = self._context.announced
        for at in range(len(announced)):
            request, _ = attempt(announced.popleft())
            if request is not None and request.error is None:
                request.enter(self._context)
                self._calls[at] = request

    def _agree(self) -> bool:
        """Whether all ranks have announced the same calls."""

        def claim(key: Callable[[Request], str]) -> bytes:
            keys, _ = attempt(lambda: {at: key(each) for at, each in self._calls.items()})
            return bytes.fromhex(hexdigest(ascii(keys or self._ranks.rank).encode()))

        for key in (lambda each: each.key, lambda each: each.loose_key):
            if not self._ranks.differ(claim(key), self._needed):
                return True
        if self._ranks.rank == 0:
            log.logger.info("%s: the ranks have announced different calls", self._needed)
        return False

    def _choose(self) -> dict[int, object]:
        """On rank 0: the calls to make, in order, each with the note for its producer."""
        needed, tasks = self._needed, dict[int, object]()
        seen = {attempt(lambda: disk.key_without_inputs(needed))[0]}
        has_left_some = False
        for at, request in self._calls.items():
            with contextlib.suppress(Exception):  # the real call will say what is wrong
                if not request.may_run_early() or request.find(self._context.memory):
                    continue
                if (key := disk.key_without_inputs(request)) in seen or disk.has(request):
                    continue
                seen.add(key)
                if not claims.take(request):
                    has_left_some = True
                    continue
                if disk.has(request):
                    continue
                disk.log_miss(request)
                tasks[at] = request.note()
        # Another group's tasks may make it on the way, and nobody waits while holding claims.
        if has_left_some or not claims.take(needed) or disk.has(needed):
            return tasks
        return {_NEEDED: needed.note(), **tasks}

    def _deal(self) -> _Report:
        needed, ranks, settings = self._needed, self._ranks, self._context.settings
        tasks = ranks.ask_root(self._choose, needed)
        if tasks.keys() <= {_NEEDED}:
            return self._report
        self._calls[_NEEDED] = copy.copy(needed)
        with ranks.deal(list(tasks), needed) as own:
            for at in own:
                is_roots = at == _NEEDED and ranks.rank == 0
                if not (self._make_needed() if is_roots else self._make_early(at, tasks[at])):
                    break
            self._finish()
        mine = self._report._replace(
            has_needed=self._outcome is not None, is_interrupted=self._interruption is not None
        )
        total = self._outbox.send(ranks, settings, mine if any(mine) else None, _merged, needed)
        self._level(total)
        return total

    def _finish(self) -> None:
        """Wait for what this rank's tasks have left running in the background."""
        _, error = attempt(self._outbox.unfinished.close)
        self._interruption = self._interruption or error

    def _make_needed(self) -> bool:
        """Returns, as `_make_early` does, whether this rank is fit for another task."""
        if self._needed.is_planned:
            self._needed.outbox = self._outbox
        self._outcome = _, error = attempt(functools.partial(produce, self._needed))
        return self._needed.aftermath() is None and not is_interruption(error)

    def _make_early(self, at: int, note: object) -> bool:
        request, report = self._calls[at], self._report
        if any(self._calls[each].producer is request.producer for each in report.undone):
            return True
        restore, _ = attempt(request.checkpoint)
        if restore is None or (at == _NEEDED and not request.may_run_early()):
            return True
        request.outbox = self._outbox
        result, error = attempt(functools.partial(_produce_early, request, note))
        report.drawn.update(request.drawn)
        if is_interruption(error):
            self._interruption = error
        if request.has_left_effects():
            if attempt(restore)[0]:
                report.undone.append(at)
            else:
                report.lasting.append((at, request.aftermath()))
        elif result is not None:
            self._outbox.add(request, result)
            report.unstorable.extend([at] * bool(request.unstored_because))
        elif error is not None:
            log.logger.info("%s failed, and is left to its call: %r", request.title, error)
        return not (report.lasting or self._interruption)

    def _level(self, total: _Report) -> None:
        """Make this rank like the others, whichever tasks it had."""
        drawn = collections.Counter(self._report.drawn)
        owed = collections.Counter(total.drawn)
        for at in total.unstorable:
            self._calls[at].producer.runs_early = False
        for at in total.undone:
            self._calls[at].producer.has_effects = True
        for at, aftermath in total.lasting:
            request = self._calls[at]
            request.producer.has_effects, request.outbox, request.drawn = True, None, {}
            _, error = attempt(functools.partial(request.catch_up, aftermath))
            drawn.update(request.drawn)
            request.abandon(self._context.memory)
            self._interruption = self._interruption or error
        owed.subtract(drawn)
        counters.advance(self._context.comm, owed)
        if total.lasting and not total.is_interrupted:
            self._ranks.report(b"", self._needed, self._interruption)

    def _result(self) -> PickledResult:
        """On rank 0, for the call that has missed."""
        if self._outcome is None:
            needed = self._needed
            found = disk.take_early(needed) or disk.find(needed)
            return found or claims.wait_or_take(needed) or produce(needed)
        result, error = self._outcome
        if result is None:
            raise error or AssertionError
        return result


def _produce_early(request: Request, note: object) -> PickledResult:
    if note is not None:
        request.learn(note)
    result = produce(request)
    request.try_out(result.payload)
    return result


def _merged(reports: Iterable[_Report]) -> _Report:
    total: list[Any] = [collections.Counter(), [], [], [], False, False]
    for report in reports:
        total = [sofar + more for sofar, more in zip(total, report, strict=True)]
    return _Report(*total)._replace(lasting=sorted(dict(total[2]).items()))


def is_interruption(error: BaseException | None) -> bool:
    """A signal is the program's, even if it ends work that the program has not asked for yet."""
    return error is not None and (
        signals.is_interruption(error) or is_interruption(error.__context__)
    )
