"""Runs what may crash or hang in a child process, so that the doctor can report it."""

from __future__ import annotations

import contextlib
import json
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def ask_python(
    arguments: Sequence[str],
    timeout: float,
    *,
    question: object = None,
    environment: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """The JSON object that the child prints, or else `{"error": what became of it}`."""
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            input=json.dumps(question),
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            close_fds=False,  # MPICH's launcher hands each rank an open socket
        )
    except subprocess.TimeoutExpired:
        return {"error": f"no answer within {timeout:g} s"}
    for line in reversed(done.stdout.split("\n")):  # libraries print, too
        with contextlib.suppress(ValueError):
            if isinstance(answer := json.loads(line), dict):
                return answer
    status = done.returncode
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    said = [" ".join(line.split()) for line in done.stderr.split("\n") if line.strip("- \t")]
    return {"error": f"{ending}: {said[-1]}" if said else str(ending)}
