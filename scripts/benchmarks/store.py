"""The disk store beside bare file operations, at 100 and at 100,000 entries.

    python scripts/benchmarks/store.py [--entries N] [--json]

Times are CPU microseconds a call, the least of several rounds. The cache goes under TMPDIR.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

from spmdcache.keys import Part, fingerprint
from spmdcache.store import Entry, Store
from spmdcache.store.bundle import write_bundle
from spmdcache.store.folder import Folder, footprint

PAYLOAD = os.urandom(10_000)
COMMON = {f"package p{n}": Part(fingerprint(n), "1.0") for n in range(6)}
NO_CAP = 1 << 50
NUMBERS = itertools.count()


def entries(count, payload=PAYLOAD):
    for n in itertools.islice(NUMBERS, count):
        key = fingerprint(n)
        yield Entry(key, "kernel", COMMON | {"argument n": Part(key, str(n))}, payload)


def cost(work, items):
    items = list(items)
    start = time.process_time()
    for item in items:
        work(item)
    return (time.process_time() - start) / len(items) * 1e6


def bare_read(path):
    with open(path, "rb") as file:
        return file.read()


def bare_write(path):
    with open(f"{path}.tmp", "wb") as file:
        file.write(PAYLOAD)
    os.replace(f"{path}.tmp", path)


def measure(scratch, held):
    cache, bundle = scratch / "cache", scratch / "bundle"
    store, folder = Store(cache, (), NO_CAP), Folder(cache)
    wanted = list(entries(50))
    for entry in itertools.chain(entries(held - 50, b"small"), wanted):
        store.save(entry)
    keys = [entry.key for entry in wanted] * 20
    write_bundle(str(bundle), map(folder.read, sorted(file.key for file in folder.files())))
    layered = Store(scratch / "none", (bundle,), NO_CAP)

    def writes(work, items):
        """Takes its files away again, so that the cache keeps its size."""
        items = list(items)
        spent = cost(work, items)
        for item in items:
            os.unlink(item if isinstance(item, str) else folder.path_of(item.key))
        return spent

    cases = {
        "bare read": lambda: cost(bare_read, map(folder.path_of, keys)),
        "hit": lambda: cost(store.load, keys),
        "hit in a bundle": lambda: cost(layered.load, keys),
        "bare write": lambda: writes(bare_write, (folder.path_of(e.key) for e in entries(100))),
        "write": lambda: writes(store.save, entries(100)),
        "a job's first write": lambda: writes(
            lambda entry: Store(cache, (), NO_CAP).save(entry), entries(100)
        ),
        "explained miss": lambda: cost(lambda e: store.explain_miss("kernel", e.parts), entries(3)),
    }
    rounds = [{name: case() for name, case in cases.items()} for _ in range(7)]
    figures = {name: min(each[name] for each in rounds) for name in cases}

    # Enough writes, of the size that fills the cache, for several evictions to be in the mean.
    for key in set(keys):
        folder.remove(key)
    folder.sweep()
    full = Store(cache, (), sum(footprint(file.size) for file in folder.files()))
    figures["small write at the cap, mean"] = cost(
        full.save, entries(max(held // 3, 2000), b"small")
    )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    results = {}
    for held in 100, arguments.entries:
        with tempfile.TemporaryDirectory() as scratch:
            results[held] = measure(Path(scratch), held)
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    few, many = results[100], results[arguments.entries]
    print(f"{'entries':30}{100:>10}{arguments.entries:>10}{'ratio':>8}")
    for name in few:
        print(f"{name:30}{few[name]:10.1f}{many[name]:10.1f}{many[name] / few[name]:8.2f}")


if __name__ == "__main__":
    main()
