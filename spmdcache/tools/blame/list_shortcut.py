"""Since Python 3.13, a list that is filled from a set reads the set's table directly.

That goes round `set.__iter__` in `list(s)`, `sorted(s)`, `x.extend(s)`, `x += s`, `[*s]` and
`repr(s)`. So the program's modules are rewritten in memory, as they are compiled, to pass an
instance of a subclass in those places: the shortcut is only for `set` and `frozenset`.
"""

from __future__ import annotations
import __future__

import ast
import atexit
import builtins
import hashlib
import marshal
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import BuiltinMethodType, CodeType
from typing import Any

from spmdcache.tools.trials.builtin_types import replace

_DETOUR = "__spmdcache_detour__"
_CALLEE = "__spmdcache_callee__"
_NUMBA = "numba"

_natural_compile: Callable[..., Any] = compile


class _Detour(frozenset[Any]):
    """Equal to a set, and iterates that very set."""

    original: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.original)


def bypass(scratch: str, is_program: Callable[[str], bool]) -> None:
    """Rewrite the files that `is_program` accepts; trials share the result in `scratch`."""
    natural_get_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_program(loader.path):
            return natural_get_code(loader, name)
        return _compiled(loader.get_data(loader.path), loader.path, Path(scratch))

    def compile_script(
        source: Any,
        filename: Any,
        mode: str,
        flags: int = 0,
        dont_inherit: bool = False,
        *more: Any,
        **options: Any,
    ) -> Any:
        if not dont_inherit:  # from the caller, not from this module
            flags |= sys._getframe(1).f_code.co_flags & __future__.annotations.compiler_flag
        code = _natural_compile(source, filename, mode, flags, True, *more, **options)
        plain = isinstance(source, (str, bytes)) and isinstance(code, CodeType) and mode == "exec"
        if plain and is_program(code.co_filename) and os.path.isfile(code.co_filename):
            return _compiled(source, code.co_filename, Path(scratch))
        return code

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    builtins.compile = compile_script
    vars(builtins).update({_DETOUR: _detour, _CALLEE: _callee})
    # Shutdown takes those away before the last finalizers run, whose complaints would bury
    # the script's own error. `id` stands for a hook that does nothing.
    atexit.register(setattr, sys, "unraisablehook", id)
    for cls in (set, frozenset):
        replace(cls, "__repr__", _shown)


def _detour(value: Any) -> Any:
    if type(value) not in (set, frozenset):
        return value
    detour = _Detour(value)
    detour.original = value
    return detour


def _callee(function: Any) -> Any:
    """`function`, or a stand-in if it is one of those that take the shortcut."""
    extends = type(function) is BuiltinMethodType and function.__qualname__ == "list.extend"
    if extends or function is list or function is sorted:
        return lambda items, /, **options: function(_detour(items), **options)
    return function


def _shown(elements: Any) -> str:
    items = ", ".join(map(repr, elements))
    if type(elements) is set and items:
        return f"{{{items}}}"
    return f"{type(elements).__name__}({f'{{{items}}}' if items else ''})"


def _compiled(source: str | bytes, file: str, scratch: Path) -> CodeType:
    kept = scratch / hashlib.sha256(ascii((file, source)).encode()).hexdigest()
    if not kept.exists():
        tree = _natural_compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        nodes = list(ast.walk(tree))
        # Numba compiles bytecode, its own too, and cannot compile the calls that we put in.
        if _NUMBA not in Path(file).parts and not any(map(_imports_numba, nodes)):
            for node in nodes:
                _rewrite(node)
        partial = kept.with_suffix(f".{os.getpid()}")
        partial.write_bytes(marshal.dumps(_natural_compile(tree, file, "exec", dont_inherit=True)))
        partial.replace(kept)
    code: CodeType = marshal.loads(kept.read_bytes())
    return code


def _imports_numba(node: ast.AST) -> bool:
    match node:
        case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
            return name.partition(".")[0] == _NUMBA
    return False


def _rewrite(node: ast.AST) -> None:
    match node:
        case ast.Starred(ctx=ast.Load()) | ast.AugAssign(op=ast.Add()):
            node.value = _through(_DETOUR, node.value)
        case ast.Call(args=[only]) if not isinstance(only, (ast.Starred, ast.Constant)):
            node.func = _through(_CALLEE, node.func)


def _through(name: str, value: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), value)
    return ast.copy_location(ast.Call(function, [value], []), value)
