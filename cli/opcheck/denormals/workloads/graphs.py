"""Where subnormals enter an ONNX graph: in its initializers, and at its nodes."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from opcheck.denormals.rules import DENORMAL_EXPOSURE
from opcheck.denormals.weights.rules import SUBNORMAL_WEIGHTS
from opcheck.denormals.workloads.calls import Call
from opcheck.denormals.workloads.feeds import Feed
from opcheck.errors import OpcheckError
from opcheck.kernels.subnormals import count_subnormals
from opcheck.process import Worker, WorkerLostError
from opcheck.report import Finding, Row, Table

_COSTLY_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16)


def read_model(path: Path) -> onnx.ModelProto:
    """Without its external data."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise OpcheckError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise OpcheckError(f"{path} is not an ONNX model: {error}") from error
    if not model.graph.output:
        raise OpcheckError(f"{path} is not an ONNX model: it has no graph with outputs")
    return model


def target(path: Path, feeds: list[Feed]) -> dict[str, Any]:
    return {"model": os.path.abspath(path), "inputs": list(map(dataclasses.asdict, feeds))}


@dataclass(frozen=True)
class Holding:
    subnormal: int
    size: int


def _stored(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    yield from ((sparse.values.name, sparse.values) for sparse in graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                yield node.output[0], attribute.t
            for body in (attribute.g, *attribute.graphs):
                yield from _stored(body)


def stored_subnormals(model: onnx.ModelProto, path: Path) -> dict[str, Holding]:
    found = {}
    for name, tensor in _stored(model.graph):
        if tensor.data_type in _COSTLY_TYPES:
            # A copy, as reading external data would write it into the model.
            copy = onnx.TensorProto()
            copy.CopyFrom(tensor)
            try:
                values = onnx.numpy_helper.to_array(copy, str(path.parent))
            except Exception as error:  # onnx raises its own kinds, and numpy's.
                raise OpcheckError(f"{path}: cannot read the tensor {name!r}: {error}") from error
            if count := count_subnormals(values):
                found[name] = Holding(count, values.size)
    return found


def weight_findings(subject: str, stored: Mapping[str, Holding]) -> list[Finding]:
    return [
        Finding(
            rule=SUBNORMAL_WEIGHTS.name,
            severity=SUBNORMAL_WEIGHTS.severity,
            subject=f"{subject}: {name}",
            message=f"{name} holds {held.subnormal:,} subnormals among {held.size:,} values",
            fix=f"write a copy without them: opcheck scan-weights {subject} --flush-to OUT",
            evidence={"tensor": name, "count": held.subnormal, "size": held.size},
            group="initializers that hold subnormals",
            unit=subject,
        )
        for name, held in sorted(stored.items(), key=lambda item: -item[1].subnormal)
    ]


def computed_subnormals(model: onnx.ModelProto, call: Call) -> dict[str, Holding]:
    """Runs the graph once, unoptimized, with every value as an output. Changes `model`."""
    listed = {output.name for output in model.graph.output}
    for node in model.graph.node:
        for name in node.output:
            if name and name not in listed:
                model.graph.output.add().name = name
    with Worker("workloads.models", python=call.python) as worker:
        try:
            reply = worker.ask(call.target, [model.SerializeToString()], timeout=call.timeout).body
        except WorkerLostError as lost:
            reply = {"failure": str(lost)}
    if "failure" in reply:
        raise OpcheckError(reply["failure"])
    return {name: Holding(*counts) for name, counts in reply["counts"].items() if counts[0]}


def first_nodes(
    graph: onnx.GraphProto, stored: Mapping[str, Holding], computed: Mapping[str, Holding]
) -> list[Row]:
    """The nodes that read or make subnormals, and got none from an earlier node."""
    made = {name for node in graph.node if node.op_type != "Constant" for name in node.output}
    held = {**stored, **computed}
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
                    "count": held[tensor].subnormal,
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
