"""What text output has to fit."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Screen:
    width: int = 80
    color: bool = False
    encoding: str = "utf-8"
    uncut: bool = False
    """--all was given."""
