"""A library and its dependencies laid out in one address space, with imports bound."""

from collections.abc import Sequence

from opcheck.denormals.libs.elf import SPAN
from opcheck.denormals.libs.image import Image, Pointer
from opcheck.denormals.libs.tracing.bits import UNKNOWN, Bits, exactly

# Each image gets a span. Nothing lies in the first, so that numbers never look like addresses.
STACK = SPAN << 15
"""The stack is the span below this address."""
HEAP = STACK + SPAN
_IMPORTS = SPAN << 16


class Space:
    def __init__(self, images: Sequence[Image]) -> None:
        """`images` is the library, then its dependencies in the order of symbol lookup."""
        self.images = images
        self._addresses: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self.resolvers: set[int] = set()
        """The resolvers of the ifuncs bound so far. Each represents all its variants."""

    def locate(self, address: int) -> tuple[Image, int] | None:
        """The image at `address`, and the address relative to that image."""
        index, offset = divmod(address, SPAN)
        return (self.images[index - 1], offset) if 1 <= index <= len(self.images) else None

    def bind(self, pointer: Pointer, base: int) -> int | None:
        if pointer.address is not None:
            address = base + pointer.address % SPAN
            if pointer.symbol:
                self._names[address] = pointer.symbol
            if pointer.indirect:
                self.resolvers.add(address)
            return address
        if pointer.symbol is None:
            return None
        if pointer.symbol not in self._addresses:
            address = self._look_up(pointer.symbol)
            self._addresses[pointer.symbol], self._names[address] = address, pointer.symbol
        return self._addresses[pointer.symbol]

    def _look_up(self, symbol: str) -> int:
        for index, image in enumerate(self.images[1:], start=2):
            if symbol in image.exports:
                return index * SPAN + image.exports[symbol] % SPAN
        return _IMPORTS + 4096 * len(self._addresses)

    def name(self, address: int) -> str | None:
        """The symbol through which `address` was bound."""
        return self._names.get(address)

    def pointer_at(self, address: int) -> int | None:
        if (place := self.locate(address)) is None:
            return None
        pointer = place[0].pointer(place[1])
        return self.bind(pointer, address - place[1]) if pointer else None

    def code(self, address: int, size: int) -> bytes:
        place = self.locate(address)
        return place[0].read(place[1], size) if place and place[0].code_around(place[1]) else b""

    def extent(self, address: int) -> tuple[range, bool]:
        if (place := self.locate(address)) is None:
            return range(0), False
        extent, exact = place[0].extent(place[1])
        base = address - place[1]
        return range(base + extent.start, base + extent.stop), exact

    def initial(self, address: int, *, stale: bool) -> Bits:
        """An aligned word after loading. `stale`: unseen code may have written variables."""
        place = self.locate(address)
        if place is None or place[0].segment(place[1]) is None:
            return UNKNOWN.cut(64)
        image, offset = place
        if pointer := image.pointer(offset):
            target = self.bind(pointer, address - offset)
            return (UNKNOWN if target is None else exactly(target)).cut(64)
        known = 0 if stale and not image.is_constant(offset) else -1
        return Bits(known, image.word(offset)).cut(64)
