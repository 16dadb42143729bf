"""Reads from the shape of an expression what kind of number it is."""

from opcheck.sizes.analysis.callees import is_reader
from opcheck.sizes.analysis.counters import is_counter
from opcheck.sizes.analysis.facts import split_product
from opcheck.sizes.analysis.flow import arrivals
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.traces import Arrival
from opcheck.sizes.analysis.values import Value, ancestry, plain, unextended
from opcheck.sizes.ir.instructions import ARITHMETIC, OTHER, POINTER
from opcheck.sizes.records import Sink, Trait

_PASSING = frozenset(("zext", "sext", "mark", "phi", "loop"))
_SIZING = _PASSING | {"add", "sub", "mul", "udiv", "sdiv", "shl", "and", "or"}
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
            elif len(variables) > 1 and any(_feeds(term, variable) for variable in variables):
                traits.add(Trait.ACCUMULATED)
            if any(map(_measures_buffer, variables)):
                traits.add(Trait.EXTENT)
        elif term.op == "add":
            traits.add(Trait.SUM)
        elif _is_input(program, term):
            traits.add(Trait.INPUT)
    variables = split_product([value])[1]
    if value.key in program.copied or (variables and all(map(_measures_given_buffer, variables))):
        traits.add(Trait.GIVEN)
    results = [user for user in value.users if user.op == "trunc"]
    if any(
        _goes_with_buffers(arrival)
        for result in results
        for arrival, _ in arrivals(result, limit=12)
    ):
        traits.add(Trait.EXTENT)
    if is_counter(value):
        traits.add(Trait.COUNTER)
    if _is_row_and_column(plain(value)) or any(map(_is_row_and_column, value.users)):
        traits.add(Trait.OFFSET)
    if any(_scrambles(term) for term in ancestry(value, _ANY, 24)) or any(
        map(_scrambles, value.users)
    ):
        traits.add(Trait.SCRAMBLED)
    return traits


def _feeds(product: Value, variable: Value) -> bool:
    """Whether `variable` takes `product` for the next round of its loop."""
    later = variable.args[1:] if variable.op == "loop" else ()
    return any(product in ancestry(value, _PASSING | {"trunc"}, 12) for value in later)


def _measures_buffer(factor: Value) -> bool:
    return _measures_given_buffer(factor) or any(
        arrival.sink in (Sink.INDEX, Sink.COPY) or (arrival.other and is_counter(arrival.other))
        for arrival, _ in arrivals(factor, limit=12)
    )


def _measures_given_buffer(factor: Value) -> bool:
    """It bounds the index of a pointer parameter, or is passed on along with two of them."""
    for arrival, _ in arrivals(factor, limit=12) if factor.op == "param" else ():
        if arrival.other and is_counter(arrival.other):
            uses = (use for use, _ in arrivals(unextended(arrival.other), limit=12))
            if any(use.sink is Sink.INDEX and _given_pointers(use) for use in uses):
                return True
        elif _given_pointers(arrival) >= (1 if arrival.sink is Sink.INDEX else 2):
            return True
    return False


def _goes_with_buffers(arrival: Arrival) -> bool:
    """As the offset or length does in copy(to, from, offset, length)."""
    call = arrival.instruction
    return arrival.sink is Sink.ARGUMENT and call.bits == OTHER and call.widths.count(POINTER) > 1


def _given_pointers(arrival: Arrival) -> int:
    values = (arrival.frame.names.get(name) for name in arrival.instruction.operands)
    return sum(v.bits == POINTER and plain(v).op == "param" for v in values if v)


def _is_input(program: Program, value: Value) -> bool:
    if value.op == "param":
        return not program.is_private(value.detail[0])
    if value.op == "call":
        symbol, _, arguments = value.detail
        return is_reader(symbol) or any(
            _is_input(program, plain(arg)) for arg in arguments if arg.bits >= 32
        )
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
