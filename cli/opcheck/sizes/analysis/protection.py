"""Whether a check, before or after an operation, covers each use of its result."""

from collections.abc import Callable

from opcheck.sizes.analysis.facts import Facts
from opcheck.sizes.analysis.flow import Flow, Route, arrivals, distinct
from opcheck.sizes.analysis.ranges import Ranges
from opcheck.sizes.analysis.traces import Arrival, Event
from opcheck.sizes.analysis.values import Path, Value, ancestry, unextended
from opcheck.sizes.records import SIZE_SINKS, Sink, Use

_COPIES = frozenset(("mark", "zext", "sext", "udiv", "sdiv"))


class Protection:
    def __init__(self, ranges: Ranges, flow: Flow) -> None:
        self._ranges = ranges
        self._flow = flow

    def unprotected(self, event: Event, fits: Callable[[Facts], bool]) -> tuple[Use, ...] | None:
        """The uses at which the result may be wrong. None if it is checked before all of them."""
        known: dict[tuple[Path, bool], bool] = {}

        def is_cleared(path: Path, thorough: bool = False) -> bool:
            if (path, thorough) not in known:
                facts = self._ranges.facts(path)
                quick = facts is None or fits(facts)
                known[path, thorough] = quick or (thorough and self._ranges.holds(path, fits))
            return known[path, thorough]

        if is_cleared(event.path):
            return None
        reached = list(arrivals(event.value, is_cleared))
        verified = any(self._verifies(arrival, event.value) for arrival, _ in reached)
        found: dict[object, tuple[Arrival, Route]] = {}
        cleared = False
        for arrival, route in reached:
            kind = (arrival.sink, arrival.link, route)
            if kind in found:
                continue
            # A result may be stored first and compared with the original afterwards.
            if (verified and arrival.sink in (Sink.STORE, Sink.COMPARISON)) or is_cleared(
                arrival.path, thorough=arrival.sink in SIZE_SINKS
            ):
                cleared = True
            else:
                found[kind] = arrival, route
        only_compared = all(arrival.sink is Sink.COMPARISON for arrival, _ in found.values())
        if only_compared and (cleared or len(reached) < sum(1 for _ in arrivals(event.value))):
            return None
        return distinct(self._flow.use(*use) for use in found.values())

    def _verifies(self, arrival: Arrival, result: Value) -> bool:
        if arrival.other is None or arrival.instruction.detail not in ("eq", "ne"):
            return False
        originals = {unextended(arg).key for arg in result.args}
        compared = (arrival.frame.names.get(name) for name in arrival.instruction.operands)
        return unextended(arrival.other).key in originals and any(
            value and result in ancestry(value, _COPIES, 8) for value in compared
        )
