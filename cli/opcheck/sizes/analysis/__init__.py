"""Finds the operations in one file's IR that can lose bits, and follows their results.

`tracing` turns each function into a graph of symbolic values. `ranges` bounds those values under
the conditions that lead to them, and `flow` follows them to their uses. `cuts` and `products` put
the two together, and `unit` runs it all.
"""
