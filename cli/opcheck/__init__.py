"""Finds subnormal slowdowns, dtype drift and 32-bit size bugs in numerical operators."""

__version__ = "0.1.0"
