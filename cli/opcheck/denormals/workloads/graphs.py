"""Where subnormals enter an ONNX graph: in its initializers, and at its nodes."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from opcheck.denormals import inputs
from opcheck.denormals.rules import DENORMAL_EXPOSURE
from opcheck.denormals.weights import judging
from opcheck.denormals.weights.formats import onnx as onnx_format
from opcheck.denormals.weights.tensors import Count
from opcheck.denormals.workloads.calls import MODEL_ENVIRONMENT, Call
from opcheck.denormals.workloads.feeds import Feed
from opcheck.errors import OpcheckError
from opcheck.process import Worker, WorkerLostError
from opcheck.report import Finding, Row, Table


def read_model(path: Path) -> tuple[onnx.ModelProto, list[Count]]:
    """The model without its external data, and its stored tensors that hold costly subnormals."""
    try:
        inputs.first_bytes(path)
        with inputs.reading():
            entries, _ = onnx_format.scan(path)
            model = onnx.load(path, format="protobuf", load_external_data=False)
    except OpcheckError as error:
        raise OpcheckError(f"{path}: {error}") from error
    counts = [entry for entry in entries if isinstance(entry, Count)]
    return model, [count for count in counts if count.subnormal and not judging.is_widened(count)]


def target(path: Path, feeds: list[Feed]) -> dict[str, Any]:
    return {"model": os.path.abspath(path), "inputs": list(map(dataclasses.asdict, feeds))}


def weight_findings(subject: str, stored: Sequence[Count], *, can_flush: bool) -> list[Finding]:
    fix = f"write a copy without them: opcheck scan-weights {shlex.quote(subject)} --flush-to OUT"
    if not can_flush:
        fix += ". Check the copy's outputs before you use it: flushing changes this model's result"
    return [dataclasses.replace(found, fix=fix) for found in judging.findings({subject: stored})]


def computed_subnormals(model: onnx.ModelProto, call: Call) -> dict[str, int]:
    """Runs the graph once, unoptimized, with every value as an output. Changes `model`."""
    listed = {output.name for output in model.graph.output}
    for node in model.graph.node:
        for name in node.output:
            if name and name not in listed:
                model.graph.output.add().name = name
    with Worker(
        "workloads.models", python=call.python, env=os.environ | MODEL_ENVIRONMENT
    ) as worker:
        try:
            reply = worker.ask(call.target, [model.SerializeToString()], timeout=call.timeout).body
        except WorkerLostError as lost:
            reply = {"failure": str(lost)}
    if "failure" in reply:
        raise OpcheckError(reply["failure"])
    return {name: count for name, count in reply["counts"].items() if count}


def first_nodes(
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
            tensor = (read or written)[0]
            rows.append(
                {
                    "node": node.name or f"#{index}",
                    "op": node.op_type,
                    "role": "reads" if read else "makes",
                    "tensor": tensor,
                    "count": held[tensor],
                }
            )
    return rows


def nodes_table(rows: list[Row]) -> Table:
    caption = "In graph order. Nodes that only take subnormals from an earlier node are left out."
    return Table("nodes", "First nodes that hold subnormals", tuple(rows), caption=caption)


def with_nodes(finding: Finding, nodes: list[Row]) -> Finding:
    """An instruction in ONNX Runtime means little to its user, so say where in the graph."""
    if finding.rule != DENORMAL_EXPOSURE.name:
        return finding
    first = nodes[0]
    detail = f"subnormals first appear at node {first['node']} ({first['op']})"
    evidence = {**finding.evidence, "nodes": [node["node"] for node in nodes]}
    return dataclasses.replace(finding, details=(*finding.details, detail), evidence=evidence)
