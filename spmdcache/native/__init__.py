"""Compiling on one rank and loading the machine code on all."""
