"""`spmdcache compare`: find where the journals of two runs first differ."""
