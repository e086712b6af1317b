"""Keeps the ranks of a pytest job at one stage of one test, with one outcome.

A rank that ends a stage meets the others through the step that starts every collective cached
call. So a rank that waits in such a call on `COMM_WORLD` is released by a `KeyMismatchError`,
and nothing is left pending. Waits on other communicators are ended by an alarm. A rank blocked
in an MPI call of the test's own cannot be released, and the job is aborted.
"""

from __future__ import annotations

import contextlib
import math
import sys
import time
import traceback
from typing import Any, NamedTuple, NoReturn

import pytest

from spmdcache import settings
from spmdcache.engine.context import context_of
from spmdcache.engine.steps import distinct
from spmdcache.errors import CollectiveTimeoutError, SettingsError, SPMDError
from spmdcache.mpi import runtime, waits, world
from spmdcache.mpi.alarm import Alarm
from spmdcache.mpi.channel import Channel
from spmdcache.ranks import named

_MEETING = "the end of the test"
_ALARMED = "the test has already failed"
# A rank may fail just after a call that the others are about to finish.
_GRACE = 1.0
_MOST_CALLS_ENDED = 1000


class _Arrival(NamedTuple):
    place: str
    outcome: str  # passed, skipped or failed
    text: str
    released: bool  # it failed only because another rank ended the stage


class Lockstep:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._patience = settings.parse("timeout", config.getini("spmd_patience"), "spmd_patience")
        self._alarm: Alarm | None = None
        self._world: Channel | None = None
        self._deadline: float | None = None  # set while this rank waits at a meeting
        self._alarmed_at = math.inf
        config.add_cleanup(lambda: waits.interrupts.remove(self._interrupt))
        waits.interrupts.append(self._interrupt)

    def connect(self) -> None:
        """Make a fresh cache's first call on `COMM_WORLD` now, while all ranks are here."""
        if world()[1] > 1:
            self._alarm = self._alarm or Alarm()
            with settings.configure(timeout=self._patience):
                self._world = context_of(None, "spmd_cache").ranks.channel

    def share(self, item: pytest.Item, stage: str, error: BaseException | None) -> None:
        """End a stage. If it failed on other ranks, raise their failure here."""
        __tracebackhide__ = True
        others = self.meet(item, stage, error)
        failed = [(arrival, ranks) for arrival, ranks in others if arrival.outcome == "failed"]
        causes = [(arrival, ranks) for arrival, ranks in failed if not arrival.released]
        own_cause = _outcome(error) == "failed" and not (causes and _is_release(error))
        text = "\n\n".join(
            f"the test failed on {named(ranks)}:\n{arrival.text}"
            for arrival, ranks in (causes if causes or own_cause else failed)
        )
        if text and own_cause:
            item.add_report_section(stage, "other ranks'", text)
        elif text:
            raise pytest.fail.Exception(text, pytrace=False) from None
        elif error is None and stage == "setup":
            for arrival, ranks in others:
                if arrival.outcome == "skipped":
                    pytest.skip(f"skipped on {named(ranks)}: {arrival.text}")

    def meet(
        self, item: pytest.Item | None, stage: str, error: BaseException | None = None
    ) -> list[tuple[_Arrival, list[int]]]:
        """Wait for all ranks to end this stage. Returns the outcomes that are not this rank's."""
        try:
            if world()[1] == 1:
                return []
        except SPMDError:  # MPI is missing, or already finalized
            return []
        # Parameters are left out: their ids may hold a rank or a temporary path.
        place = f"{item.nodeid.partition('[')[0]} ({stage})" if item else stage
        text = "" if item is None or error is None else _text(item, error)
        own = _Arrival(place, _outcome(error), text, _is_release(error))
        failed = own.outcome == "failed"
        if failed and self._alarm:
            self._alarm.sound()
        arrivals = self._gather(own, self._patience if failed else 0)
        if any(arrival.place != place for arrival, _ in arrivals):
            places = "; ".join(f"{named(ranks)}: {each.place}" for each, ranks in arrivals)
            self._abort(own, f"the ranks are not running the same test: {places}")
        if self._alarm:
            failures = (ranks for arrival, ranks in arrivals if arrival.outcome == "failed")
            self._alarm.reset(rank for ranks in failures for rank in ranks)
        return [(arrival, ranks) for arrival, ranks in arrivals if arrival != own]

    def _gather(self, own: _Arrival, patience: float) -> list[tuple[_Arrival, list[int]]]:
        self._deadline = time.monotonic() + (patience or math.inf)
        try:
            for _ in range(_MOST_CALLS_ENDED):
                try:
                    return [(_Arrival(*a), ranks) for a, ranks in distinct(None, _MEETING, own)]
                except CollectiveTimeoutError as error:
                    self._abort(own, str(error))
                except SettingsError:  # on all ranks, and again at every attempt
                    return [(own, [world()[0]])]
                except Exception:  # ends a cached call that other ranks were making
                    continue
            self._abort(own, "other ranks go on making cached calls, though each one fails")
        finally:
            self._deadline, self._alarmed_at = None, math.inf

    def _interrupt(self, channel: Channel) -> None:
        now = time.monotonic()
        if self._deadline is not None and now > self._deadline:
            raise CollectiveTimeoutError(
                f"other ranks have not ended the test {self._patience:g} s later. They may be "
                "blocked in an MPI call that this rank never made; if they are only slow, raise "
                "pytest's spmd_patience"
            )
        if self._alarm is None or self._deadline is not None or channel is self._world:
            return
        if ranks := self._alarm.sounded_in(channel):
            self._alarmed_at = min(self._alarmed_at, now)
            if now > self._alarmed_at + _GRACE:
                raise CollectiveTimeoutError(f"{_ALARMED} on {named(ranks)}")

    def _abort(self, own: _Arrival, reason: str) -> NoReturn:
        capture: Any = self._config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            print(f"\nrank {world()[0]}: {own.place} {own.outcome}\n{own.text}", file=sys.stderr)
            print(f"spmd_cache: {reason}", file=sys.stderr)
            runtime.abort_at_exit()
            runtime.abort_if_doomed()
        raise SystemExit(1)


def _outcome(error: BaseException | None) -> str:
    if error is None:
        return "passed"
    given_up = isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)
    return "skipped" if given_up else "failed"


def _is_release(error: BaseException | None) -> bool:
    return isinstance(error, SPMDError) and (_MEETING in str(error) or _ALARMED in str(error))


def _text(item: pytest.Item, error: BaseException) -> str:
    if _outcome(error) == "skipped":
        return str(error)
    try:
        return str(item.repr_failure(pytest.ExceptionInfo.from_exception(error)))
    except Exception:  # the other ranks must be met whatever happens
        return "".join(traceback.format_exception(error))
