"""Watches a real program, and names the lines and layers that lose its numbers."""
