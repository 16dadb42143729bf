"""Whether given shapes fit a target, and what unchecked casts would make of them."""

from opcheck.sizes.shapes.boundaries import check_builtin
from opcheck.sizes.shapes.given import check_shape

__all__ = ["check_builtin", "check_shape"]
