"""Whether each installed host takes its integration, found out by installing it in a child."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys

from spmdcache.errors import SPMDError
from spmdcache.host import discovery
from spmdcache.integrations import SHIPPED
from spmdcache.tools.doctor import Fault
from spmdcache.tools.doctor.children import ask_python

# A host starts MPI as it is imported. Without these, the child is a job of its own.
_OF_THE_JOB = re.compile(
    r"SPMD_|PMIX?_|SLURM_|PALS_|HYDI_|(OMPI|MV2)_(COMM_WORLD|APP|UNIVERSE)|OMPI_MCA_(ess|orte|pmix)"
)


def try_integrations(timeout: float) -> tuple[dict[str, str], list[Fault]]:
    """A sentence on each host that is not refused, by package, and a fault for each that is."""
    environment = {name: text for name, text in os.environ.items() if not _OF_THE_JOB.match(name)}
    statuses, faults = {}, []
    for package, name in sorted(discovery.declared(SHIPPED).items()):
        if not _is_installed(package):
            continue
        answer = ask_python(["-m", __name__], timeout, question=name, environment=environment)
        if "refusal" in answer:
            problem, _, fix = answer["refusal"].partition(" Nothing was changed. ")
            faults.append(Fault("host-refused", problem, fix or "reinstall the integration"))
        else:  # some clusters start no MPI without a launcher, which is no fault
            unchecked = f"{package} could not be checked ({answer.get('error')})"
            statuses[package] = answer.get("status", unchecked)
    return statuses, faults


def _is_installed(package: str) -> bool:
    """A script or a bare folder that merely has a host's name is not the host."""
    spec = importlib.util.find_spec(package.partition(".")[0])
    return bool(spec and spec.origin and spec.submodule_search_locations)


def _install(name: str) -> dict[str, str]:
    try:
        integration = discovery.load(name)
        integration.install()
    except SPMDError as error:
        return {"refusal": str(error)}
    return {"status": integration.status()}


if __name__ == "__main__":
    print("\n" + json.dumps(_install(json.load(sys.stdin))), flush=True)
