"""`spmdcache doctor`: what differs between ranks, known bad set-ups, and the cache's health.

MPI starts in a child of each rank: in just the set-ups that we look for, it aborts or hangs.
"""

from __future__ import annotations

import argparse
import difflib
import json
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spmdcache import formats, settings
from spmdcache.errors import SettingsError
from spmdcache.mpi.launch import this_launch
from spmdcache.tools.doctor import Fault, facts, findings, libraries
from spmdcache.tools.doctor.children import ask_python
from spmdcache.tools.doctor.health import cache_health
from spmdcache.tools.doctor.integrations import try_integrations
from spmdcache.tools.doctor.mounts import sqlite_faults
from spmdcache.wording import as_json, show

_LOCAL_TIMEOUT = 300  # seconds; a cold import from a parallel file system can take minutes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument(
        "--against",
        metavar="FILE",
        type=Path,
        help="also compare with the --json output saved on another machine",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=seconds,
        default=60.0,
        help="how long to wait for all ranks to start MPI (default: 60)",
    )


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def run(arguments: argparse.Namespace) -> int:
    launch = this_launch()
    found = libraries.find_libraries(_LOCAL_TIMEOUT)
    chosen, faults = _settings()
    faults += [*libraries.library_faults(found), *sqlite_faults()]
    own = {"facts": facts.local_facts(found, _LOCAL_TIMEOUT), "faults": faults}
    job = _gather(own, arguments.timeout)
    error = job.get("error", "")
    if error or job["size"] == 1 < launch.size:
        if launch.rank != 0:
            # Without MPI, rank 0 cannot hear of these; and failing would have it killed.
            for fault in faults:
                lines = findings.fault_in_words(fault._asdict() | {"ranks": [launch.rank]})
                print("\n".join(lines), file=sys.stderr)
            return 0
        if not found["mpi4py"].error:
            faults.append(libraries.start_fault(launch, found["mpi4py"], error))
        job = {"size": 1, "rank": 0, "groups": [(own, [0])], "hosts": [(platform.node(), [0])]}
    if job["rank"] != 0:
        return 0  # the launcher passes on rank 0's status
    report = _report(job, chosen, arguments.against)
    show(as_json(report) if arguments.json else "\n".join(findings.in_words(report)))
    return int(not report["ok"])


def _settings() -> tuple[settings.Settings | None, list[Fault]]:
    faults = list(_misspelt_variables())
    try:
        return settings.from_environment(), faults
    except SettingsError as error:
        faults.append(Fault("bad-setting", str(error), "correct the variable, or unset it"))
        return None, faults


def _misspelt_variables() -> Iterator[Fault]:
    """Report variables that resemble one of ours. Any other may be another program's."""
    ours = [name.upper() for name in settings.Settings._fields]
    for variable in sorted(os.environ):
        name = variable.upper().removeprefix("SPMDCACHE_").removeprefix("SPMD_")
        if name == variable.upper() or (name in ours and variable == f"SPMD_{name}"):
            continue
        for meant in difflib.get_close_matches(name, ours, n=1, cutoff=0.7):
            problem = f"{variable} is set, but spmdcache reads no such variable"
            yield Fault("bad-setting", problem, f"if you meant SPMD_{meant}, set that")


def _gather(own: dict[str, Any], timeout: float) -> dict[str, Any]:
    # A bad setting is a finding, and must not keep the ranks from meeting.
    environment = {name: text for name, text in os.environ.items() if not name.startswith("SPMD_")}
    return ask_python(["-m", __name__], timeout, question=own, environment=environment)


def _exchange() -> None:
    """In the child process: gather on rank 0 what each rank's parent found."""
    from spmdcache.engine.steps import distinct
    from spmdcache.mpi import world

    own = sys.stdin.read()
    rank, size = world()
    groups = [(json.loads(text), list(ranks)) for text, ranks in distinct(None, "doctor", own)]
    hosts = [(host, list(ranks)) for host, ranks in distinct(None, "doctor", platform.node())]
    pooled = {"groups": groups, "hosts": hosts} if rank == 0 else {}
    print("\n" + json.dumps({"rank": rank, "size": size, **pooled}), flush=True)


def _report(
    job: dict[str, Any], chosen: settings.Settings | None, against: Path | None
) -> dict[str, Any]:
    groups = [{"ranks": ranks, "facts": own["facts"]} for own, ranks in job["groups"]]
    holders: dict[Fault, list[int]] = {}
    for own, ranks in job["groups"]:
        for fault in own["faults"]:
            holders.setdefault(Fault(*fault), []).extend(ranks)
    cache, cache_faults = cache_health(chosen) if chosen else ({}, [])
    integrations, host_faults = try_integrations(_LOCAL_TIMEOUT)
    holders |= {fault: [0] for fault in (*cache_faults, *host_faults)}
    differences = facts.differences(groups)
    changes = facts.changes(findings.saved_groups(against), groups) if against else {}
    return {
        "format": formats.DOCTOR_REPORT,
        "ok": not (holders or differences or changes),
        "size": job["size"],
        "faults": [fault._asdict() | {"ranks": sorted(ranks)} for fault, ranks in holders.items()],
        "differences": differences,
        "against": {"path": str(against), "changes": changes} if against else None,
        "cache": cache,
        "integrations": integrations,
        "hosts": [{"host": host, "ranks": ranks} for host, ranks in job["hosts"]],
        "groups": groups,
    }


if __name__ == "__main__":
    _exchange()
