"""CPU time to learn the versions of FFCx and all that it requires, in a fresh process.

Every warm job pays this once. The peer is `importlib.metadata`.
"""

import statistics
import subprocess
import sys

ROUNDS = 15
TIMED = """
import ffcx, re, time
from spmdcache.engine import provenance
start = time.process_time()
{}
print(time.process_time() - start)
"""
OURS = 'provenance.versions(frozenset(["ffcx"]))'
PEER = """
from importlib import metadata
waiting, versions = metadata.packages_distributions()["ffcx"], {}
while waiting:
    if (name := waiting.pop()) not in versions:
        found = metadata.distribution(name)
        versions[name] = found.version
        waiting += [re.match(r"[\\w.-]+", r)[0] for r in found.requires or () if ";" not in r]
"""


def seconds(work):
    command = [sys.executable, "-c", TIMED.format(work)]
    return float(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)


if __name__ == "__main__":
    rounds = [(seconds(OURS), seconds(PEER)) for _ in range(ROUNDS)]
    ours, peer = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{ours * 1e3:.1f} ms against {peer * 1e3:.1f} ms: {ours / peer:.3f}")
