"""Where subnormals enter an ONNX graph: in its initializers, and at its nodes."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from opcheck import inputs
from opcheck.denormals.rules import FLUSH_CHANGES_RESULT
from opcheck.denormals.weights import judging
from opcheck.denormals.weights.formats import onnx as onnx_format
from opcheck.denormals.weights.tensors import Count
from opcheck.denormals.workloads.callables import CallWorkload
from opcheck.denormals.workloads.judging.answers import Answer
from opcheck.errors import OpcheckError
from opcheck.process import Worker
from opcheck.report import Finding, Key, Row, Severity, Table

_TITLE = "First nodes that hold subnormals"
_CAPTION = "In graph order. Nodes that only take subnormals from an earlier node are left out."


def read_model(path: Path) -> tuple[onnx.ModelProto, list[Count]]:
    """The model without its external data, and its stored tensors that hold costly subnormals."""
    try:
        with inputs.reading():
            entries = list(onnx_format.scan(path))
            model = onnx.load(path, format="protobuf", load_external_data=False)
    except OpcheckError as error:
        raise OpcheckError(f"{path}: {error}") from error
    counts = [entry for entry in entries if isinstance(entry, Count)]
    return model, [count for count in counts if count.subnormal and not judging.is_widened(count)]


def judge_weights(subject: Key, stored: Sequence[Count], answers: Sequence[Answer]) -> Answer:
    quoted = shlex.quote(subject.file)
    fix = f"zero them in a copy: opcheck scan-weights {quoted} --flush-to OUT"
    alarms = {f.rule for answer in answers for f in answer.findings if f.severity != Severity.NOTE}
    if FLUSH_CHANGES_RESULT.name in alarms:
        fix += ". Check the copy's outputs before you use it: flushing changes this model's result"
    findings = [replace(found, fix=fix) for found in judging.findings({subject.file: stored})]
    return Answer(subject, findings=findings, is_settled=True)


def locate_nodes(
    model: onnx.ModelProto, stored: Sequence[Count], call: CallWorkload, exposure: Answer
) -> Answer:
    """Also names the nodes in `exposure`'s findings, and adds every tensor to the outputs."""
    listed = {"", *(output.name for output in model.graph.output)}
    for name in (name for node in model.graph.node for name in node.output if name not in listed):
        model.graph.output.add().name = name
    try:
        with Worker("workloads.models", python=call.python) as worker:
            reply = worker.ask(call.target, [model.SerializeToString()], timeout=call.timeout).body
    except OpcheckError as error:
        reply = {"failure": str(error)}
    answer = Answer(call.subject, "nodes")
    if "failure" in reply:
        answer.not_checked(reply["failure"])
    elif rows := _first_nodes(model.graph, stored, reply["counts"]):
        exposure.findings = [_with_nodes(finding, rows) for finding in exposure.findings]
        answer.tables.append(Table("nodes", _TITLE, tuple(rows), caption=_CAPTION))
    return answer


def _first_nodes(
    graph: onnx.GraphProto, stored: Sequence[Count], computed: Mapping[str, int]
) -> list[Row]:
    """The nodes that read or make subnormals, and got none from an earlier node."""
    made = {name for node in graph.node if node.op_type != "Constant" for name in node.output}
    held = {**{count.name: count.subnormal for count in stored}, **computed}
    rows: list[Row] = []
    for index, node in enumerate(graph.node):
        read = [name for name in node.input if name in held]
        written = [name for name in node.output if name in held]
        if node.op_type != "Constant" and (read or written) and made.isdisjoint(read):
            role, tensor = ("reads", read[0]) if read else ("makes", written[0])
            place = {"node": node.name or f"#{index}", "op": node.op_type}
            rows.append({**place, "role": role, "tensor": tensor, "count": held[tensor]})
    return rows


def _with_nodes(finding: Finding, nodes: list[Row]) -> Finding:
    """Add the graph's nodes to an exposure, whose address in ONNX Runtime helps no user."""
    first = nodes[0]
    detail = f"subnormals first appear at node {first['node']} ({first['op']})"
    evidence = {**finding.evidence, "nodes": [node["node"] for node in nodes]}
    return replace(finding, details=(*finding.details, detail), evidence=evidence)
