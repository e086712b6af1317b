"""Finds the set iterations that change what a program generates.

In each trial, `orders` takes over the iteration of sets, and hands out their elements in an
order (from `sorting`) that no hash seed or address affects. That should make the program
stable. `search` then lets chosen lines see another order, and bisects to those that matter.
"""
