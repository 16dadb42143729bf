"""What a function that checks its arguments lets through, at one of its calls."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opcheck.sizes.linking.estimates import ANY, Estimate, least
from opcheck.sizes.linking.functions import FunctionSummaries
from opcheck.sizes.summaries import Slot, SlotKind, Term

_Given = Mapping[Slot, Estimate]


class CheckerLimits:
    def __init__(
        self, project: FunctionSummaries, evaluate: Callable[[Term, str, _Given], Estimate]
    ) -> None:
        """`evaluate` takes a term, the function that it is in, and that function's arguments."""
        self._project = project
        self._evaluate = evaluate
        self._known: dict[tuple[object, ...], Estimate] = {}

    def of(self, slot: Slot, arguments: Sequence[Estimate]) -> Estimate:
        """For a check such as `in_range(n, 0, 99)` or `too_large(n, sizeof(float))`.

        The `arguments` that are not constants are 0.
        """
        constants = {index: each for index, each in enumerate(arguments) if each.bound > 1}
        given = {Slot(SlotKind.PARAMETER, slot.owner, i): each for i, each in constants.items()}
        limit = self._accepted(slot, given)
        factors = []
        for factor in limit.factors:
            scales = (
                constant.bound
                for index, constant in constants.items()
                for other in self._accepted(slot._replace(position=index), {}).factors
                if other.test == factor.test and not other.positions & factor.positions
            )
            factors.append(factor._replace(most=factor.most // math.prod(scales)))
        return replace(limit, factors=frozenset()).tested(factors)

    def _accepted(self, slot: Slot, given: _Given) -> Estimate:
        key = (slot, *given.items())
        if key not in self._known:
            self._known[key] = Estimate(ANY, ANY)  # This also stops recursion.
            for writer in self._project.writers(slot)[:1]:
                limit = writer.assignment.term
                checks = (self._evaluate(check, writer.owner, given) for check in limit.args)
                own = Estimate(limit.most, limit.most).tested(limit.factors)
                self._known[key] = least((own, *checks))
        return self._known[key]
