"""From C source to a loaded library on every rank, with files on rank 0 alone."""
