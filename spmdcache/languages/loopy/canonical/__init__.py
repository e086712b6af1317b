"""The canonical form of loopy kernels and translation units, which computes the same bits."""
