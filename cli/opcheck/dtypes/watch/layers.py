"""Words the faults of torch layers, and tabulates every layer's headroom and error."""

import math
import textwrap
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from opcheck.dtypes.run_rules import LAYER_DRIFT, OVERFLOW
from opcheck.dtypes.watch.observations import Observations
from opcheck.dtypes.watch.sources import excerpt_at, step_at
from opcheck.dtypes.watch.wording import number
from opcheck.guest.dtypes import DTYPES
from opcheck.guest.watch.layers.records import LayerAftermath, LayerFault, LayerMeasure, LayerName
from opcheck.plurals import counted
from opcheck.report import Finding, Key, Lines, Row, Table

_ROWS_OF_EACH_KIND = 3
_MOST_MODELS_PLOTTED = 6
_WRAPPER = """\
def keep_in_float32(layer):
    def cast(x, dtype):
        if isinstance(x, (tuple, list)):
            make = getattr(x, "_make", type(x))  # For a named tuple.
            return make(cast(item, dtype) for item in x)
        if isinstance(x, dict):
            return type(x)(**{{key: cast(x[key], dtype) for key in x}})
        is_float = torch.is_tensor(x) and x.is_floating_point()
        return x.to(dtype) if is_float else x
    {setup}
    def run(*args, **kwargs):
        args, kwargs = cast((args, kwargs), torch.float32)
        return cast(forward(*args, **kwargs), torch.{dtype})
    layer.forward = run
{calls}"""


def title(layer: LayerName) -> str:
    return layer.name or layer.model


def describe(layer: LayerName) -> str:
    return f"the layer '{layer.name}'" if layer.name else layer.model


def _full_name(layer: LayerName) -> str:
    return f"{layer.model}.{layer.name}".rstrip(".")


def _harmful(seen: Observations) -> Iterator[tuple[LayerFault, list[LayerAftermath]]]:
    """The faults that later layers do not always absorb, each with what followed from it."""
    aftermaths: dict[LayerName, list[LayerAftermath]] = {}
    for each in seen.of(LayerAftermath):
        aftermaths.setdefault(each.layer, []).append(each)
    for fault in seen.of(LayerFault):
        after = aftermaths.get(fault.layer, [])
        if not (after and all(each.is_absorbed for each in after)):
            yield fault, after


def findings(seen: Observations) -> Iterator[Finding]:
    """One for each line at fault, naming the first layer in which it was."""
    groups: dict[object, tuple[list[LayerFault], list[LayerAftermath]]] = {}
    explained: set[LayerName] = set()
    for fault, after in _harmful(seen):
        if fault.layer in explained:
            continue
        explained.update(name for each in after for name in each.also_faulty)
        layer = fault.layer
        cause = layer.model, layer.layer_class, fault.dtype, fault.overflows, fault.span
        faults, aftermaths = groups.setdefault(cause, ([], []))
        faults.append(fault)
        aftermaths += after
    return (_finding(*group) for group in groups.values())


def _finding(faults: list[LayerFault], after: list[LayerAftermath]) -> Finding:
    fault, layer = faults[0], faults[0].layer
    named = (*(name for a in after for name in a.also_faulty), *(each.layer for each in faults))
    others = [title(name) for name in dict.fromkeys(named) if name != layer]
    inheritors = max((each.inheritors for each in after), default=0)
    what = f"{fault.buffer} of {describe(layer)}" if fault.buffer else describe(layer)
    details = [_evidence(fault)]
    if fault.overflows:
        message = f"{what} overflows in {fault.dtype}"
        if fault.error < math.inf:
            details.append(f"the layer's result is finite, but {_percent(fault.error)} off")
    else:
        message = f"{what} is {_percent(fault.error)} off its float32 result in {fault.dtype}"
    if inheritors:
        details.append(f"the error is inherited by {counted(inheritors, 'later layer')}")
    if others:
        details.append(f"it recurs in {counted(len(others), 'more layer')}, first in {others[0]}")
    keep = list(dict.fromkeys(name for each in after for name in each.keep)) or [layer]
    rule = OVERFLOW if fault.overflows else LAYER_DRIFT
    where = excerpt_at(fault.span) if fault.span else None
    # The user's file, so that a baseline does not depend on where a library is installed.
    file = excerpt_at(own).location.path if (own := fault.caller or fault.span) else ""
    return Finding(
        rule=rule.name,
        severity=rule.severity,
        key=Key(file=file, scope=_full_name(layer), variant=fault.dtype),
        message=message,
        details=tuple(details),
        location=where.location if where else None,
        snippet=where.line if where else None,
        end=where.location.after(where.width) if where else None,
        trace=(step_at(fault.caller, "your code calls the model here"),) if fault.caller else (),
        fix=_fix(fault, keep, after),
        evidence={
            "layer": title(layer),
            "layer_class": layer.layer_class,
            "model": layer.model,
            "op": fault.op,
            "dtype": fault.dtype,
            "library": "torch",
            "got": fault.got,
            "want": fault.want,
            "error": fault.error,
            "inherited_by": inheritors,
            "also_in": others,
            "keep": list(map(title, keep)),
        },
    )


def _evidence(fault: LayerFault) -> str:
    where, got = f"in this {fault.layer.layer_class}", number(fault.got, 5)
    if fault.buffer:
        return f"{where}, finite inputs make it {got}, which shows only in evaluation"
    if fault.want is None:
        return f"{where}, finite inputs give {got}"
    return f"{where}, {fault.op} gives {got}, where {number(fault.want, 5)} is right"


