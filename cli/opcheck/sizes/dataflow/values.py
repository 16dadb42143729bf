"""Symbolic values, and the paths through a function on which they arise."""

import functools
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from opcheck.sizes.dataflow import intervals
from opcheck.sizes.ir.instructions import OTHER, POINTER, Opcode
from opcheck.sizes.summaries import Slot

ValueOp = (
    Opcode
    | Literal["const", "unknown", "leaf", "mark", "loop", "overflow", "abs", "count", "bswap"]
)
AddressStep = tuple[Hashable, ...]
"""A field as (type, position, index), or an element as (type, index)."""

ARM_STEPS = 8
"""How many of the conditions that lead to an arm of a merge are looked at."""

_SYMBOL = re.compile(r'@(?:"[^"]*"|[\w.$-]+)')
_keys = itertools.count()


def key_bit(key: int) -> int:
    return 1 << key % 509


class Symbolic:
    """One result of one instruction. Values that must be equal have the same `key`."""

    __slots__ = ("args", "bits", "key", "op", "support", "users")

    def __init__(
        self, op: ValueOp, bits: int, args: Sequence["Symbolic"] = (), key: int | None = None
    ) -> None:
        self.op = op
        self.bits = bits
        self.args = args
        self.key = next(_keys) if key is None else key
        self.users: list[Symbolic] = []
        self.support: int = key_bit(self.key) if bits > 0 and op != "const" else 0
        """A Bloom filter of the values whose bounds can affect its range."""
        for arg in args if bits > 0 else ():
            if arg.op != "const":
                self.support |= arg.support
                if bits > 1:
                    arg.users.append(self)


class Constant(Symbolic):
    __slots__ = ("number",)

    def __init__(self, number: int, bits: int) -> None:
        super().__init__("const", bits)
        self.number = intervals.wrap(number, number, bits)[0] if bits > 0 else number


class Computed(Symbolic):
    """The result of arithmetic, a cast or an intrinsic."""

    __slots__ = ("signed",)

    def __init__(
        self, op: ValueOp, bits: int, args: Sequence[Symbolic], key: int, signed: bool
    ) -> None:
        super().__init__(op, bits, args, key)
        self.signed = signed


class Condition(Symbolic):
    __slots__ = ("predicate",)

    def __init__(self, predicate: str, args: Sequence[Symbolic], key: int) -> None:
        super().__init__("icmp", 1, args, key)
        self.predicate = predicate


class Phi(Symbolic):
    """args[i] is the value if merge.arms[i] was taken."""

    __slots__ = ("merge",)

    def __init__(self, args: Sequence[Symbolic], merge: "Merge", key: int | None = None) -> None:
        super().__init__("phi", args[0].bits, args, key)
        self.merge = merge
        if self.bits > 0:
            self.support |= merge.flags


class LoopVariable(Symbolic):
    """The args are the value on entry, and then the value on each back edge."""

    __slots__ = ("cycle",)

    def __init__(self, first: Symbolic, cycle: "Cycle") -> None:
        super().__init__("loop", first.bits, [first])
        self.cycle = cycle

    @property
    def paths(self) -> list["Branch"]:
        return [self.cycle.entry, *self.cycle.back_edges][: len(self.args)]


class LocalAddress(Symbolic):
    __slots__ = ("is_array", "is_scalar", "name")

    def __init__(self, name: str, type_name: str) -> None:
        super().__init__("leaf", POINTER)
        self.name = name
        self.is_scalar = type_name[0] not in "%[{"
        self.is_array = type_name[0] == "[" and "%" not in type_name


class GlobalAddress(Symbolic):
    __slots__ = ("symbol",)

    def __init__(self, symbol: str, bits: int, key: int) -> None:
        super().__init__("leaf", bits, (), key)
        self.symbol = symbol
        """For a field or element at a constant offset, the whole expression."""


