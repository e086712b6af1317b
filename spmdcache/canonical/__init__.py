"""The public names for canonical forms that `spmdcache` itself does not export."""
