"""The version of every format and key scheme. `docs/formats.md` describes the formats.

A format's version is raised when its bytes change, and the reader then takes the older ones too.
A key scheme is raised when a stored result would be wrong for its key, which retires all results
of that kind: prefer a change that reaches only the entries at fault.
"""

# What is stored.
ENTRY = 1
INDEX = 1
BUNDLE = 1
DUMP = 1  # also the output of `diff --json`
JOURNAL = 1

# What the commands print under `--json`.
BLAME_REPORT = 1
CHECK_REPORT = 1
COMPARE_REPORT = 1
DOCTOR_REPORT = 1

# Key schemes. An integration's own is part of the identity that it gives its steps.
RESULT_KEYS = 1
LIBRARY_KEYS = 1  # covers canonical C too, since a text's canonical digest is stored
LOWERED_KEYS = 1  # of what `compile_loopy` stores beside the library