def global_in(symbol: str) -> str:
    """The global that a constant address lies in."""
    found = _SYMBOL.search(symbol)
    return found[0] if found else ""


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A field of a struct."""

    slot: Slot
    name: str
    is_own: bool
    """The user's code names it, as opposed to a container's own."""
    holds_record: bool
    """It is, or points at, a struct whose fields have slots of their own."""
    is_array: bool = False
    holds_data: bool = False
    """It points at floats, bytes or void, as opposed to text, sizes or structs."""
    is_capture: bool = False
    is_pointer: bool = False
    """It is a pointer or a reference, or an array of them."""


class PartAddress(Symbolic):
    """The address of a field or element. args[0] is the object that `steps` start from."""

    __slots__ = ("members", "parent", "steps")

    def __init__(
        self, parent: Symbolic, steps: tuple[AddressStep, ...], member: Member | None, key: int
    ) -> None:
        super().__init__("getelementptr", POINTER, (root_of(parent),), key)
        self.parent = parent
        self.steps = steps
        outer = members_of(parent)
        self.members: tuple[Member, ...] = (*outer[-3:], member) if member else outer
        """The fields on the way, outermost first."""


def root_of(address: Symbolic) -> Symbolic:
    return address.args[0] if type(address) is PartAddress else address


def base_of(pointer: Symbolic) -> Symbolic:
    """`pointer` before it was moved along its array."""
    while (pointer := root_of(plain(pointer))).op in ("loop", "phi"):
        pointer = pointer.args[0]
    return pointer


def steps_of(address: Symbolic) -> tuple[AddressStep, ...]:
    return address.steps if type(address) is PartAddress else ()


def members_of(address: Symbolic) -> tuple[Member, ...]:
    return address.members if type(address) is PartAddress else ()


class Loaded(Symbolic):
    """The content of memory that the function has not set."""

    __slots__ = ("address", "writer")

    def __init__(self, bits: int, address: Symbolic, writer: Symbolic | None, key: int) -> None:
        super().__init__("load", bits, (), key)
        self.address = address
        self.writer = writer
        """Stands for whatever last overwrote that memory."""


def unknown(bits: int = OTHER) -> Symbolic:
    return Symbolic("unknown", bits)


class Numbering:
    """Makes values, giving one key to those that are computed alike."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, int] = {}
        self._constants: dict[tuple[int, int], Constant] = {}

    def key(self, *recipe: Hashable) -> int:
        key = self._keys.get(recipe)
        if key is None:
            key = self._keys[recipe] = next(_keys)
        return key

    def apply(
        self, op: ValueOp, bits: int, args: Sequence[Symbolic], *, signed: bool = False
    ) -> Computed:
        # Signed and unsigned sums and products have the same bits.
        sign = signed and op not in ("add", "sub", "mul")
        return Computed(op, bits, args, self.key(op, bits, sign, *[a.key for a in args]), signed)

    def constant(self, number: int, bits: int) -> Constant:
        if (number, bits) not in self._constants:
            self._constants[number, bits] = Constant(number, bits)
        return self._constants[number, bits]


@dataclass(slots=True, eq=False)
class Cycle:
    """One run of a loop."""

    entry: "Branch"
    opened: int
    closed: int = 0
    """The times of its start and of its last back edge."""
    back_edges: list["Branch"] = field(default_factory=list)
    elements: list[Loaded] = field(default_factory=list)
    """The integers that its body loads."""
    takes_arguments: bool = False
    """Its body has a va_arg."""


@dataclass(frozen=True, eq=False)
class Merge:
    base: "Branch"
    arms: Sequence["Branch"]

    @functools.cached_property
    def flags(self) -> int:
        """The `support` bits of the conditions that choose an arm."""
        steps = (step for arm in self.arms for step in arm.since(self.base, ARM_STEPS))
        return sum({key_bit(s.fact.key) for s in steps if isinstance(s.fact, Symbolic)})


