"""C, loopy and UFL: the key, the canonical form and the comparison of each."""
