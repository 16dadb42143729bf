"""Decides which suspects to report, now that the search has shown which of them matter."""

import math
from collections.abc import Iterator

from opcheck.dtypes.graph.measures import tolerance
from opcheck.dtypes.graph.network import NONE_KEPT, Kept, in_order
from opcheck.dtypes.graph.regions import upstream
from opcheck.dtypes.graph.search import KeepSearch
from opcheck.dtypes.graph.suspects import GraphDiagnosis, NodeHarm, Suspect
from opcheck.dtypes.graph.trials import Trials

_NEARBY = 6
"""How many steps before a bad result to look for whole numbers that merged."""
_TESTED_GROUPS = 6
"""Each group of suspects that is tested costs a run of the model."""
_LITTLE_HEADROOM = 2


def causes(trials: Trials, search: KeepSearch, kept: Kept | None) -> list[Suspect]:
    """The faults, or else the risks.

    Certain faults come first, then sums that depend on the runtime, then drift. Each of these is
    in the order of execution.
    """
    found, network = trials.diagnosis, trials.network
    guilty = {suspect.node: suspect for suspect in found.proven}
    if trials.worst(NONE_KEPT) > tolerance(network.dtype):
        needed = kept or network.narrow_nodes
        for group in _unproven_groups(found, needed)[:_TESTED_GROUPS]:
            if search.matters([suspect.node for suspect in group], needed):
                guilty |= {root.node: root for root in (_root(s, found) for s in group)}
        if not guilty:
            culprit = _largest_gain(found, needed)
            guilty[culprit.node] = culprit
    ranked = sorted(
        guilty.values(),
        key=lambda s: (not s.is_proven, s.harm is NodeHarm.SUM_OVERFLOWS, s.node.index),
    )
    return ranked or list(_risks(trials))


def _unproven_groups(found: GraphDiagnosis, kept: Kept) -> list[list[Suspect]]:
    """The suspects that have a kept node at or just before them, by pattern, the worst first."""
    groups: dict[tuple[str, str], list[Suspect]] = {}
    for suspect in sorted(found.suspects.values(), key=lambda suspect: -suspect.error):
        is_open = not suspect.harm.is_overflow and suspect.harm is not NodeHarm.NUMBERS_MERGE
        if is_open and not upstream([suspect.node], _NEARBY).isdisjoint(kept):
            groups.setdefault(suspect.node.pattern, []).append(suspect)
    return list(groups.values())


def _root(suspect: Suspect, found: GraphDiagnosis) -> Suspect:
    """Merged positions are only slightly off, and the harm shows later, as in a sine of them."""
    for node in in_order(upstream([suspect.node], _NEARBY)):
        earlier = found.suspects.get(node)
        if earlier and earlier.harm is NodeHarm.NUMBERS_MERGE:
            if not earlier.victim:
                earlier.victim, earlier.error = suspect.node, suspect.error
            return earlier
    return suspect


def _largest_gain(found: GraphDiagnosis, nodes: Kept) -> Suspect:
    node = max(in_order(nodes), key=lambda node: found.gains.get(node, 0))
    edge, error = node.results[0], math.sqrt(found.gains.get(node, 0))
    return Suspect(node, NodeHarm.ERROR_BUILDS_UP, edge, found.peaks.get(edge, 0), error=error)


def _risks(trials: Trials) -> Iterator[Suspect]:
    found = trials.diagnosis
    for node in found.near_limit(trials.network.dtype.largest / _LITTLE_HEADROOM):
        value, (total, terms) = found.largest(node), found.sums.get(node, (0, 0))
        harm = NodeHarm.SUM_AT_RISK if value == total else NodeHarm.RESULT_AT_RISK
        yield Suspect(node, harm, node.results[0], value, terms=terms)
