"""Words the study of an ONNX model as a report."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opcheck.dtypes.graph.measures import tolerance
from opcheck.dtypes.graph.network import NONE_KEPT, Edge, Kept, OnnxNode, in_order, reachable
from opcheck.dtypes.graph.regions import downstream
from opcheck.dtypes.graph.suspects import NodeHarm, Suspect
from opcheck.dtypes.graph.trials import Trials
from opcheck.dtypes.run_rules import LAYER_DRIFT, LOSSY_CAST, OVERFLOW
from opcheck.guest.dtypes import DType
from opcheck.plurals import counted
from opcheck.report import (
    Extent,
    Finding,
    Key,
    Origin,
    Report,
    Row,
    Severity,
    Step,
    Table,
    Unchecked,
    display_path,
)

_WORDING = {
    NodeHarm.RESULT_OVERFLOWS: (OVERFLOW, "{op} overflows {dtype}"),
    NodeHarm.SUM_OVERFLOWS: (OVERFLOW, "The sum inside {op} overflows {dtype}"),
    NodeHarm.NOT_FINITE: (OVERFLOW, "{op} gives infinity or NaN in {dtype}"),
    NodeHarm.CAST_OVERFLOWS: (LOSSY_CAST, "The cast to {dtype} makes finite values infinite"),
    NodeHarm.CONSTANT_CHANGES: (LOSSY_CAST, "{op} uses a constant that {dtype} cannot hold"),
    NodeHarm.NUMBERS_MERGE: (LOSSY_CAST, "The cast to {dtype} merges distinct whole numbers"),
    NodeHarm.RESULT_UNDERFLOWS: (LAYER_DRIFT, "{op} underflows {dtype}"),
    NodeHarm.INTEGERS_CHANGE: (LAYER_DRIFT, "{op} gives other indices or decisions in {dtype}"),
    NodeHarm.ERROR_GROWS: (LAYER_DRIFT, "{op} magnifies the rounding of its {dtype} inputs"),
    NodeHarm.ERROR_BUILDS_UP: (LAYER_DRIFT, "Rounding to {dtype} builds up, most of all in {op}"),
    NodeHarm.RESULT_AT_RISK: (OVERFLOW, "{op} comes close to overflowing {dtype}"),
    NodeHarm.SUM_AT_RISK: (OVERFLOW, "The sum inside {op} may overflow {dtype}"),
}
_LISTED_OUTPUTS = 6
_LISTED_PEAKS = 10


@dataclass(frozen=True)
class GraphStudy:
    trials: Trials
    causes: Sequence[Suspect]
    """The first cause first."""
    kept: Kept | None
    """None if there was no search, or if it found nothing."""
    has_generated_inputs: bool
    convert_to: Path | None
    refusal: str
    """Why the converted model was not written."""

    @property
    def is_faulty(self) -> bool:
        return any(not cause.harm.is_risk for cause in self.causes)

    @property
    def is_written(self) -> bool:
        return bool(self.convert_to and not self.refusal)


def to_report(model: Path, study: GraphStudy, notices: Sequence[str]) -> Report:
    unit = Key(file=display_path(model), variant=study.trials.network.dtype.name)
    gaps = [Unchecked(Key(file=unit.file, code=what), why) for what, why in _gaps(study.trials)]
    unwritten = Unchecked(str(study.convert_to), f"not written: {study.refusal}")
    return Report(
        command="dtype-audit",
        findings=tuple(_finding(cause, study, unit) for cause in study.causes),
        tables=tuple(table for table in _tables(study) if table.rows),
        unchecked=(*gaps, unwritten) if study.refusal else tuple(gaps),
        extent=Extent(checked=() if gaps else (unit,), searched=()),
        notices=(_scope(study.trials), *notices),
        conclusion=" ".join(_conclusion(study, is_complete=not gaps)),
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _percent(error: float) -> str:
    return f"{100 * error:,.0f}%" if error >= 0.1 else f"{100 * error:.2g}%"


def _headroom(value: float, dtype: DType) -> float:
    return dtype.largest / value if value else math.inf


def _scope(trials: Trials) -> str:
    network, dtype = trials.network, trials.network.dtype.name
    nodes = f"{len(network.narrow_nodes):,} of {counted(len(network.nodes), 'node')}"
    samples = counted(len(trials.samples), "sample")
    if network.is_mixed:
        return f"The model is audited as it stands, with {nodes} in {dtype}, on {samples}."
    return f"Emulated {dtype} in {nodes}, as a converter would set them, on {samples}."


def _gaps(trials: Trials) -> Iterator[tuple[str, str]]:
    """Each part of the model that could not be checked, and why."""
    network, ran = trials.network, trials.diagnosis.gains
    for node in network.nodes:
        if node.failure:
            later = len(reachable([node], OnnxNode.readers)) - 1
            also = f". The {counted(later, 'node')} after it could not run either" if later else ""
            yield node.name, f"{node.op} cannot run on the CPU: {node.failure}{also}"
        for name, body in node.bodies.items() if node in ran else ():
            computing = [n for n in body.nodes if n.narrow and n.computes]
            if computing and not any(inner in ran for inner in computing):
                skipped = counted(len(body.nodes), "node")
                yield f"{node.name}/{name}", f"no sample ran its {skipped}: add one that does"
    if not network.narrow_nodes and all(node.is_runnable for node in network.nodes):
        yield "", f"no node has float32 values that a converter would make {network.dtype.name}"
    for edge, sample in trials.not_finite.items():
        yield edge.name, f"float32 itself gives NaN or infinity{f' for {sample}' if sample else ''}"


def _finding(cause: Suspect, study: GraphStudy, unit: Key) -> Finding:
    rule, wording = _WORDING[cause.harm]
    node, dtype = cause.node, study.trials.network.dtype
    message = wording.format(op=node.op, dtype=dtype.name)
    alike = next(c for c in study.causes if (c.harm, c.node.op) == (cause.harm, node.op))
    if node.pattern != alike.node.pattern:  # Another kind of block, and so another group.
        message += f" at {node.pattern[0]}"
    details, inheritors = _details(cause, dtype), len(downstream([node])) - 1
    if len(study.trials.samples) > 1 and cause.sample:
        details.append(f"worst in {cause.sample}")
    if inheritors and not cause.harm.is_risk:
        details.append(f"{counted(inheritors, 'later node')} can inherit the error")
    trace: tuple[Step, ...] = ()
    if victim := cause.victim:
        state = f"{_percent(cause.error)} off" if math.isfinite(cause.error) else "infinite or NaN"
        trace = (Step(None, f"the result of {victim.name} ({victim.op}) is then {state}"),)
    return Finding(
        rule=rule.name,
        severity=Severity.NOTE if cause.harm.is_risk else rule.severity,
        key=replace(unit, code=node.name),
        message=message,
        details=tuple(details),
        fix=_fix(study),
        trace=trace,
        evidence={
            **_label(node),
            "tensor": cause.edge.name,
            "dtype": dtype.name,
            "value": cause.value,
            "headroom": _headroom(cause.value, dtype),
            "error": cause.error,
            "inherited_by": inheritors,
        },
        group=message,
        origin=Origin(unit),
    )


def _label(node: OnnxNode) -> Row:
    return {"node": node.name, "op": node.op}


def _details(cause: Suspect, dtype: DType) -> list[str]:
    value, error, tensor = _number(cause.value), _percent(cause.error), cause.edge.name
    beyond = f"{dtype.name} ends at {_number(dtype.largest)}"
    beyond += f" (headroom {_headroom(cause.value, dtype):.2g}×)"
    match cause.harm:
        case NodeHarm.RESULT_OVERFLOWS | NodeHarm.RESULT_AT_RISK:
            return [f"its result reaches {value}, and {beyond}"]
        case NodeHarm.CAST_OVERFLOWS:
            return [f"{tensor} reaches {value}, and {beyond}"]
        case NodeHarm.SUM_OVERFLOWS | NodeHarm.SUM_AT_RISK:
            part = "count" if cause.value == cause.terms else "sum"
            return [
                f"over {counted(cause.terms, 'value')}, the {part} reaches {value}, and {beyond}",
                "the result fits, so a runtime that sums in float32 is not affected",
            ]
        case NodeHarm.NOT_FINITE:
            return [f"in float32 it reaches only {value}: an operand, such as a divisor, is lost"]
        case NodeHarm.CONSTANT_CHANGES:
            stored = dtype.round(min(max(cause.value, dtype.smallest), dtype.largest))
            return [f"{tensor} holds {value}, which becomes {_number(stored)}"]
        case NodeHarm.NUMBERS_MERGE:
            numbers = f"{cause.terms:,} whole numbers up to {value}"
            return [f"{tensor} holds {numbers}, and {cause.distinct:,} stay distinct"]
        case NodeHarm.RESULT_UNDERFLOWS:
            normal = f"{dtype.name} loses digits below {_number(dtype.smallest_normal)}"
            return [f"its result is at most {value}, and {normal}: it is {error} off"]
        case NodeHarm.INTEGERS_CHANGE:
            return [f"{error} of its results differ from those in float32"]
        case NodeHarm.ERROR_GROWS:
            return [f"its result, which reaches {value}, is {error} off, far more than its inputs"]
        case NodeHarm.ERROR_BUILDS_UP:
            return [f"no single step is far off, but this node adds {error}"]


def _fix(study: GraphStudy) -> str:
    if study.kept is None and study.is_faulty:
        return "keep it in float32, and export the model with float32 inputs and outputs"
    if study.is_written:
        return f"use {study.convert_to}, which keeps it in float32"
    return "keep it and its readers in float32, as --convert-to OUT.onnx does"


def _tables(study: GraphStudy) -> Iterator[Table]:
    yield _outputs(study.trials, study.kept)
    network, largest = study.trials.network, study.trials.diagnosis.largest
    ranked = sorted((n for n in network.nodes if n.computes and largest(n)), key=largest)
    one_a_block = {node.pattern: node for node in ranked}.values()
    peaks = [
        {**_label(node), "value": largest(node), "headroom": network.dtype.largest / largest(node)}
        for node in sorted(one_a_block, key=largest, reverse=True)[:_LISTED_PEAKS]
    ]
    yield Table("headroom", "Largest values", tuple(peaks), detail=True)
    kept = tuple(map(_label, in_order(study.kept or ())))
    yield Table("kept", "Nodes to keep in float32", kept, detail=True)


def _outputs(trials: Trials, kept: Kept | None) -> Table:
    errors, limit = trials.errors(NONE_KEPT), tolerance(trials.network.dtype)
    rows: list[Row] = []
    for edge, error in sorted(errors.items(), key=lambda item: -item[1]):
        mixed = {} if kept is None else {"mixed_error": trials.errors(kept)[edge]}
        verdict = "ok" if error <= limit else "too far off"
        rows.append({"output": edge.name, "error": error, **mixed, "verdict": verdict})
    caption = f"Relative to float32, in the worst sample. Up to {limit:.2g} ({limit:.0%}) passes."
    if kept is not None:
        caption += " The mixed error is with the kept nodes in float32."
    # The conclusion gives the worst output, which is enough unless some of a few are off.
    is_shown = 1 < len(rows) <= _LISTED_OUTPUTS and trials.worst(NONE_KEPT) > limit
    title = f"Error of each output in {trials.network.dtype.name}"
    return Table("outputs", title, tuple(rows), caption=caption, detail=not is_shown)


def _conclusion(study: GraphStudy, *, is_complete: bool) -> Iterator[str]:
    network, dtype = study.trials.network, study.trials.network.dtype.name
    if not network.narrow_nodes:
        return
    if errors := study.trials.errors(NONE_KEPT):
        yield f"In {dtype}, {_worst_output(errors)}."
    if study.kept and (study.is_faulty or study.is_written):
        ops = [op for op, _ in Counter(node.op for node in in_order(study.kept)).most_common(3)]
        kept = f"{len(study.kept):,} of {counted(len(network.nodes), 'node')}"
        kept += f" (most often {', '.join(ops)})" if len(study.kept) > 9 else ""
        error = _percent(study.trials.worst(study.kept))
        yield f"With {kept} kept in float32, the error is {error}."
    can_convert = study.kept if study.is_faulty else not network.is_mixed
    if study.is_written:
        yield f"Wrote {study.convert_to}."
    elif can_convert and is_complete and not study.convert_to:
        which = "that model" if study.is_faulty else f"the {dtype} model"
        yield f"Add --convert-to OUT.onnx to write {which}."
    if study.has_generated_inputs:
        yield "The inputs were generated, and real ones may differ: add --input."


def _worst_output(errors: dict[Edge, float]) -> str:
    edge, error = max(errors.items(), key=lambda item: item[1])
    name = repr(edge.name)
    subject = f"the output {name}" if len(errors) == 1 else f"the worst output, {name},"
    if not math.isfinite(error):
        return f"{subject} has infinities, NaNs or the wrong shape"
    if "float" in edge.type or "double" in edge.type:
        return f"{subject} is {_percent(error)} off its float32 value"
    return f"{subject} differs from float32 in {_percent(error)} of its values"
