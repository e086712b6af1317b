"""`SPMD_DEBUG_DIR`: libraries and their sources as files, for gdb, perf and valgrind."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import logging
import os
import pickletools
import re
import tempfile
import zlib
from pathlib import Path

from spmdcache.mpi.pickling import Bytes
from spmdcache.native.command import CompileCommand

_COMPILED_AS = re.compile(rb"/spmdcache-\w+/kernel(\.\w+)(?=\0)")


def with_lines(command: CompileCommand) -> CompileCommand:
    """`command`, made to record lines. The machine code is the same.

    The last of the flags counts, and a `-g0` gives way: a host may pass it by default.
    """
    levels = [word for word in command.words if re.match(r"-g(\d|gdb|dwarf|line|$)", word)]
    if levels and levels[-1] not in ("-g0", "-ggdb0"):
        return command
    if levels and levels[-1] in command.link_flags and not command.linker:
        return command._replace(link_flags=(*command.link_flags, "-g"))
    return command._replace(flags=(*command.flags, "-g"))


def keep(folder: Path, name: str, data: bytes, source: bytes, suffix: str) -> str | None:
    """Write a library and its source. Returns the library's path, if that has worked."""
    if found := _COMPILED_AS.search(data):
        suffix = found[1].decode()
    stem = re.sub(r"[^\w.]", "_", name)[-80:]
    folder /= f"{stem}-{hashlib.sha256(data).hexdigest()[:16]}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise PermissionError(0, "a folder in it is another user's")
        _write(folder / "kernel.so", data)
        _write(folder / f"kernel{suffix}", source)
    except OSError as error:
        _warn(f"cannot write to {folder.parent} (SPMD_DEBUG_DIR): {error.strerror}")
        return None
    _link_from_where_it_was_compiled(data, folder / f"kernel{suffix}")
    return str(folder / "kernel.so")


def stored_source(payload: Bytes) -> bytes | None:
    """The text that was compiled, which follows the pickle. Ours may be another spelling."""
    stream = io.BytesIO(payload)
    for _ in pickletools.genops(stream):
        pass
    return zlib.decompress(annex) if (annex := stream.read()) else None


def _write(path: Path, content: bytes) -> None:
    """Ranks race here. A file that one may have loaded is replaced only if it is damaged."""
    if path.is_file() and path.read_bytes() == content:
        return
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (new := Path(scratch, path.name)).write_bytes(content)
        try:
            os.link(new, path)
        except OSError:
            if not (path.is_file() and path.read_bytes() == content):
                os.replace(new, path)


def _link_from_where_it_was_compiled(data: bytes, source: Path) -> None:
    """The library names its source in a temporary folder, perhaps of another run or machine."""
    if (found := _COMPILED_AS.search(data)) is None:
        return
    link = Path(os.fsdecode(data[data.rfind(b"\0", 0, found.start()) + 1 : found.end()]))
    if not link.is_absolute() or os.path.exists(link):
        return
    try:
        link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        link.unlink(missing_ok=True)  # it leads to an earlier SPMD_DEBUG_DIR
        with contextlib.suppress(FileExistsError):
            link.symlink_to(source)
    except OSError as error:
        _warn(
            f"a debugger will look for sources in {link.parents[1]} ({error.strerror}): name a "
            f"kernel's folder in {source.parents[1]} with gdb's `directory`"
        )


@functools.cache
def _warn(message: str) -> None:
    logging.getLogger("spmdcache").warning("%s", message)
