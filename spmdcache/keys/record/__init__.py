"""The second level of a key: a record of what a generation really used.

A `Walk` takes a `Snapshot` of the values that a function can reach.
A `Recorder` watches it run, for the code, files and variables that only show then.
`History` remembers what generations themselves changed, such as memos.
A `Generation` makes a record of all these, and a `Subject` checks one.
"""
