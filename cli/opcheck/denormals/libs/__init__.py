"""Finds the shared libraries that turn flushing on for the process that loads them."""
