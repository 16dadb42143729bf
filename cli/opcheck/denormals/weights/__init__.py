"""Counts the subnormal values in checkpoints, and writes copies without them."""
