"""For `scripts/test --quick`: at exit, each process lists the spmdcache modules that it loaded."""

import atexit
import os
import sys


@atexit.register
def _note(path=os.environ.get("TEST_REACHED")):  # noqa: B008 - a test may clear the variable
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "spmdcache"]
    if path and names:
        with open(path, "a") as file:
            file.write("".join(f"{name}\n" for name in names))
