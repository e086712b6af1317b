"""From C source to a loaded library on every rank, with files on rank 0 alone.

c, loopy                   the public functions
build                      a build as a request to the engine, which does the caching
command, source, inputs    what a library depends on
toolchain, library         running the compiler, and loading from memory
lowering, kernel, sizes    loopy to C, and checked calls of the result
"""
