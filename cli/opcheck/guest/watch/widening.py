"""Follows an implicitly widened result, to see whether the program narrows it again."""

from dataclasses import dataclass, replace
from typing import Any

from ..dtypes import DTYPES
from . import layers
from .arrays import dtype_of
from .computations import Computation
from .marks import ArrayMarks
from .sites import After, HookSite

_MOST_STEPS = 16


@dataclass(frozen=True)
class _Widened:
    site: HookSite
    bits: int
    """The size of the narrower operand."""
    steps: int = 0


_marks: ArrayMarks[list[_Widened]] = ArrayMarks()


def note_widened(site: HookSite, result: Any, bits: int) -> None:
    if site.is_narrowed_again or not site.turn("widened", ()):
        return
    earlier = _marks.find([result]).get(id(result), [])
    _marks.put(result, [*earlier, _Widened(site, bits)])
    if bits <= 16:
        layers.on_narrow_output(site.saw_narrowing)


def follow_widened(site: HookSite, run: Computation) -> After | None:
    found = {each.site: each for notes in _marks.find(run.arrays).values() for each in notes}
    if not found:
        return None

    def after(result: Any) -> None:
        dtype = DTYPES.get(dtype_of(result))
        if dtype is None or not dtype.is_inexact:
            return
        onward = []
        for each in found.values():
            # `narrow += widened` is itself a fault, and no sign that the widening was meant.
            if dtype.real.bits <= each.bits and not site.operator.endswith("="):
                each.site.saw_narrowing()
            elif each.steps < _MOST_STEPS and not each.site.is_narrowed_again:
                onward.append(replace(each, steps=each.steps + 1))
        if onward:
            _marks.put(result, onward)

    return after
