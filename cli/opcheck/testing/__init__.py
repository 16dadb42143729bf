"""Assertions for test suites. They run opcheck's probes in the calling process."""

from opcheck.testing.denormals import assert_no_denormals
from opcheck.testing.drift import assert_no_drift

__all__ = ["assert_no_denormals", "assert_no_drift"]
