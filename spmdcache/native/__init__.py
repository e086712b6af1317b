"""From C source to a loaded library on every rank, with files on rank 0 alone.

c, loopy                   the public functions
building                   the call path: agreement, then fetching, then library (loading)
recipe, spelling, inputs   what a library depends on: command, source, files
toolchain, shelf           the compiler and the disk store
lowering, kernel, sizes    loopy to C, and checked calls of the result
"""

from spmdcache.native.building import build
from spmdcache.native.command import CompileCommand
from spmdcache.native.library import Library

__all__ = ["CompileCommand", "Library", "build"]
