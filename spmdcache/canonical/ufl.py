"""One numbering and operand order for all the UFL forms that have one key."""

from spmdcache.host import canonical_form, steady_order

__all__ = ["canonical_form", "steady_order"]
