"""The interface for putting spmdcache under a framework."""
