"""Finds the operations in one file's IR that can lose bits, and follows their results.

`tracing` turns each function into a graph of symbolic values, `ranges` bounds those values under
the conditions that lead to them, `flow` follows them to their uses, and `sites` puts that together.
"""
