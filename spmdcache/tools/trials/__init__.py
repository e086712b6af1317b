"""Runs a program again and again, each time as another rank of a cold job would run it.

A trial is one fresh process with its own hash seed, heap layout and empty caches. `runner`
starts them; in each, `spawn`, `heap` and `identity` decide the addresses, and `recorder`
notes the cached calls. `check`, `blame` and `assert_deterministic` are built on this.
"""
