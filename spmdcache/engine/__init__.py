"""The one cache engine, for Python generators and for builds. Start at `pipeline.py`."""
