"""Finds the tensors that a function works on: structs with a shape and a pointer to data.

If the function reaches that data and does not allocate it, it exists. On a 32-bit target the
elements of one shape then multiply to a size that fits, and those of two shapes need not.
"""

from collections.abc import Iterator

from opcheck.sizes.dataflow.accesses import own_member
from opcheck.sizes.dataflow.executions import Execution
from opcheck.sizes.dataflow.values import (
    Loaded,
    Symbolic,
    ancestry,
    base_of,
    members_of,
    plain,
    root_of,
)
from opcheck.sizes.ir.instructions import POINTER
from opcheck.sizes.summaries import Dimension

_MULTIPLYING = frozenset(("mul", "loop", "phi", "mark", "zext", "sext", "trunc"))


class Tensors:
    def __init__(self, execution: Execution, owner: str) -> None:
        self._axes: dict[int, dict[int, int]] = {}
        """For each tensor, a number for each element of its shape that was asked about."""
        if execution.frame.function.module.pointer_bits == 32:
            replaced = {_data_holder(write.address) for write in execution.writes}
            fields = map(_loaded_from, _used_pointers(execution))
            holders = (_data_holder(field) for field in fields if field)
            self._axes = {key: {} for key in holders if key is not None and key not in replaced}
        self._names = {key: f"{owner} {number}" for number, key in enumerate(self._axes)}

    def __contains__(self, pointer: Symbolic) -> bool:
        return _object_key(pointer) in self._axes

    def dimension(self, value: Symbolic) -> Dimension | None:
        """The part that `value` has in the size of a tensor, if it is an element of its shape."""
        holder = _shape_holder(value) if self._axes else None
        if holder is None or (axes := self._axes.get(holder)) is None:
            return None
        return Dimension.numbered(self._names[holder], axes.setdefault(value.key, len(axes)))


def counts_elements(execution: Execution) -> bool:
    """Whether a function returns a product from the shape of its first parameter, as numel does."""
    parts = [part for value, _ in execution.results for part in ancestry(value, _MULTIPLYING, 24)]
    holders = (_shape_holder(factor) for part in parts if part.op == "mul" for factor in part.args)
    return any(holder == first.key for holder in holders for first in execution.parameters[:1])


def _used_pointers(execution: Execution) -> Iterator[Symbolic]:
    """Handing one to a library's view, such as Eigen::Map, does not show how long its array is."""
    yield from (load.address for load, at in execution.loads.items() if at.frame.is_own)
    yield from (write.address for write in execution.writes if write.frame.is_own)
    for call in execution.calls:
        if call.frame.is_own and not (call.callee.is_library and "::" in call.callee.name):
            yield from (argument for argument in call.arguments if argument.bits == POINTER)


def _loaded_from(pointer: Symbolic) -> Symbolic | None:
    """The address that held `pointer`, before it was moved along its array."""
    base = base_of(pointer)
    return base.address if type(base) is Loaded else None


def _object_key(address: Symbolic) -> int:
    return plain(root_of(plain(address))).key


def _data_holder(address: Symbolic) -> int | None:
    member = own_member(address)
    return _object_key(address) if member and member.holds_data else None


def _shape_holder(value: Symbolic) -> int | None:
    """The object that has `value` in an array of its own, or in one that it points at."""
    while (value := plain(value)).op in ("zext", "sext", "trunc"):
        value = value.args[0]
    if type(value) is not Loaded or value.bits not in (32, 64):
        return None
    if members := members_of(value.address):
        return _object_key(value.address) if members[-1].is_array else None
    field = _loaded_from(value.address)
    member = own_member(field) if field else None
    return _object_key(field) if field and member and not member.holds_data else None