class Branch:
    """A path through the function: everything that holds on `parent`, and one more fact.

    The fact is a flag with its `truth`, a Merge (one of its arms was taken), or a Cycle (the
    loop ran to its end).
    """

    __slots__ = ("depth", "fact", "parent", "truth", "turn")

    def __init__(
        self,
        parent: "Branch | None",
        fact: Symbolic | Merge | Cycle | None,
        truth: bool = True,
        *,
        is_optional: bool = False,
    ) -> None:
        self.parent = parent
        self.fact = fact
        self.truth = truth
        self.depth: int = parent.depth + 1 if parent else 0
        self.turn: Branch | None = self if is_optional else parent and parent.turn
        """The last step that a successful run need not take."""

    def has_taken(self, turn: "Branch | None") -> bool:
        own = self.turn
        while turn and own and own.parent and own.depth > turn.depth:
            own = own.parent.turn
        return turn is None or own is turn

    def since(self, base: "Branch | None", limit: int = 200) -> list["Branch"]:
        """The last steps after `base`, in order."""
        steps: list[Branch] = []
        step: Branch | None = self
        while step is not None and step is not base and len(steps) < limit:
            steps.append(step)
            step = step.parent
        return steps[::-1]


def merge_paths(arms: Sequence[Branch]) -> tuple[Merge, Branch]:
    """The meeting of `arms`, and the path that goes on from it."""
    merge = Merge(_common_ancestor(arms), arms)
    # Both sides of one test add up to no knowledge, and most merges are of that kind.
    rest: dict[tuple[Branch | None, object, bool], Branch] = {}
    for arm in sorted(arms, key=lambda path: -path.depth):
        while arm.parent and rest.pop((arm.parent, arm.fact, not arm.truth), None):
            arm = arm.parent
        rest[arm.parent, arm.fact, arm.truth] = arm
    remaining = list(rest.values())
    base = _common_ancestor(remaining)
    return merge, base if base in remaining else Branch(base, Merge(base, remaining))


def _common_ancestor(paths: Sequence[Branch]) -> Branch:
    common, below = paths[0], {paths[0]}
    for path in paths[1:]:
        while path not in below:
            if common.depth < path.depth:
                below.add(path)
                assert path.parent is not None
                path = path.parent
                if path is common:
                    break
            else:
                assert common.parent is not None
                common = common.parent
                below.add(common)
    return common


def plain(value: Symbolic) -> Symbolic:
    """`value` without its marks, and without loops that never change it."""
    while value.op == "mark" or (value.op == "loop" and len(value.args) == 1):
        value = value.args[0]
    return value


def unextended(value: Symbolic) -> Symbolic:
    while (value := plain(value)).op in ("zext", "sext", "fpcast"):
        value = value.args[0]
    return value


def factors(value: Symbolic, limit: int = 12) -> Iterator[Symbolic]:
    value = unextended(value)
    if value.op == "mul" and limit > 1:
        for arg in value.args:
            yield from factors(arg, limit - 2)
    else:
        yield value


def ancestry(value: Symbolic, through: frozenset[str], limit: int = 60) -> list[Symbolic]:
    """`value` and the nearest of those that it is computed from by the operations in `through`."""
    found = [value]
    for known in found:
        if known.op in through and len(found) < limit:
            found += [arg for arg in known.args if arg not in found]
    return found


def number_of(value: Symbolic) -> int | None:
    value = plain(value)
    return value.number if type(value) is Constant else None


def split_product(values: Sequence[Symbolic]) -> tuple[int, list[Symbolic]]:
    """The constant coefficient and the variable factors of the product of `values`."""
    coefficient, variables = 1, []
    for factor in (factor for value in values for factor in factors(value)):
        if type(factor) is Constant:
            coefficient *= abs(factor.number)
        else:
            variables.append(factor)
    return coefficient, sorted(variables, key=lambda value: value.key)
