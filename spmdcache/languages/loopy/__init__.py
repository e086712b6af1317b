"""loopy kernels: their key, canonical form and comparison."""
