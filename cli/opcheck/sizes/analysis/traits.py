"""Reads from the shape of an expression what kind of number it is."""

from opcheck.sizes.analysis.callees import is_reader
from opcheck.sizes.analysis.counters import is_counter
from opcheck.sizes.analysis.facts import split_product
from opcheck.sizes.analysis.flow import arrivals
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.values import Value, ancestry, plain, unextended
from opcheck.sizes.ir.instructions import ARITHMETIC, OTHER, POINTER
from opcheck.sizes.records import Sink, Trait

_PASSING = frozenset(("zext", "sext", "mark", "phi", "loop"))
_SIZING = _PASSING | {"add", "sub", "mul", "udiv", "sdiv", "shl", "and"}
_ANY = _PASSING | ARITHMETIC | {"trunc"}
_LARGEST_SCALE = 1 << 24


def traits_of(program: Program, value: Value) -> set[Trait]:
    traits = set()
    terms = ancestry(value, _SIZING)
    for term in terms:
        if term.op == "mul":
            variables = split_product([term])[1]
            traits.add(Trait.PRODUCT if len(variables) > 1 else Trait.SCALED)
            if any(map(is_counter, variables)):
                traits.add(Trait.COUNTER)
            elif any(v.op == "loop" for v in variables) and len(variables) > 1:
                traits.add(Trait.ACCUMULATED)
            if any(map(_measures_buffer, variables)):
                traits.add(Trait.EXTENT)
        elif _is_input(program, term):
            traits.add(Trait.INPUT)
    if is_counter(value):
        traits.add(Trait.COUNTER)
    if _is_row_and_column(plain(value)) or any(map(_is_row_and_column, value.users)):
        traits.add(Trait.OFFSET)
    if any(_scrambles(term) for term in ancestry(value, _ANY, 24)) or any(
        map(_scrambles, value.users)
    ):
        traits.add(Trait.SCRAMBLED)
    return traits


def _measures_buffer(factor: Value) -> bool:
    """It bounds a loop, or goes with a pointer to a function that gives nothing back."""
    for arrival, _ in arrivals(factor, limit=12):
        call = arrival.instruction
        if arrival.sink in (Sink.INDEX, Sink.COPY) or (arrival.other and is_counter(arrival.other)):
            return True
        if arrival.sink is Sink.ARGUMENT and call.bits == OTHER and call.widths.count(POINTER) > 1:
            return True
    return False


def _is_input(program: Program, value: Value) -> bool:
    if value.op == "param":
        return not program.is_private(value.detail[0])
    if value.op == "call":
        return is_reader(value.detail[0])
    # A local that was last set by a call, through its address.
    return value.op == "load" and value.detail.op == "local" and bool(value.detail.detail)


def _is_row_and_column(value: Value) -> bool:
    if value.op != "add":
        return False
    a, b = map(unextended, value.args)
    return any(
        row.op == "mul"
        and len(split_product([row])[1]) > 1
        and column.op in ("param", "loop")
        and (column.op == "param" or is_counter(column))
        for row, column in ((a, b), (b, a))
    )


def _scrambles(value: Value) -> bool:
    if value.op == "xor":
        return value.bits > 1 and not any(a.op == "const" and a.detail == -1 for a in value.args)
    if value.op != "mul":
        return False
    for scale, other in (value.args, value.args[::-1]):
        if scale.op == "const" and scale.detail % 2:
            # An odd multiplier that is huge, or that a loop applies over and over.
            repeated = plain(other).op == "loop" and not is_counter(other) and scale.detail > 16
            if repeated or abs(scale.detail) > _LARGEST_SCALE:
                return True
    return False
