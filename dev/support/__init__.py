"""Job launchers, program generators and other helpers for `tests/` and `scripts/`.

An editable install puts this package on the path; the wheel does not have it.
"""
