"""Watches a real program, and names the lines that mix dtypes or drift."""
