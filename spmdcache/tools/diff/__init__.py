"""`spmdcache diff`: find the mismatches in files and dumps, and show them."""
