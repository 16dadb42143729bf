"""Upper bounds that follow from the form of an expression, where intervals lose them."""

from opcheck.sizes.dataflow.counters import counter_in, rounds_of
from opcheck.sizes.dataflow.values import (
    LoopVariable,
    Symbolic,
    factors,
    number_of,
    plain,
    split_product,
    unextended,
)

_DIVISIONS = ("udiv", "sdiv")
_SHIFTS = ("lshr", "ashr")
_FASTEST_GROWTH = 4


def ceiling_of(value: Symbolic) -> Symbolic | None:
    """A part of the expression that `value` cannot exceed."""
    if value.op == "add":
        return _far_end(*value.args) or _far_end(*value.args[::-1])
    return _rounded_up(value) if value.op in (*_DIVISIONS, *_SHIFTS) else None


def aligns(mask: Symbolic) -> bool:
    """Whether `n & mask` rounds down, as with ~(k - 1) and -k, and does not keep the low bits."""
    if (number := number_of(mask)) is not None:
        return -(1 << 24) < number < 0
    mask = unextended(mask)
    return mask.op == "xor" or (mask.op == "sub" and number_of(mask.args[0]) == 0)


def places_varint_digit(value: Symbolic) -> bool:
    """As in `n |= (byte & 0x7f) << shift`, where a loop raises the shift."""
    if value.op != "shl":
        return False
    digit, shift = map(unextended, value.args)
    is_digit = digit.op == "and" and number_of(digit.args[1]) == 0x7F
    return is_digit and any(map(counter_in, factors(shift)))


def division_by(quotient: Symbolic, divisor: Symbolic) -> tuple[Symbolic, int] | None:
    """The division and `k`, if `quotient` is at most `n / divisor / k`.

    A count of records is one, as in `bytes / (width + 1) / 4`, and so is `i % count`.
    """
    if (remainder := plain(quotient)).op in ("urem", "srem"):
        quotient = remainder.args[1]
    terms, constant = _addends(quotient)
    value, scale = terms[0] if len(terms) == 1 and constant <= 0 else None, 1
    while value and value.op in _DIVISIONS:
        parts, extra = _addends(value.args[1])
        is_larger = [part.key for part in parts] == [divisor.key] and extra >= 0
        if is_larger or value.args[1].key == divisor.key:
            return value, scale
        value, scale = plain(value.args[0]), scale * max(number_of(value.args[1]) or 1, 1)
    return None


def remainder_divisor(value: Symbolic) -> int | None:
    """The `k` of `n - n / k * k` or `n - (n & -k)`, and of `(n + k - 1) / k * k - n`."""
    if value.op == "sub" and (kept := plain(value.args[1])).op == "and":
        mask = number_of(kept.args[1]) or 0
        return -mask if mask < 0 and kept.args[0].key == value.args[0].key else None
    for whole, multiple in (value.args, value.args[::-1]) if value.op == "sub" else ():
        step, variables = split_product([multiple])
        if step > 1 and len(variables) == 1 and variables[0].op in _DIVISIONS:
            dividend, divisor = variables[0].args
            terms, constant = _addends(dividend)
            is_same = [unextended(term).key for term in terms] == [unextended(whole).key]
            expected = 0 if whole is value.args[0] else step - 1
            if is_same and number_of(divisor) == step and constant == expected:
                return step
    return None


def bytes_gathered(variable: LoopVariable) -> Symbolic | None:
    """The `n` of a loop that puts a number together from `n` bytes, in either order."""
    first, *later = variable.args
    step = plain(later[0]) if len(later) == 1 and number_of(first) == 0 else None
    if step is None or step.op not in ("or", "add"):
        return None
    parts = [plain(arg) for arg in step.args]
    unshifted = [unextended(part.args[0] if part.op == "shl" else part) for part in parts]
    is_shifted = any(part.op == "shl" for part in parts)
    is_byte = any(part.bits == 8 for part in unshifted) and variable in unshifted
    # getc gives its byte as an int, so there the shift must tell.
    is_by_eight = any(
        part.op == "shl" and plain(part.args[0]) is variable and number_of(part.args[1]) == 8
        for part in parts
    )
    return rounds_of(variable.cycle) if (is_shifted and is_byte) or is_by_eight else None


def growth_of(variable: Symbolic) -> int | None:
    """The `k` of a loop that does `n *= k`, `n <<= 1` or `n = k * n + 1` in every round."""
    if type(variable) is not LoopVariable or len(variable.args) != 2:
        return None
    terms, _ = _addends(variable.args[1])
    if len(terms) != 1 or terms[0].op not in ("mul", "shl"):
        return None
    numbers = [number_of(arg) for arg in terms[0].args if plain(arg) is not variable]
    if len(numbers) != 1 or (number := numbers[0]) is None or not 0 < number <= _FASTEST_GROWTH:
        return None
    return 1 << number if terms[0].op == "shl" else number


def _far_end(start: Symbolic, step: Symbolic) -> Symbolic | None:
    """The `high` of `low + (high - low) / 2`."""
    while (step := plain(step)).op in (*_DIVISIONS, *_SHIFTS):
        step = step.args[0]
    return step.args[0] if step.op == "sub" and step.args[1].key == start.key else None


def _rounded_up(quotient: Symbolic) -> Symbolic | None:
    """The `n` of `(n + step - 1) / step`, and of `(n + (1 << k) - 1) >> k`."""
    dividend, divisor = quotient.args
    terms, constant = _addends(dividend)
    if len(terms) != 2 or constant >= 0:
        return None
    for count, step in (terms, terms[::-1]):
        step = unextended(step)
        if quotient.op in _SHIFTS:
            if step.op != "shl" or number_of(step.args[0]) != 1:
                continue
            step = unextended(step.args[1])
        if step.key == unextended(divisor).key:
            return count
    return None


def _addends(value: Symbolic, depth: int = 3) -> tuple[list[Symbolic], int]:
    """The variable terms of a sum, and its constant one."""
    if (number := number_of(value)) is not None:
        return [], number
    value = plain(value)
    if depth and value.op == "add":
        (left, a), (right, b) = (_addends(arg, depth - 1) for arg in value.args)
        return left + right, a + b
    if depth and value.op == "sub" and (less := number_of(value.args[1])) is not None:
        terms, constant = _addends(value.args[0], depth - 1)
        return terms, constant - less
    return [value], 0
