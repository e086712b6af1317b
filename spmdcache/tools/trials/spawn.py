"""`python spawn.py SEED WORD...` becomes `python WORD...` at addresses chosen by SEED.

`None`, classes and most instances hash by address, and the system picks other addresses for
each process. Where it lets us, we turn that off and choose them ourselves: they still vary,
but a seed can be run again. Elsewhere they stay random. Imports nothing of spmdcache.
"""

import contextlib
import ctypes
import os
import resource
import signal
import sys

_ADDR_NO_RANDOMIZE = 0x0040000
_CURRENT_PERSONALITY = 0xFFFFFFFF
_PR_SET_PDEATHSIG = 1
_LEAST_STACK_GAP = 128 << 20


def _choose_addresses(libc: ctypes.CDLL, seed: int) -> list[str]:
    """Returns the words to put before Python's path."""
    # Libraries and Python's arenas are mapped below the room that the stack may need.
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    pages = seed * 7919 % 16381
    stack = max(soft, _LEAST_STACK_GAP) + pages * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_STACK, (stack, hard))

    with open("/proc/self/maps", errors="surrogateescape") as maps:
        files = {line.split(maxsplit=5)[-1].strip() for line in maps}
    names = {os.path.basename(file): file for file in files}
    loaders = [file for name, file in names.items() if name.startswith("ld-")]
    libc.personality(libc.personality(_CURRENT_PERSONALITY) | _ADDR_NO_RANDOMIZE)
    # An interpreter without libpython moves with the libraries only if the loader maps it.
    return [] if any(name.startswith("libpython") for name in names) else loaders[:1]


def _main(seed: str, *words: str) -> None:
    prefix = []
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # never outlive the runner
        with contextlib.suppress(OSError, ValueError):
            prefix = _choose_addresses(libc, int(seed))
    command = [*prefix, sys.executable, *words]
    os.execv(command[0], command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
