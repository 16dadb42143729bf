"""What is known to be stored where.

Memory is taken to change only by a store to the same address, or by a call that is handed a
pointer to it. That is not sound, but it lets a check on a field cover the next read of the field.
"""

from collections.abc import Hashable, Iterable, Sequence

from opcheck.sizes.analysis.values import Merge, Numbering, Value, plain
from opcheck.sizes.ir.instructions import OTHER, POINTER

Cells = dict[int, Value]
"""Contents by the key of the address. Under ~key of an object is a token for its unknown parts."""

Step = tuple[Hashable, ...]
"""A field as (type, position, index), or an element as (type, index)."""


def root_of(address: Value) -> Value:
    return address.args[0] if address.op == "address" else address


def steps_of(address: Value) -> tuple[Step, ...]:
    return address.detail if address.op == "address" else ()


def is_variable(step: Step) -> bool:
    return isinstance(step[-1], str)


def array_of(address: Value) -> tuple[Hashable, ...]:
    """The same for every element of one array, whether reached by index or by a moving pointer."""
    steps: list[Step] = []
    while address.op in ("address", "loop", "mark"):
        steps[:0] = [step for step in steps_of(address) if len(step) == 3]
        address = address.args[0]
    return (address.key, *steps)


class Memory:
    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        self._addresses: dict[int, Value] = {}
        self._parts: dict[int, dict[int, Value]] = {}
        """The addresses ever stored to, by the key of their object."""
        self.written: set[int] = set()
        """Keys of the objects that may have been changed."""

    def offset(self, base: Value, steps: tuple[Step, ...]) -> Value:
        if not steps:
            return base
        root, steps = root_of(base), steps_of(base) + steps
        return Value("address", POINTER, (root,), steps, self._numbering.key(root.key, steps))

    def load(self, cells: Cells, address: Value, bits: int) -> Value:
        known = cells.get(address.key)
        if known is not None and known.bits == bits:
            return known
        if address.op == "phi" and len(address.args) <= 4 and bits > 0:
            # std::min and its kin return a reference to one of their arguments.
            return Value(
                "phi", bits, [self.load(cells, a, bits) for a in address.args], address.detail
            )
        token = known or cells.get(~root_of(address).key)
        key = self._numbering.key("load", bits, address.key, token.key if token else None)
        return Value("load", bits, (), address, key)

    def store(self, cells: Cells, address: Value, value: Value) -> None:
        if address.op != "local":
            root = root_of(address)
            self.written.add(root.key)
            if root.op == "local" and any(map(is_variable, steps_of(address))):
                self.forget(cells, address)
        if address.key not in self._addresses:
            self._addresses[address.key] = address
            self._parts.setdefault(root_of(address).key, {})[address.key] = address
        cells[address.key] = value

    def held(self, cells: Cells, pointer: Value) -> list[int]:
        """The keys of the known cells in the object that `pointer` leads into."""
        return [key for key in self._parts.get(root_of(pointer).key, ()) if key in cells]

    def forget(self, cells: Cells, pointer: Value) -> None:
        """Something unseen may have written through `pointer`."""
        root = root_of(pointer)
        self.written.add(root.key)
        fields = tuple(step for step in steps_of(pointer)[:1] if len(step) == 3)
        for key in self.held(cells, root):
            if steps_of(self._addresses[key])[: len(fields)] != fields:
                continue
            content = cells.pop(key)
            # A closure holds pointers to the locals that it may set.
            captured = cells.get(content.key) if content.op == "local" else None
            if captured is not None and captured.op == "const":
                cells[content.key] = Value("unknown", captured.bits)
        if root.op == "local":
            cells[~root.key] = Value("unknown", OTHER)

    def copy(self, cells: Cells, destination: Value, source: Value) -> None:
        prefix = steps_of(source)
        known = [(steps_of(self._addresses[key]), cells[key]) for key in self.held(cells, source)]
        self.forget(cells, destination)
        for steps, value in known:
            if steps[: len(prefix)] == prefix:
                self.store(cells, self.offset(destination, steps[len(prefix) :]), value)

    def release(self, cells: Cells, variables: Iterable[Value]) -> None:
        for variable in variables:
            cells.pop(~variable.key, None)
            for key in self._parts.get(variable.key, ()):
                cells.pop(key, None)

    def merge(self, states: Sequence[Cells], merge: Merge) -> Cells:
        first = states[0]
        differing = {key for state in states[1:] for key, _ in first.items() ^ state.items()}
        merged = dict(first)
        for key in sorted(differing):
            if key < 0:
                merged[key] = Value("unknown", OTHER)
                continue
            bits = next(state[key].bits for state in states if key in state)
            address = self._addresses[key]
            arms = [
                (self.load(state, address, bits), path)
                for state, path in zip(states, merge.arms, strict=True)
                # A variable that was never set on an arm is not read after it.
                if key in state or address.op != "local" or ~key in state
            ]
            values, paths = zip(*arms, strict=True)
            whole = len(arms) == len(states)
            merged[key] = choose(values, merge if whole else Merge(merge.base, paths))
        return merged


def choose(values: Sequence[Value], merge: Merge) -> Value:
    """The value that is values[i] after merge.arms[i]."""
    first = values[0]
    if len(values) > 1 or first.bits <= 0:
        if all(value is first for value in values):
            return first
        if all(plain(value).key == first.key for value in values):
            return Value("phi", first.bits, values, merge, first.key) if first.bits > 0 else first
    return Value("phi", first.bits, values, merge)
