"""`spmdcache cache`: look after the disk cache. Unasked, it runs no entry's code."""

from __future__ import annotations

import argparse
import collections
import datetime
import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spmdcache import settings
from spmdcache.cli.progress import status_line
from spmdcache.errors import SPMDError
from spmdcache.store import open_layer, upkeep
from spmdcache.store.bundle import Bundle
from spmdcache.store.entry import Unusable
from spmdcache.store.files import File, Untrusted
from spmdcache.store.folder import Folder, default_path
from spmdcache.store.index import is_argument
from spmdcache.wording import clip

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class _Report(NamedTuple):
    data: dict[str, Any]
    lines: list[str]
    status: int = 0
    warning: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, work: Callable[[argparse.Namespace], _Report]) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=work.__doc__, description=work.__doc__)
        command.set_defaults(work=work)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print it as JSON"
        )
        if name in ("stats", "list", "verify"):
            command.add_argument(
                "path", nargs="?", help="a bundle or cache folder (default: SPMD_CACHE_DIR)"
            )
        if name in ("list", "clear", "export"):
            command.add_argument(
                "--function",
                action="append",
                default=[],
                metavar="GLOB",
                help="only the entries of functions with this name; may be repeated",
            )
        return command

    action("stats", _stats)
    action("list", _list)
    show = action("show", _show)
    show.add_argument("key", metavar="KEY", help="as `list` prints it; a unique start is enough")
    show.add_argument(
        "path", nargs="?", help="a bundle or cache folder (default: the cache and its layers)"
    )
    show.add_argument(
        "--unpickle",
        action="store_true",
        help="load a result that holds objects, such as loopy kernels; this runs their code",
    )
    action("verify", _verify).add_argument(
        "--repair", action="store_true", help="remove the damaged entries"
    )
    prune = action("prune", _prune)
    prune.add_argument("--size", help="such as 500M (default: SPMD_CACHE_SIZE)")
    prune.add_argument(
        "--older-than", type=_age, metavar="AGE", help="also entries unused for, say, 12h or 30d"
    )
    action("clear", _clear)
    action("export", _export).add_argument("file", metavar="FILE")
    action("import", _import).add_argument("file", metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    report: _Report = arguments.work(arguments)
    lines = (clip(line, len(line)) for line in report.lines)  # names must not steer the terminal
    try:
        print(json.dumps(report.data, indent=2) if arguments.json else "\n".join(lines), flush=True)
    except BrokenPipeError:  # as in `cache list | head`
        if report.status:
            raise
    if report.warning:
        print(f"spmdcache cache: {clip(report.warning, 2000)}", file=sys.stderr)
    return report.status


def _stats(arguments: argparse.Namespace) -> _Report:
    """count the entries and their bytes, by function"""
    place = _place(arguments.path)
    items = list(upkeep.scan(place, _progress))
    by_function = collections.defaultdict(list)
    for file, entry, _ in items:
        if entry:
            by_function[entry.function].append(file)
    files = [item.file for item in items]
    unusable = sum(item.entry is None for item in items)
    data = {"path": place.path, **_totals(files), "unusable": unusable}
    lines = [f"{place.path}: {_amount(files)}"]
    if arguments.path is None:
        current = settings.current()
        data |= {"cap": current.cache_size, "layers": list(map(str, current.cache_layers))}
        lines[0] += f" of at most {_size(current.cache_size)}"
    data["functions"] = {}
    for name, own in sorted(by_function.items(), key=lambda pair: -_totals(pair[1])["bytes"]):
        data["functions"][name] = _totals(own)
        lines.append(f"  {name}: {_amount(own)}")
    if unusable:
        lines.append(f"  unusable: {unusable} (`spmdcache cache verify` says why)")
    lines += [f"read-only layer: {layer}" for layer in data.get("layers", ())]
    return _Report(data, lines)


def _list(arguments: argparse.Namespace) -> _Report:
    """show each entry, most recently used first"""
    place = _place(arguments.path)
    items = [item for item in upkeep.scan(place, _progress) if item.matches(arguments.function)]
    rows, lines = [], []
    for file, entry, fault in sorted(items, key=lambda item: item.file, reverse=True):
        used = datetime.datetime.fromtimestamp(file.used, datetime.UTC).astimezone()
        row: dict[str, Any] = {"key": file.key, "bytes": file.size}
        row["used"] = used.isoformat(timespec="seconds")
        if entry:
            parts = {name: part.shown for name, part in entry.parts.items()}
            row |= {"function": entry.function, "parts": parts}
            given = (
                f"{name.split()[-1].rstrip('=')}={parts[name]}"
                for name in filter(is_argument, parts)
            )
            call = f"{entry.function}({', '.join(given)})"
        else:
            row |= {"function": None, "parts": {}, "fault": str(fault)}
            call = f"unusable: {fault}"
        rows.append(row)
        lines.append(f"{file.key}  {used:%Y-%m-%d %H:%M}  {_size(file.size):>9}  {call}")
    return _Report({"path": place.path, "entries": rows}, lines or [f"{place.path}: no entries"])


def _show(arguments: argparse.Namespace) -> _Report:
    """show one entry's key parts, recorded inputs and generated source"""
    from spmdcache.keys.parts import text_part
    from spmdcache.tools import entries

    current = settings.current()
    paths: list[str | None] = [arguments.path]
    if arguments.path is None and current.cache_layers:
        paths = [*paths[: current.cache_dir != "off"], *map(str, current.cache_layers)]
    places = [*map(_place, paths)]
    entry = entries.find(arguments.key, places)
    empty = text_part("")
    parts = {n: "" if p == empty else p.shown or p.digest for n, p in entry.parts.items()}
    inputs = entries.inputs_of(entry, places)
    source, remark = entries.source_of(entry, unpickle=arguments.unpickle)
    lines = [f"{entry.key}  {entry.function}", "key:"]
    lines += [f"  {name}: {shown}" for name, shown in parts.items()]
    lines.append("inputs:" if inputs else f"inputs: {'none' if inputs == {} else 'not listed'}")
    states = {str(used).strip(): state for used, state in (inputs or {}).items()}
    lines += [f"  {used}: {state or 'absent'}" for used, state in states.items()]
    lines += ["source:", *source.expandtabs().splitlines()] if source else []
    data: dict[str, Any] = {"key": entry.key, "function": entry.function, "parts": parts}
    data |= {"inputs": None if inputs is None else states, "source": source or None}
    return _Report(data, lines, warning=remark)


def _verify(arguments: argparse.Namespace) -> _Report:
    """test every entry's checksum; exit 1 if any is damaged"""
    data: dict[str, Any] = {"path": arguments.path, "sound": 0, "newer": 0, "damaged": []}
    damaged = []
    try:
        place = _place(arguments.path)
        data["path"] = place.path
        if arguments.repair and isinstance(place, Bundle):
            raise SPMDError(f"{place.path} is a bundle, which cannot be repaired: export it again")
        for item in upkeep.scan(place, _progress, whole=True):
            if item.damaged:
                damaged.append(item)
            else:
                data["sound" if item.entry else "newer"] += 1
    except Untrusted as fault:
        return _Report(data | {"fault": str(fault)}, [str(fault)], 1)
    data["damaged"] = [{"key": item.file.key, "fault": str(item.fault)} for item in damaged]
    lines = [f"{item.file.key}: {item.fault}" for item in damaged]
    lines.append(f"{place.path}: {data['sound']} sound, {len(damaged)} damaged")
    if data["newer"]:
        lines[-1] += f", {data['newer']} of a newer format"
    if damaged and isinstance(place, Folder):
        if arguments.repair:
            upkeep.remove(place, [item.file for item in damaged])
            lines.append("The damaged entries are removed.")
        else:
            lines.append("Jobs replace damaged entries as they meet them; --repair removes them.")
    return _Report(data, lines, 1 if damaged else 0)


def _prune(arguments: argparse.Namespace) -> _Report:
    """evict the least recently used entries down to a size, and remove what killed jobs left"""
    cap = settings.current().cache_size
    if arguments.size is not None:
        cap = settings.parse("cache_size", arguments.size, "--size")
    age = math.inf if arguments.older_than is None else arguments.older_than
    folder = _folder()
    leftovers = folder.remove_leftovers()
    return _removal(folder, folder.sweep(cap, unused_since=time.time() - age), leftovers)


def _clear(arguments: argparse.Namespace) -> _Report:
    """remove every entry, and no file that is not spmdcache's"""
    folder = _folder()
    if arguments.function:
        items = upkeep.scan(folder, _progress)
        files = [item.file for item in items if item.matches(arguments.function)]
        leftovers = 0
    else:
        files = list(folder.files())
        leftovers = folder.remove_leftovers(older_than=-math.inf)
    upkeep.remove(folder, files)
    return _removal(folder, files, leftovers)


def _export(arguments: argparse.Namespace) -> _Report:
    """write the cache to one file, a bundle"""
    folder = _folder()
    files, unusable = upkeep.export(folder, arguments.file, arguments.function, _progress)
    lines = [f"exported {_amount(files)} from {folder.path} to {arguments.file}"]
    if unusable:
        lines.append(f"left out as unusable: {unusable} (`spmdcache cache verify` says why)")
    data = {"path": folder.path, "file": arguments.file, **_totals(files), "unusable": unusable}
    if files:
        return _Report(data, lines)
    if arguments.function:
        cause = "no entry matches --function; `spmdcache cache stats` shows the names"
    else:
        cause = (
            "warm the cache first, with the same SPMD_CACHE_DIR. A script for a host such as "
            "Firedrake must run as `spmdcache run SCRIPT`"
        )
    return _Report(data, lines, warning=f"warning: {arguments.file} is empty: {cause}")


def _import(arguments: argparse.Namespace) -> _Report:
    """add a bundle's entries to the cache; they are pickles, so import only what you trust"""
    folder, bundle = _folder(), _place(arguments.file)
    if not isinstance(bundle, Bundle):
        raise SPMDError(f"{arguments.file} is a folder: `spmdcache cache export` makes a bundle")
    files = upkeep.import_(folder, bundle, settings.current().cache_size, _progress)
    return _Report(
        {"path": folder.path, "file": arguments.file, **_totals(files)},
        [f"imported {_amount(files)} from {arguments.file} into {folder.path}"],
    )


def _folder() -> Folder:
    if (path := settings.current().cache_dir) == "off":
        raise SPMDError("SPMD_CACHE_DIR is off, so there is no cache: unset it, or name a folder")
    return Folder(path or default_path())


def _place(path: str | None) -> Folder | Bundle:
    try:
        return _folder() if path is None else open_layer(path)
    except Unusable as fault:
        raise SPMDError(f"cannot use {path}: {fault}") from None


def _removal(folder: Folder, files: Sequence[File], leftovers: int) -> _Report:
    line = f"removed {_amount(files)} from {folder.path}"
    if leftovers:
        line += f"; unfinished files removed: {leftovers}"
    return _Report({"path": folder.path, "removed": _totals(files), "leftovers": leftovers}, [line])


def _age(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*([smhdw])", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90m, 12h, 30d or 2w")
    return float(match[1]) * _SECONDS[match[2]]


def _totals(files: Sequence[File]) -> dict[str, Any]:
    return {"entries": len(files), "bytes": sum(file.size for file in files)}


def _amount(files: Sequence[File]) -> str:
    count, size = _totals(files).values()
    return f"{count} {'entry' if count == 1 else 'entries'}, {_size(size)}"


def _size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} B"


def _progress(files: Sequence[File]) -> Iterator[File]:
    with status_line() as say:
        for done, file in enumerate(files, 1):
            if done % 500 == 0:
                say(f"{done} of {len(files)} entries")
            yield file
