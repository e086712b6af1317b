from importlib.metadata import version

# The last release of spmdcache ran on no other.
collect_ignore = [] if version("fenics-dolfinx").startswith("0.11.") else ["test_release.py"]