def _percent(error: float) -> str:
    return f"{100 * error:,.0f}%" if error >= 0.1 else f"{100 * error:.2g}%"


def _fix(fault: LayerFault, keep: list[LayerName], after: Sequence[LayerAftermath]) -> str:
    model = fault.layer.model
    if not all(each.fits_again for each in after):
        if fault.under_autocast:
            return f"run {model} outside autocast: its result may not fit {fault.dtype}"
        return (
            f"run the whole {model} in float32, as its result may not fit {fault.dtype}:\n\n"
            "    model.float()  # and pass it float32 inputs"
        )
    setup = ["forward = layer.float().forward"]
    if any(each.shares_weights for each in after):
        setup = ["import copy  # It shares weights."]
        setup += ["forward = copy.deepcopy(layer).float().forward"]
    if fault.under_autocast:
        setup += [
            "device = next(model.parameters()).device.type",
            "forward = torch.autocast(device, enabled=False)(forward)",
        ]
    kind = fault.layer.layer_class
    # Other inputs may well break the other layers of a class that is faulty in itself.
    if len(keep) > 1 and {name.layer_class for name in keep} == {kind}:
        what = f"every {kind}"
        calls = (
            "for part in model.modules():\n"
            f'    if type(part).__name__ == "{kind}":\n'
            "        keep_in_float32(part)"
        )
    else:
        what = " and ".join(map(title, keep)) if len(keep) < 3 else f"these {len(keep)} layers"
        calls = "\n".join(f'keep_in_float32(model.get_submodule("{name.name}"))' for name in keep)
    code = _WRAPPER.format(setup="\n    ".join(setup), dtype=fault.dtype, calls=calls)
    why = "" if fault.layer in keep else ", within which the values become small again"
    advice = f"keep {what} in float32{why}. With your {model} as `model`:"
    return f"{advice}\n\n{textwrap.indent(code, '    ')}"


def measures(seen: Observations) -> list[LayerMeasure]:
    """The worst of each layer, in the order in which the layers first ran."""
    worst: dict[tuple[LayerName, str], LayerMeasure] = {}
    for each in seen.of(LayerMeasure):
        old = worst.get((each.layer, each.dtype), each)
        peak, error = max(old.peak, each.peak), max(old.error, each.error)
        worst[each.layer, each.dtype] = replace(each, peak=peak, error=error)
    return list(worst.values())


def _headroom(measure: LayerMeasure) -> float | None:
    return DTYPES[measure.output].largest / measure.peak if measure.peak > 0 else None


def _headroom_in_words(measure: LayerMeasure) -> str:
    headroom = _headroom(measure)
    if headroom is None or headroom >= 1000:
        return "ample"
    return "none" if headroom < 1 else f"{headroom:.3g}×"


def _worst_rows(layers: list[LayerMeasure], overflowing: Container[LayerName]) -> Iterator[Row]:
    # A layer that passes on the result of its last part has the same figures, and adds nothing.
    distinct = list({(m.peak, m.output): m for m in reversed(layers)}.values())
    tight = (m for m in distinct if _headroom_in_words(m) != "ample")
    chosen = (
        *sorted(tight, key=lambda m: -m.peak)[:_ROWS_OF_EACH_KIND],
        *sorted((m for m in layers if m.error), key=lambda m: -m.error)[:_ROWS_OF_EACH_KIND],
    )
    models, dtypes = {m.layer.model for m in layers}, {m.dtype for m in layers}
    for m in dict.fromkeys(chosen):
        headroom = "none" if m.layer in overflowing else _headroom_in_words(m)
        yield {
            "layer": _full_name(m.layer) if len(models) > 1 else title(m.layer),
            **({"dtype": m.dtype} if len(dtypes) > 1 else {}),
            "largest_output": f"{m.peak:,.0f}" if 100 <= m.peak < 1e7 else f"{m.peak:.3g}",
            "headroom": headroom,
            "error": "overflows" if headroom == "none" else _percent(m.error),
        }


def tables(seen: Observations) -> Iterator[Table]:
    layers = measures(seen)
    overflowing = {fault.layer for fault, _ in _harmful(seen) if fault.overflows}
    dtypes = " and ".join(sorted({m.dtype for m in layers}))
    yield Table(
        "layers",
        f"Layers with the least headroom or the most error, in {dtypes}",
        tuple(_worst_rows(layers, overflowing)),
        caption="Headroom: how far the output could grow and still fit. Error: against float32.",
    )
    by_model: dict[str, list[Row]] = {}
    for m in layers:
        rows = by_model.setdefault(model := f"{m.layer.model} {m.dtype}", [])
        place: Row = {"model": model, "depth": len(rows) + 1, "layer": title(m.layer)}
        rows.append({**place, "largest": m.peak, "headroom": _headroom(m), "error": m.error})
    largest = sorted(by_model.values(), key=len, reverse=True)[:_MOST_MODELS_PLOTTED]
    yield Table("all_layers", "Every layer", tuple(chain(*by_model.values())), detail=True)
    for column in ("headroom", "error"):
        points = tuple(row for rows in largest for row in rows if row[column])
        chart = Lines(x="depth", y=column, series="model", log_y=True)
        yield Table(f"layer_{column}", f"The layers' {column}", points, chart, detail=True)
