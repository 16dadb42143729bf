"""Chooses the findings of a watched run, with one for each fault."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from opcheck.dtypes.watch import drifts, layers, mixes, training, values
from opcheck.dtypes.watch.observations import Observations
from opcheck.dtypes.watch.sources import Sighting, step_at
from opcheck.guest.watch import records
from opcheck.guest.watch.records import LineRecord, SourceSpan
from opcheck.report import Finding, Key, Severity

_Worded = Iterator[tuple[LineRecord, Finding]]


def find_all(seen: Observations) -> list[Finding]:
    """Layers come first, then wrong results, then mixed dtypes. Lines are in source order."""
    in_layers = list(layers.findings(seen))
    layer_lines = {(f.location.path, f.location.line) for f in in_layers if f.location}
    wrong, mixed, taken = list[Finding](), list[Finding](), dict[SourceSpan, type]()
    for record, finding in _candidates(seen):
        is_in_layer = _source_order(finding)[:2] in layer_lines
        if isinstance(record, records.LineOverflow) and (is_in_layer or record.cause in taken):
            continue
        is_note = finding.severity is Severity.NOTE
        if not is_note and taken.setdefault(record.span, type(record)) is not type(record):
            continue
        (mixed if isinstance(record, records.Mix) else wrong).append(_for_the_user(record, finding))
    return in_layers + sorted(wrong, key=_source_order) + sorted(mixed, key=_source_order)


def _candidates(seen: Observations) -> _Worded:
    """Where several checks fire on one operation, the first says it best."""
    guards, every_overflow = seen.of(records.VanishedGuard), seen.of(records.LineOverflow)
    yield from _worded(drifts.finding, seen.of(records.Drift).items())
    yield from _worded(values.guard, guards.items())
    overflows = list(values.harmful_overflows(seen))
    # A scalar such as -1e9 is no loss if all that it does is to mask.
    masks = {each.span for each in every_overflow if each.fate in ("mask", "absorbed")}
    masks -= {overflow.span for overflow, _ in overflows}
    narrowed = {each.span for each in seen.events("narrowed")}
    for mix, count in seen.of(records.Mix).items():
        verdict = mixes.judge(mix, is_narrowed_again=mix.span in narrowed)
        if verdict and (mix.lost_side is None or mix.span not in masks):
            yield mix, mixes.finding(Sighting(mix, count), verdict)
    yield from _worded(values.overflow, overflows)
    yield from _worded(values.merged, seen.of(records.MergedValues).items())
    yield from _worded(values.update, seen.of(records.AbsorbedUpdate).items())
    yield from _worded(training.stalled, training.stalled_optimizers(seen))
    yield from _worded(training.statistic, training.stalled_statistics(seen))
    yield from _worded(training.gradient, training.harmful_gradients(seen))
    if not (overflows or guards):  # These say where a NaN has come from, when nothing else does.
        also_wide = (each for each in every_overflow.items() if each[0].fate == "also-wide")
        yield from _worded(values.not_from_dtype, also_wide)


def _worded(word: Callable[[Any], Finding], counts: Iterable[tuple[Any, int]]) -> _Worded:
    return ((record, word(Sighting(record, count))) for record, count in counts)


def _for_the_user(record: LineRecord, finding: Finding) -> Finding:
    """A user cannot edit an installed package, but can change what they pass to it."""
    if record.caller is None or finding.severity is Severity.NOTE:
        return finding
    step = step_at(record.caller, "your code calls the package here")
    dtype = str(finding.evidence["dtype"])
    wide = "wider" if "float" not in dtype else "float32" if dtype.endswith("16") else "float64"
    fix = f"pass {wide} values in your call at {step.location}. "
    fix += f"In the package itself: {finding.fix}"
    return replace(finding, trace=(step, *finding.trace), fix=fix)


def _source_order(finding: Finding) -> tuple[str, int, int, Key]:
    assert finding.location is not None
    where = finding.location
    return where.path, where.line, where.column or 0, finding.key
