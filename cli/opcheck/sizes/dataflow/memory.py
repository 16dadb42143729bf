"""What is known to be stored where.

Memory is taken to change only by a store to the same address, or by a call that is handed a
pointer to it. That is not sound, but it lets a check on a field cover the next read of the field.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

from opcheck.sizes.dataflow.values import (
    AddressStep,
    Loaded,
    LocalAddress,
    Member,
    Merge,
    Numbering,
    PartAddress,
    Phi,
    Symbolic,
    plain,
    root_of,
    steps_of,
    unknown,
)
from opcheck.sizes.ir.instructions import OTHER

Cells = dict[int, Symbolic]
"""Contents by the key of the address. Under ~key of a local is what last overwrote all of it."""

MAX_CELLS = 160
"""Every branch copies the cells, so their number must not grow with the function."""


def is_variable(step: AddressStep) -> bool:
    return isinstance(step[-1], str)


def array_of(address: Symbolic) -> tuple[Hashable, ...]:
    """The same for every element of one array, whether reached by index or by a moving pointer."""
    steps: list[AddressStep] = []
    while address.op in ("getelementptr", "loop", "mark"):
        steps[:0] = [step for step in steps_of(address) if len(step) == 3]
        address = address.args[0]
    return (address.key, *steps)


class Memory:
    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._addresses: dict[int, Symbolic] = {}
        self._parts: dict[int, dict[int, Symbolic]] = {}
        """The addresses ever stored to, by the key of their object."""
        self.written: set[int] = set()
        """Keys of the objects that may have been changed."""
        self.escaped: set[int] = set()
        """Keys of the objects that unseen code may have changed."""

    def offset(
        self, base: Symbolic, steps: tuple[AddressStep, ...], member: Member | None = None
    ) -> Symbolic:
        if not steps and not member:
            return base
        root, whole = root_of(base), steps_of(base) + steps
        key = self._numbering.key(root.key, whole) if steps else base.key
        return PartAddress(base, whole, member, key)

    def load(self, cells: Cells, address: Symbolic, bits: int, depth: int = 2) -> Symbolic:
        known = cells.get(address.key)
        if known is not None and known.bits == bits:
            return known
        if type(address) is Phi and len(address.args) <= 4 and bits > 0 and depth:
            # std::min and its kin return a reference to one of their arguments.
            values = [self.load(cells, each, bits, depth - 1) for each in address.args]
            key = self._numbering.key("load", address.key, *(value.key for value in values))
            return Phi(values, address.merge, key)
        writer = known or cells.get(~root_of(address).key) or self._any_element(cells, address)
        key = self._numbering.key("load", bits, address.key, writer.key if writer else None)
        return Loaded(bits, address, writer, key)

    def _any_element(self, cells: Cells, address: Symbolic) -> Symbolic | None:
        """Stands for one of the values in a local array, as in `int dims[] = {h, w}; dims[i]`."""
        root = root_of(address)
        if (
            type(root) is LocalAddress
            and root.is_array
            and any(map(is_variable, steps_of(address)))
        ):
            values = [
                value for key in self.held(cells, root) if (value := cells[key]).op != "const"
            ]
            key = self._numbering.key("any", *(plain(value).key for value in values))
            return Symbolic("phi", OTHER, values, key) if values else None
        return None

    def store(self, cells: Cells, address: Symbolic, value: Symbolic) -> None:
        if type(address) is not LocalAddress:
            root = root_of(address)
            self.written.add(root.key)
            if type(root) is LocalAddress and any(map(is_variable, steps_of(address))):
                self.forget(cells, address, value)
        if address.key not in self._addresses:
            self._addresses[address.key] = address
            self._parts.setdefault(root_of(address).key, {})[address.key] = address
        cells[address.key] = value

    def held(self, cells: Cells, pointer: Symbolic) -> list[int]:
        """The keys of the known cells in the object that `pointer` leads into."""
        parts = self._parts.get(root_of(pointer).key, {})
        if len(parts) > len(cells):
            return [key for key in cells if key in parts]
        return [key for key in parts if key in cells]

    def forget(self, cells: Cells, pointer: Symbolic, writer: Symbolic | None = None) -> None:
        """Something unseen may have written through `pointer`."""
        root = root_of(pointer)
        self.written.add(root.key)
        self.escaped.add(root.key)
        fields = tuple(step for step in steps_of(pointer)[:1] if len(step) == 3)
        for key in self.held(cells, root):
            if steps_of(self._addresses[key])[: len(fields)] != fields:
                continue
            content = cells.pop(key)
            # A closure holds pointers to the locals that it may set.
            captured = cells.get(content.key) if type(content) is LocalAddress else None
            if captured is not None and captured.op == "const":
                cells[content.key] = unknown(captured.bits)
        if type(root) is LocalAddress:
            cells[~root.key] = writer or unknown()

    def copy(self, cells: Cells, destination: Symbolic, source: Symbolic, writer: Symbolic) -> None:
        prefix = steps_of(source)
        known = [(steps_of(self._addresses[key]), cells[key]) for key in self.held(cells, source)]
        self.forget(cells, destination, writer)
        for steps, value in known:
            if steps[: len(prefix)] == prefix:
                self.store(cells, self.offset(destination, steps[len(prefix) :]), value)

    def release(self, cells: Cells, variables: Iterable[Symbolic]) -> None:
        for variable in variables:
            cells.pop(~variable.key, None)
            for key in self._parts.get(variable.key, ()):
                cells.pop(key, None)

    def trim(self, cells: Cells, is_dead: Callable[[int], bool]) -> None:
        """Drop the locals that are never read again, and all but the newest fields and elements."""
        parts = [key for key in cells if type(self._addresses.get(key)) is PartAddress]
        for key in {*filter(is_dead, cells), *parts[: -MAX_CELLS // 2]}:
            del cells[key]

    def merge(self, states: Sequence[Cells], merge: Merge) -> Cells:
        first = states[0]
        differing = {key for state in states[1:] for key, _ in first.items() ^ state.items()}
        merged = dict(first)
        for key in sorted(differing):
            present = [state[key] for state in states if key in state]
            bits = next((value.bits for value in present if value.bits), 0)
            if key < 0 or not bits:
                merged[key] = present[-1]
                continue
            address = self._addresses[key]
            arms = [
                (self.load(state, address, bits), path)
                for state, path in zip(states, merge.arms, strict=True)
                # A variable that was never set on an arm is not read after it.
                if key in state or type(address) is not LocalAddress or ~key in state
            ]
            values, paths = zip(*arms, strict=True)
            whole = len(arms) == len(states)
            merged[key] = choose(values, merge if whole else Merge(merge.base, paths))
        return merged


def choose(values: Sequence[Symbolic], merge: Merge) -> Symbolic:
    """The value that is values[i] after merge.arms[i]."""
    first = values[0]
    if len(values) > 1 or first.bits <= 0:
        if all(value is first for value in values):
            return first
        if all(plain(value).key == first.key for value in values):
            return Phi(values, merge, first.key) if first.bits > 0 else first
    return Phi(values, merge)
