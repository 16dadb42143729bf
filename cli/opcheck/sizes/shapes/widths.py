"""The probe's answers, worked out from a target's widths alone."""

import math

from opcheck.kernels.shapes import Answer, Quantity, Shape

_INT_BITS = 32


def factors(shape: Shape) -> dict[str, tuple[int, ...]]:
    """What is multiplied to give each quantity."""
    dims = shape.dims
    axis = shape.axis % max(1, len(dims))
    return {
        "count": dims,
        "bytes": (*dims, shape.item_size),
        "outer": dims[:axis],
        "mid": dims[axis : axis + 1],
        "inner": dims[axis + 1 :],
    }


def _signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def _quantity(parts: tuple[int, ...], bits: int, usable: bool) -> Quantity:
    value = math.prod(parts)
    fits = usable and value < 1 << bits
    return Quantity(
        as_size=value % (1 << bits),
        as_ptrdiff=_signed(value, bits),
        as_int=_signed(value, _INT_BITS),
        fits_size=fits,
        fits_ptrdiff=fits and value < 1 << (bits - 1),
    )


def _countable(dims: tuple[int, ...], bits: int) -> bool:
    """As in opcheck_shape_count: a zero does not excuse the other dimensions."""
    product = 1
    for dim in filter(None, dims):
        # The running product is passed on as an int64_t.
        if dim < 0 or product >= 1 << 63 or product * dim >= 1 << bits:
            return False
        product *= dim
    return True


def compute(shape: Shape, pointer_bits: int) -> Answer:
    answer = {}
    for name, parts in factors(shape).items():
        usable = _countable(parts, pointer_bits)
        if name == "bytes":
            usable = _countable(shape.dims, pointer_bits) and math.prod(shape.dims) < 1 << 63
        answer[name] = _quantity(parts, pointer_bits, usable)
    return answer
