"""What a person runs: `check`, `blame`, `diff`, `compare` and `doctor`."""
