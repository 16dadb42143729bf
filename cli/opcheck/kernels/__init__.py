"""The typed face of the cffi extension."""
