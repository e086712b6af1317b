"""Entries to store, ways to damage them, and faults that are real for root too."""

import ctypes
import os
from pathlib import Path

from spmdcache.keys.parts import combine, text_part
from spmdcache.store import Entry, Store


def entry(n, payload=None, *, function="kernel", **others):
    """The entry of `function(n)`. `others` are further parts, with `_` for a blank."""
    shown = {"function": function, "argument n": n}
    shown |= {name.replace("_", " "): value for name, value in others.items()}
    parts = {name: text_part(str(value)) for name, value in shown.items()}
    payload = f"result {n!a}".encode() if payload is None else payload
    return Entry(combine(parts), function, parts, payload)


def store(path, *entries, layers=(), cap=1 << 30):
    """The store that a new process would open, after saving `entries`."""
    opened = Store(Path(path), tuple(layers), cap)
    for each in entries:
        opened.save(each)
    return opened


def file_of(path, stored):
    return Path(path, "entries", stored.key[0], f"{stored.key}.spmd")


def contents(path):
    """Every file under `path`, with its bytes."""
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def flipped(data, position):
    changed = bytearray(data)
    changed[position] ^= 1
    return bytes(changed)


def as_version(data, version):
    """An entry or bundle, stamped with another format version."""
    both = version.to_bytes(2, "little") + (version ^ 0xFFFF).to_bytes(2, "little")
    return data[:8] + both + data[12:]


def make_read_only(path):
    for each in [Path(path), *Path(path).rglob("*")]:
        each.chmod(0o500 if each.is_dir() else 0o400)


def obey_permissions():
    """In a job's script: give up root's power to write where the mode forbids it."""
    if os.geteuid() == 0:
        header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # capabilities version 3, this thread
        assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
