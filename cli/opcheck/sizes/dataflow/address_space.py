"""What follows from an allocator that multiplies for its caller, and refuses what cannot fit.

After `calloc(n, 8)` or `std::vector<double>(n)`, a 32-bit process has n below 2**28, or no array.
"""

import re

from opcheck.sizes.dataflow.executions import Callee
from opcheck.sizes.dataflow.state import ExecutionState
from opcheck.sizes.dataflow.values import Symbolic, plain
from opcheck.sizes.ir.module import Function
from opcheck.sizes.summaries import LARGEST_BUFFER

_MULTIPLYING = ("calloc", "reallocarray")
_CONTAINER = re.compile(r"vector::(?:vector|assign|resize|reserve)")


def assume_allocated(state: ExecutionState, callee: Callee, arguments: list[Symbolic]) -> None:
    if not callee.is_library or state.unit.module.pointer_bits != 32:
        return
    numbering, factors = state.numbering, _factors(state, callee, [*map(plain, arguments)])
    if all(factor.bits == 32 for factor in factors) and any(f.op != "const" for f in factors):
        wide = [numbering.apply("zext", 64, [factor]) for factor in factors]
        size = numbering.apply("mul", 64, wide) if len(wide) > 1 else wide[0]
        state.assume(state.compare("ule", size, numbering.constant(LARGEST_BUFFER, 64)))


def _factors(state: ExecutionState, callee: Callee, arguments: list[Symbolic]) -> list[Symbolic]:
    """Those of the size in bytes."""
    name, function = callee.name, callee.function
    if name in _MULTIPLYING:
        return arguments[-2:]
    if name == "operator new[]" and arguments[0].op == "phi":
        return arguments[:1]  # clang has put SIZE_MAX in place of a product that wraps.
    if function and _CONTAINER.fullmatch(name) and len(arguments) > 1:
        return [arguments[1], state.numbering.constant(_element_bytes(function), 32)]
    return []


def _element_bytes(method: Function) -> int:
    """0 where it is not known, and for the bits of a vector<bool>."""
    debug = method.module.debug
    container = debug.fields(debug.fields(method.subprogram).get("scope", ""))
    first = next(iter(debug.items(container.get("templateParams", ""))), "")
    element = debug.bare(debug.fields(first).get("type", ""))
    return 0 if debug.name(element) == "bool" else debug.bytes(element)
