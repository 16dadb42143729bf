"""Watches a real program, and names the lines that mix dtypes or drift."""

from opcheck.dtypes.watch.program import watch_program

__all__ = ["watch_program"]
