"""`compile_loopy`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from spmdcache.languages.canonical import is_loopy
from spmdcache.native.build import build, refuse
from spmdcache.native.c import make_command

if TYPE_CHECKING:
    from spmdcache.native.kernel import Kernel


def compile_loopy(kernel: Any, *, comm: object = None, flags: Iterable[str] = ()) -> Kernel:
    """Generate and compile a loopy kernel on one rank, and load it on all. Collective.

    The result takes NumPy arrays and scalars by keyword, and writes outputs in place. Sizes
    that follow from the arrays' shapes may be left out. Calling it is local.
    """
    try:
        if not is_loopy(kernel):
            raise TypeError(
                "compile_loopy takes a loopy kernel or translation unit, "
                f"not {type(kernel).__name__}"
            )
        command = make_command(flags)
    except (TypeError, ValueError) as error:
        refuse("compile_loopy", comm, error)

    # These need loopy and NumPy, which a program with a kernel to pass has loaded.
    from spmdcache.native.kernel import Kernel
    from spmdcache.native.lowering import ENTRY, entry_kernel, lower

    lowered = lower(kernel, comm)
    library = build(lowered.source, command, comm, name="compile_loopy", canonical=False)
    return Kernel(library[ENTRY], lowered.parameters, entry_kernel(kernel))
