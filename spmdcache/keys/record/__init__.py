"""The second level of a key: a record of what a generation really used.

A `Snapshot` holds the values that a function can reach. A `Recorder` watches it run, for the
code, files and variables that only show then. `History` remembers what generations themselves
changed, such as memos. A `Subject` makes a record of these, and checks one.
"""
