"""Reads from the shape of an expression what kind of number it is."""

from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import CallResult
from opcheck.sizes.dataflow.values import (
    Symbolic,
    ancestry,
    number_of,
    plain,
    split_product,
    unextended,
)
from opcheck.sizes.ir.instructions import ARITHMETIC
from opcheck.sizes.summaries import Trait

_PASSING = frozenset(("zext", "sext", "fpcast", "mark", "phi", "loop"))
_SIZING = _PASSING | {"add", "sub", "mul", "udiv", "sdiv", "shl", "and", "or"}
_ANY = _PASSING | ARITHMETIC | {"trunc"}
_ADDING = _PASSING | {"add", "sub"}
_LARGEST_SCALE = 1 << 24
_SMALLEST_BLOCK = 256


def traits_of(value: Symbolic) -> set[Trait]:
    traits = set()
    for term in ancestry(value, _SIZING, 30):
        if term.op == "mul":
            variables = split_product([term])[1]
            traits.add(Trait.PRODUCT if len(variables) > 1 else Trait.SCALED)
            if any(map(counter_in, variables)):
                traits.add(Trait.COUNTER)
            elif len(variables) > 1 and any(feeds(term, variable) for variable in variables):
                traits.add(Trait.ACCUMULATED)
        elif term.op == "add":
            traits.add(Trait.SUM)
    if all(map(_counts_blocks, _terms(value))):
        traits.add(Trait.BLOCKS)
    if counter_in(value):
        traits.add(Trait.COUNTER)
    users = value.users[:8]
    if any(map(_is_row_and_column, (plain(value), *users))):
        traits.add(Trait.OFFSET)
    if any(map(scrambles, (*ancestry(value, _ANY, 24), *users))):
        traits.add(Trait.SCRAMBLED)
    return traits


def _terms(value: Symbolic) -> list[Symbolic]:
    """The variable parts that it adds up, subtracts or chooses from; or else itself."""
    parts = ancestry(value, _ADDING, 12)
    return [part for part in parts if part.op not in (*_ADDING, "const")] or [value]


def _counts_blocks(value: Symbolic) -> bool:
    return value.op in ("udiv", "sdiv") and (number_of(value.args[1]) or 0) >= _SMALLEST_BLOCK


def feeds(product: Symbolic, variable: Symbolic) -> bool:
    """Whether `variable` takes `product` for the next round of its loop."""
    later = variable.args[1:] if variable.op == "loop" else ()
    return any(product in ancestry(value, _PASSING | {"trunc", "add"}, 12) for value in later)


def is_repeatable(value: Symbolic | None) -> bool:
    return type(value) is not CallResult or value.is_repeatable


def _is_row_and_column(value: Symbolic) -> bool:
    if value.op != "add":
        return False
    a, b = map(unextended, value.args)
    return any(
        row.op == "mul"
        and len(split_product([row])[1]) > 1
        and (column.op == "leaf" or counter_in(column) is not None)
        for row, column in ((a, b), (b, a))
    )


def scrambles(value: Symbolic) -> bool:
    """Whether it is a step of a hash function or random generator."""
    if value.op == "xor":
        return value.bits > 1 and all(number_of(arg) != -1 for arg in value.args)
    if value.op != "mul":
        return False
    for factor, other in (value.args, value.args[::-1]):
        if (scale := number_of(factor)) and scale % 2:
            # An odd multiplier that is huge, or that a loop applies over and over.
            repeated = plain(other).op == "loop" and not counter_in(other) and scale > 16
            if repeated or abs(scale) > _LARGEST_SCALE:
                return True
    return False
