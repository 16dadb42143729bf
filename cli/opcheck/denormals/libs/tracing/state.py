"""What is known of the registers, memory and floating-point mode at one point of the code."""

from dataclasses import dataclass, field, replace

from opcheck.denormals.libs.elf import SPAN
from opcheck.denormals.libs.tracing.bits import UNKNOWN, Bits, either, insert, shift
from opcheck.denormals.libs.tracing.space import HEAP, STACK, Space

CallPath = tuple[int, ...]
"""The functions entered, outermost first, each followed by the address reached in it."""

_WORD = 8
_WORD_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class Mode:
    register: Bits
    setter: CallPath | None = None
    """Where flushing was turned on, if it is on along some path."""
    undone: frozenset[CallPath] = frozenset()
    """The setters after which some path turned it off again."""

    def written(self, value: Bits, flush_bits: int, site: CallPath) -> "Mode":
        if value.ones & flush_bits:
            setter = self.setter or site
            return Mode(value, setter, self.undone - {setter})
        return Mode(value, None, self.undone | {self.setter} if self.setter else self.undone)

    def merge(self, other: "Mode") -> "Mode":
        # A guard sets and restores under one condition. Paths are merged, so the impossible one
        # that sets and never restores shows up too: a restore on any path counts for all.
        undone = self.undone | other.undone
        live = [mode for mode in (self, other) if mode.setter not in undone] or [self]
        setter = live[0].setter or live[-1].setter
        return Mode(either(live[0].register, live[-1].register), setter, undone)


def _havoc(value: Bits) -> Bits:
    """Forget a value that skipped code may change. Pointers, mostly saved registers, are kept."""
    is_pointer = value.value is not None and SPAN <= value.value < STACK * 4
    return value if is_pointer else Bits(0, value.ones).cut(64)


@dataclass
class State:
    space: Space
    mode: Mode = field(default=Mode(UNKNOWN))
    registers: dict[str, Bits] = field(default_factory=dict)
    words: dict[int, Bits] = field(default_factory=dict)
    """The aligned 8-byte words that were written."""
    stale: bool = False
    """Code that was not followed may have written the library's variables."""
    handed_over: int | None = None
    """The last function whose address was stored outside the stack and the library."""

    def copy(self) -> "State":
        return replace(self, registers=dict(self.registers), words=dict(self.words))

    def __getitem__(self, register: str) -> Bits:
        return self.registers.get(register, UNKNOWN)

    def __setitem__(self, register: str, value: Bits) -> None:
        self.registers[register] = value

    def _word(self, address: int) -> Bits:
        return self.words.get(address) or self.space.initial(address, stale=self.stale)

    def load(self, address: Bits, size: int) -> Bits:
        if (start := address.value) is None:
            return UNKNOWN.cut(8 * size)
        value = UNKNOWN
        first = start - start % _WORD
        for word in range(first, start + size, _WORD):
            value = insert(value, self._word(word), 8 * (word - first), 64)
        return shift(value, 8 * (first - start)).cut(8 * size)

    def store(self, address: Bits, size: int, value: Bits) -> None:
        start = address.value
        if (start is None or start >= HEAP) and value.value and self.space.code(value.value, 1):
            self.handed_over = value.value
        if start is None:
            return
        for word in range(start - start % _WORD, start + size, _WORD):
            low, high = max(start, word), min(start + size, word + _WORD)
            part = shift(value, 8 * (start - low))
            self.words[word] = insert(self._word(word), part, 8 * (low - word), 8 * (high - low))

    def havoc(self, address: Bits, size: int) -> None:
        if (start := address.value) is not None and start >= SPAN:
            for word in range(start - start % _WORD, start + size, _WORD):
                if word in self.words or word < STACK - SPAN:
                    self.words[word] = _havoc(self._word(word))

    def havoc_variables(self) -> None:
        self.stale = True
        for address, value in list(self.words.items()):
            if address < STACK - SPAN and value.known & _WORD_MASK:
                # Only what may be a mask is worth keeping: start-up code writes thousands of words.
                if 0 < value.ones < SPAN or self.space.initial(address, stale=True).ones:
                    self.words[address] = Bits(0, value.ones).cut(64)
                else:
                    del self.words[address]

    def drop_stack_below(self, top: int) -> None:
        self.words = {a: value for a, value in self.words.items() if not STACK - SPAN <= a < top}

    def merge(self, other: "State", *, widen: bool = False) -> "State":
        """What holds on both paths. `widen` gives up on all that differs, so that loops settle."""

        def join(a: Bits, b: Bits) -> Bits:
            return a if a == b else Bits(0, a.ones | b.ones) if widen else either(a, b)

        registers = {name: join(value, other[name]) for name, value in self.registers.items()}
        for name in other.registers.keys() - registers.keys():
            registers[name] = Bits(0, other[name].ones)
        words = dict(self.words)
        for address, _ in self.words.items() ^ other.words.items():
            words[address] = join(self._word(address), other._word(address)).cut(64)
        mode = self.mode.merge(other.mode)
        stale, handed_over = self.stale or other.stale, self.handed_over or other.handed_over
        return State(self.space, mode, registers, words, stale, handed_over)
