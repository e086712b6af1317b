"""Routing the code generation of host frameworks through spmdcache."""
