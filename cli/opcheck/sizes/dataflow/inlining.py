"""Decides which calls to execute inline."""

import re
from collections.abc import Callable

from opcheck.sizes.ir.instructions import POINTER, IrCall
from opcheck.sizes.ir.module import Function

# The most instructions to inline: for any accessor, and for a helper that may be a range check.
SMALL, CHECKER = 60, 400

_TRUNCATION = re.compile(r"%conv\d* = trunc i64 \S+ to i32")
_CONSTRUCTION = re.compile(r"(@_ZN(?!St)\w+?C[12][EI]\w*)\(.*, i(?:32|64) ")
"""A call of a constructor outside std that takes an integer."""


def multiplies(function: Function) -> bool:
    """Whether it is std::multiplies, whose product is the user's own."""
    return function.symbol.startswith("@_ZNKSt3__110multiplies")


class Inlining:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._weights: dict[Function, int] = {}
        self._narrows: dict[Function, bool] = {}
        self._worth: dict[tuple[Function, bool], bool] = {}

    def weight(self, function: Function) -> int:
        """About how many instructions an inline call executes, with the small calls in it."""
        if function not in self._weights:
            self._weights[function] = CHECKER + 1  # A placeholder that stops recursion.
            if function.line_count < 2 * CHECKER:
                self._weights[function] = self._weigh(function)
        return self._weights[function]

    def _weigh(self, function: Function) -> int:
        total = 0
        for label in function.control.returning:
            block = function.body.blocks[label]
            total += len(block)
            for instruction in block:
                if type(instruction) is IrCall:
                    callee = function.module.functions.get(instruction.callee)
                    if callee and self.is_worthwhile(callee, has_integers=False):
                        total += self.weight(callee)
        return total

    def is_worthwhile(self, function: Function, *, has_integers: bool) -> bool:
        if (function, has_integers) not in self._worth:
            compares = function.bits == 1 or function.mentions("icmp")
            may_check = (has_integers and (compares or function.bits in (POINTER, 32, 64))) or (
                compares and self._is_own(function.path) and function.mentions(" i64 ")
            )
            limit = CHECKER if may_check else SMALL
            is_small = not function.computes_floats and self.weight(function) <= limit
            self._worth[function, has_integers] = is_small
        return self._worth[function, has_integers]

    def narrows(self, function: Function) -> bool:
        """Whether a library function, or one that it calls, may lose bits of the user's values.

        So may one that hands them on to a constructor of the user's, as emplace_back does.
        """
        if function not in self._narrows:
            self._narrows[function] = False
            self._narrows[function] = not self._is_own(function.path) and (
                (function.mentions("trunc i64") and _TRUNCATION.search(function.text) is not None)
                or (multiplies(function) and function.bits == 32)
                or self._constructs(function)
                or any(self.narrows(callee) for callee in function.callees)
            )
        return self._narrows[function]

    def _constructs(self, function: Function) -> bool:
        defined = function.module.functions
        return any(
            symbol not in defined or self._is_own(defined[symbol].path)
            for symbol in _CONSTRUCTION.findall(function.text)
        )
