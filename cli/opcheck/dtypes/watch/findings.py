"""Chooses the findings of a watched run, with one for each fault."""

from collections.abc import Iterator
from dataclasses import replace

from opcheck.dtypes.watch import drifts, layers, mixes, training, values
from opcheck.dtypes.watch.observations import Observations
from opcheck.dtypes.watch.sources import SourceCache, step_at
from opcheck.guest.watch import records
from opcheck.guest.watch.records import LineRecord, SourceSpan
from opcheck.report import Finding, Key, Severity


def find_all(seen: Observations) -> list[Finding]:
    """Layers come first, then wrong results, then mixed dtypes. Lines are in source order."""
    sources = SourceCache()
    in_layers = list(layers.findings(seen, sources))
    layer_lines = {(f.location.path, f.location.line) for f in in_layers if f.location}
    wrong, mixed, taken = list[Finding](), list[Finding](), dict[SourceSpan, type]()
    for record, finding in _candidates(seen, sources):
        assert finding.location is not None
        if isinstance(record, records.LineOverflow):
            is_in_layer = (finding.location.path, finding.location.line) in layer_lines
            if is_in_layer or record.cause in taken:
                continue
        is_note = finding.severity is Severity.NOTE
        if not is_note and taken.setdefault(record.span, type(record)) is not type(record):
            continue
        (mixed if isinstance(record, records.Mix) else wrong).append(_for_the_user(record, finding))
    return in_layers + sorted(wrong, key=_source_order) + sorted(mixed, key=_source_order)


def _candidates(seen: Observations, sources: SourceCache) -> Iterator[tuple[LineRecord, Finding]]:
    """Where several checks fire on one operation, the first says it best."""
    excerpt = sources.excerpt
    for drift, count in seen.of(records.Drift).items():
        yield drift, drifts.finding(drift, count, excerpt(drift.span))
    for guard, count in seen.of(records.VanishedGuard).items():
        yield guard, values.guard(guard, count, excerpt(guard.span))
    overflows = list(values.harmful_overflows(seen))
    # A scalar such as -1e9 is no loss if all that it does is to mask.
    masks = {o.span for o in seen.of(records.LineOverflow) if o.fate in ("mask", "absorbed")}
    masks -= {overflow.span for overflow, _ in overflows}
    narrowed = {each.span for each in seen.events("narrowed")}
    for mix, count in seen.of(records.Mix).items():
        verdict = mixes.judge(mix, is_narrowed_again=mix.span in narrowed)
        if verdict and not (mix.lost and mix.span in masks):
            yield mix, mixes.finding(mix, count, verdict, excerpt(mix.span))
    for overflow, count in overflows:
        yield overflow, values.overflow(overflow, count, excerpt(overflow.span))
    for merged, count in seen.of(records.MergedValues).items():
        yield merged, values.merged(merged, count, excerpt(merged.span))
    for update, count in seen.of(records.AbsorbedUpdate).items():
        yield update, values.update(update, count, excerpt(update.span))
    for steps in training.stalled_optimizers(seen):
        yield steps, training.stalled(steps, excerpt(steps.span))
    for gradient, count in training.harmful_gradients(seen):
        yield gradient, training.gradient(gradient, count, excerpt(gradient.span))
    # These say where a NaN has come from, when nothing else does.
    for each, count in seen.of(records.LineOverflow).items():
        if each.fate == "also-wide" and not overflows and not seen.of(records.VanishedGuard):
            yield each, values.not_from_dtype(each, count, excerpt(each.span))


def _for_the_user(record: LineRecord, finding: Finding) -> Finding:
    """A user cannot edit an installed package, but can change what they pass to it."""
    if record.caller is None or finding.severity is Severity.NOTE:
        return finding
    step = step_at(record.caller, "your code calls the package here")
    narrow = str(finding.evidence["dtype"]).endswith("16")
    wide = (
        "float32" if narrow else "float64" if "float" in str(finding.evidence["dtype"]) else "wider"
    )
    fix = (
        f"pass {wide} values in your call at {step.location}. In the package itself: {finding.fix}"
    )
    return replace(finding, trace=(step, *finding.trace), fix=fix)


def _source_order(finding: Finding) -> tuple[str, int, int, Key]:
    assert finding.location is not None
    where = finding.location
    return where.path, where.line, where.column or 0, finding.key
