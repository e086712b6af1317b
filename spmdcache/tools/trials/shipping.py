"""Carries a function and its arguments to a trial, and calls it there."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from spmdcache.keys import hints
from spmdcache.keys.getters import copy_of
from spmdcache.mpi import runtime
from spmdcache.tools.trials.recorder import Recorder, Result
from spmdcache.tools.trials.runner import Call
from spmdcache.tools.trials.samples import sample_uncached

# True while a trial imports the function's module, whose top level may be what sent it.
unpacking = False

_Location = tuple[str | None, list[str] | None]  # a module's file, and a package's folders


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, reduce: Callable[[object], Any]) -> None:
        super().__init__(file)
        self._reduce = reduce

    def reducer_override(self, obj: Any) -> Any:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is not None and isinstance(obj, mpi.Comm):
            return _world, ()
        if type(obj).__name__ == "ForwardRef" and type(obj).__module__ == "annotationlib":
            return type(obj), (obj.__forward_arg__,)  # without the globals that it holds
        hints.settle(obj)  # cloudpickle takes a class's annotations only if they have been read
        try:
            return self._reduce(obj) or super().reducer_override(obj)
        except Exception:
            if type(obj) is not FunctionType or hints.attribute_of(obj) in hints.VALUES:
                raise
        readable = copy_of(obj)
        readable.__annotations__ = hints.as_far_as_defined(obj)
        return super().reducer_override(readable)


def _world() -> object:
    """A trial is one rank, which stands for any communicator."""
    return runtime.library().COMM_WORLD


def pack(
    fn: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    site: str,
    reduce: Callable[[object], Any],
) -> Call:
    """`reduce` returns what `__reduce__` would for the objects it knows, and else `None`."""
    name = getattr(fn, "__name__", type(fn).__name__)
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, reduce).dump((fn, args, kwargs))
    except Exception as error:
        raise TypeError(
            f"{name} and its arguments cannot be sent to another process ({error}):"
            " pass a function that builds what does not pickle"
        ) from error
    return Call(pickle.dumps((name, site, sys.path, _locations(), buffer.getvalue())))


def perform(call: Call, recorder: Recorder) -> None:
    global unpacking
    name, site, sys.path[:], locations, payload = pickle.loads(call.packed)
    finder: Any = _Finder(locations)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    recorder.origin = site
    unpacking = True
    fn, args, kwargs = pickle.loads(payload)
    unpacking = False
    value = fn(*args, **kwargs)
    # A cached result is compared as strict mode does.
    if value is not None and not recorder.just_returned(value):
        result = sample_uncached(value)
        recorder.emit(Result(name, "..." if args or kwargs else "", site, "", {}, result, result))


def _locations() -> dict[str, _Location]:
    """Where each loaded module is: pytest imports tests under names that `sys.path` lacks."""
    locations: dict[str, _Location] = {}
    for name, module in sorted(sys.modules.copy().items(), reverse=True):  # children first
        namespace = vars(module) if type(module) is ModuleType else {}
        file, folders = namespace.get("__file__"), namespace.get("__path__")
        if namespace.get("__name__") != name:
            continue
        if str(file).endswith(".py"):
            locations[name] = file, None if folders is None else list(folders)
        elif file is None and any(each.startswith(f"{name}.") for each in locations):
            locations[name] = None, list(folders or ())
    return locations


class _Finder:
    def __init__(self, locations: Mapping[str, _Location]) -> None:
        self._locations = locations

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._locations:
            return None
        file, folders = self._locations[name]
        if file is not None:
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = folders
        return spec
