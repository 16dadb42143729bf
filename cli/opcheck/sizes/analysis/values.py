"""Symbolic values, and the paths through a function on which they arise."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.sizes.analysis import intervals

_keys = itertools.count()


class Value:
    """One result of one instruction. Values that must be equal have the same `key`.

    Beside the IR's own operations, `op` is one of these, with what `detail` then holds:

    const     the number
    unknown   nothing
    param     (function, index)
    call      (symbol, the function if it is defined here, arguments)
    load      the address
    local     whether the variable is a scalar
    address   the steps from args[0]
    phi       a Merge; the args are the values on its arms
    loop      a Cycle; the args are the value on entry and those on the back edges
    mark      ("as_size", frame, call, index) or ("returned", frame); its value is its arg's
    global    the symbol
    pair      nothing; the result and the flag of an overflow builtin
    overflow  whether it is signed; that flag
    """

    __slots__ = ("args", "bits", "detail", "key", "op", "origin", "users", "uses")

    def __init__(
        self,
        op: str,
        bits: int,
        args: Sequence["Value"] = (),
        detail: Any = None,
        key: int | None = None,
    ) -> None:
        self.op = op
        self.bits = bits
        self.args = args
        self.detail = detail
        self.key = next(_keys) if key is None else key
        self.origin: tuple[str, str] | None = None
        """The name and link of the function or field that it comes from."""
        self.users: list[Value] = []
        self.uses: list[Any] = []
        if bits > 1:
            for arg in args:
                if arg.op != "const":
                    arg.users.append(self)


class Numbering:
    """Makes values, giving one key to those that are computed alike."""

    def __init__(self) -> None:
        self._keys: dict[Hashable, int] = {}
        self._constants: dict[tuple[int, int], Value] = {}

    def key(self, *recipe: Hashable) -> int:
        key = self._keys.get(recipe)
        if key is None:
            key = self._keys[recipe] = next(_keys)
        return key

    def apply(self, op: str, bits: int, args: Sequence[Value], detail: Hashable = None) -> Value:
        return Value(op, bits, args, detail, self.key(op, bits, detail, *[a.key for a in args]))

    def constant(self, number: int, bits: int) -> Value:
        if (number, bits) not in self._constants:
            wrapped = intervals.wrap(number, number, bits)[0] if bits > 0 else number
            self._constants[number, bits] = Value("const", bits, (), wrapped)
        return self._constants[number, bits]


@dataclass(slots=True, eq=False)
class Cycle:
    """One run of a loop."""

    entry: "Path"
    back_edges: list["Path"] = field(default_factory=list)
    elements: list[Value] = field(default_factory=list)
    """The 64-bit integers that its body loads."""


@dataclass(frozen=True, slots=True, eq=False)
class Merge:
    base: "Path"
    arms: Sequence["Path"]


class Path:
    """What has been found true so far: all of `parent`, and one more fact.

    The fact is a flag with its `truth`, a Merge (one of its arms was taken), or a Cycle (the
    loop ran to its end).
    """

    __slots__ = ("depth", "fact", "parent", "truth")

    def __init__(
        self, parent: "Path | None", fact: Value | Merge | Cycle | None, truth: bool = True
    ) -> None:
        self.parent = parent
        self.fact = fact
        self.truth = truth
        self.depth: int = parent.depth + 1 if parent else 0

    def since(self, base: "Path | None") -> list["Path"]:
        """The steps after `base`, in order."""
        steps = []
        step: Path | None = self
        while step is not None and step is not base:
            steps.append(step)
            step = step.parent
        return steps[::-1]


def merge_paths(arms: Sequence[Path]) -> tuple[Merge, Path]:
    """The meeting of `arms`, and the path that goes on from it."""
    merge = Merge(_common_ancestor(arms), arms)
    # Both sides of one test add up to no knowledge, and most merges are of that kind.
    rest: list[Path] = []
    for arm in sorted(arms, key=lambda path: -path.depth):
        while arm.parent and (sibling := next((p for p in rest if _opposed(p, arm)), None)):
            rest.remove(sibling)
            arm = arm.parent
        rest.append(arm)
    base = _common_ancestor(rest)
    return merge, base if base in rest else Path(base, Merge(base, rest))


def _opposed(a: Path, b: Path) -> bool:
    return a.parent is b.parent and a.fact is b.fact and a.truth != b.truth


def _common_ancestor(paths: Sequence[Path]) -> Path:
    common = paths[0]
    for path in paths[1:]:
        while common is not path:
            if common.depth < path.depth:
                common, path = path, common
            assert common.parent is not None
            common = common.parent
    return common


def plain(value: Value) -> Value:
    """`value` without the marks, and the loops that leave it as it was."""
    while value.op == "mark" or (value.op == "loop" and len(value.args) == 1):
        value = value.args[0]
    return value


def unextended(value: Value) -> Value:
    while (value := plain(value)).op in ("zext", "sext"):
        value = value.args[0]
    return value


def factors(value: Value, limit: int = 12) -> Iterator[Value]:
    value = unextended(value)
    if value.op == "mul" and limit > 1:
        for arg in value.args:
            yield from factors(arg, limit - 2)
    else:
        yield value


def ancestry(value: Value, through: frozenset[str], limit: int = 60) -> list[Value]:
    """`value` and the nearest of those that it is computed from by the operations in `through`."""
    found = [value]
    for known in found:
        if known.op in through and len(found) < limit:
            found += [arg for arg in known.args if arg not in found]
    return found
