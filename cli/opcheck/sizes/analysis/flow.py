"""Follows a value forward, through the arithmetic that keeps it a size, to its uses."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from opcheck.sizes.analysis.callees import is_view
from opcheck.sizes.analysis.program import Program
from opcheck.sizes.analysis.traces import Arrival, Frame, Trace
from opcheck.sizes.analysis.values import Path, Value
from opcheck.sizes.ir.instructions import Instruction
from opcheck.sizes.records import Sink, Use

_CARRYING = frozenset(("add", "sub", "mul", "zext", "sext", "trunc", "mark", "phi", "loop", "abs"))
_CARRYING_FIRST = frozenset(("udiv", "sdiv", "shl", "lshr", "ashr"))
_MAX_LINKS = 4


@dataclass(frozen=True, slots=True)
class Route:
    """What happened to a value on its way."""

    handed: tuple[Frame, Instruction, int] | None = None
    """The last call that it was an argument of, and its position."""
    widened: bool = False
    returned: Frame | None = None


def arrivals(
    start: Value, is_cleared: Callable[[Path], bool] | None = None, limit: int = 400
) -> Iterator[tuple[Arrival, Route]]:
    """`is_cleared` says whether the value is known to be right on a path, which ends it there."""
    pending, seen = [(start, Route())], {start}
    for value, route in pending:
        for arrival in value.uses:
            yield arrival, route
        if len(pending) > limit:
            continue
        for user in value.users:
            if user in seen or not _carries(user, value):
                continue
            if (
                is_cleared
                and user.op in ("phi", "loop")
                and all(map(is_cleared, _paths(user, value)))
            ):
                continue
            seen.add(user)
            pending.append((user, _onward(route, user)))


def _carries(user: Value, value: Value) -> bool:
    if user.op in _CARRYING:
        return 32 <= user.bits <= 64
    if user.op == "and":
        # Rounding down to an alignment keeps a size; a mask of low bits does not.
        mask = user.args[user.args[0] is value]
        return (mask.op == "const" and -(1 << 24) < mask.detail < 0) or mask.op in ("xor", "sub")
    return user.op in _CARRYING_FIRST and user.args[0] is value


def _paths(user: Value, value: Value) -> list[Path]:
    paths = user.detail.arms if user.op == "phi" else [user.detail.entry, *user.detail.back_edges]
    return [path for arg, path in zip(user.args, paths, strict=False) if arg is value]


def _onward(route: Route, user: Value) -> Route:
    if user.op in ("zext", "sext", "trunc"):
        return Route(route.handed, user.bits > 32, route.returned)
    if user.op == "mark" and user.detail[0] == "as_size":
        return Route(user.detail[1:], route.widened, route.returned)
    if user.op == "mark":
        return Route(route.handed, route.widened, route.returned or user.detail[1])
    return route


class Flow:
    def __init__(self, program: Program) -> None:
        self._program = program

    def use(self, arrival: Arrival, route: Route, *, with_route: bool = True) -> Use:
        frame, name, sink = arrival.frame, arrival.name, arrival.sink
        if not frame.is_own and frame.entry().caller:
            name = frame.entry().function.name
        place, link = frame.own_place(arrival.instruction), arrival.link
        if sink is Sink.ARGUMENT and is_view(name):
            sink, link = Sink.INDEX, ""
        if not with_route:
            return Use(sink, name, place, link)
        returner = route.returned or (frame if arrival.sink is Sink.RETURN else None)
        return Use(
            sink,
            name,
            place,
            link,
            as_size=route.handed is not None and self._takes_size(*route.handed),
            widened=route.widened,
            returned=returner is not None and self._returns_size(returner),
        )

    def _takes_size(self, frame: Frame, call: Instruction, index: int) -> bool:
        if self._program.module.pointer_bits == 64:
            return call.widths[index] == 64
        twin = self._program.twin(frame, call)
        if twin is None or call.widths[index] != 32:
            return False
        # Structs are passed differently, which shifts the arguments after them.
        own, theirs = ([bits for bits in c.widths if bits > 0] for c in (call, twin))
        position = sum(bits > 0 for bits in call.widths[:index])
        return len(own) == len(theirs) and theirs[position] == 64

    def _returns_size(self, frame: Frame) -> bool:
        return (self._program.twin_function(frame) or frame.function).bits == 64

    def links(self, roots: Iterable[Trace], wanted: Iterable[str]) -> dict[str, tuple[Use, ...]]:
        """What becomes of the user's parameters, results and fields, and of the `wanted` links."""
        found: dict[str, list[Use]] = {}
        for trace in roots:
            for link, values in trace.sources.items():
                # Of results and fields it only matters whether they size an allocation.
                is_parameter = link.startswith("@") and link.rpartition(" ")[2].isdigit()
                uses = self._summarise(values, everything=is_parameter)
                if uses or is_parameter:
                    found.setdefault(link, []).extend(uses)
        pending = {*wanted, *(use.link for uses in found.values() for use in uses)}
        for _ in range(2 * _MAX_LINKS):
            library = {link: self._in_library(link) for link in sorted(pending - found.keys())}
            found |= {link: uses for link, uses in library.items() if uses is not None}
            pending = {use.link for uses in library.values() for use in uses or ()}
        found |= {link: [] for link in self._program.captures if link not in found}
        return {link: distinct(uses) for link, uses in found.items()}

    def _in_library(self, link: str) -> list[Use] | None:
        function = self._program.module.functions.get(link.partition(" ")[0])
        if function is None or not link.rpartition(" ")[2].isdigit():
            return None
        trace = self._program.trace(function)
        if trace is None or link not in trace.sources:
            return None
        return self._summarise(trace.sources[link], everything=True)

    def _summarise(self, values: Iterable[Value], *, everything: bool) -> list[Use]:
        firsts: dict[tuple[Sink, str], tuple[Arrival, Route]] = {}
        for value in values:
            for arrival, route in arrivals(value):
                if (
                    everything
                    or arrival.sink is Sink.ALLOCATION
                    or (arrival.link and arrival.sink is not Sink.STORE)
                ):
                    firsts.setdefault((arrival.sink, arrival.link), (arrival, route))
        return [self.use(*first, with_route=False) for first in firsts.values()]


def distinct(uses: Iterable[Use]) -> tuple[Use, ...]:
    """The first use of each kind."""
    firsts: dict[object, Use] = {}
    for use in uses:
        firsts.setdefault((use.sink, use.link, use.as_size, use.widened, use.returned), use)
    return tuple(firsts.values())
