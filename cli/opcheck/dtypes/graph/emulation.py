"""Emulates 16-bit storage: each node computes in float32, and its operands and results round."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcheck.dtypes.graph import measures
from opcheck.dtypes.graph.network import FLOAT32, Data, Edge, Kept, Network, OnnxNode
from opcheck.dtypes.graph.operators import MEANS, MOVES
from opcheck.dtypes.graph.sessions import NodeSessions, in_chunks, rounded
from opcheck.dtypes.graph.walking import GraphWalk
from opcheck.guest.dtypes import DType

LONG_SUM = 4096
"""A sum of this many terms is emulated in 16 bits. Over a shorter row, as in a layer norm,
runtimes mostly sum in float32, so an overflow there is only a risk."""


def inner_sum(node: OnnxNode, operand: Data, result: Data) -> tuple[Data, int] | None:
    """The sum that a mean or a norm forms on the way to `result`, and how many terms it has.

    ONNX does not say how wide that sum is, and some runtimes hold it in the tensor's own dtype.
    """
    if node.op not in MEANS and node.op != "ReduceL2":
        return None
    terms = operand.size // max(result.size, 1)
    return np.asarray(result * (np.float64(terms) if node.op in MEANS else result)), terms


def stored_constant(values: Data, dtype: DType, held_as: Any) -> Data:
    """Clamped and rounded to `dtype`, in an array of the numpy dtype `held_as`."""
    return in_chunks(lambda part: rounded(measures.clamped(part, dtype), dtype), values, held_as)


class Emulator:
    """Runs single nodes, and remembers the rounded weights."""

    def __init__(self, network: Network, sessions: NodeSessions) -> None:
        self.network = network
        self.sessions = sessions
        self._constants: dict[Edge, Data] = {}

    def read(self, node: OnnxNode, edge: Edge, data: Data, kept: Kept) -> Data:
        """`data` as the node gets it."""
        dtype = node.dtype(edge, kept)
        if dtype is FLOAT32 or dtype is edge.dtype(kept):
            return data
        return rounded(data, dtype) if edge.constant is None else self._constant(edge, dtype)

    def compute(self, node: OnnxNode, inputs: Sequence[Data], kept: Kept) -> list[Data]:
        if node in kept or not node.narrow:
            return self.sessions.run(node, inputs)
        pairs = zip(node.inputs, inputs, strict=True)
        operands = [edge and self.read(node, edge, data, kept) for edge, data in pairs]
        results = self.sessions.run(node, operands)
        if node.op in MOVES:
            return results
        return [
            self._store(node, operands, data, node.narrow[edge]) if edge in node.narrow else data
            for edge, data in zip(node.results, results, strict=True)
        ]

    def _store(self, node: OnnxNode, operands: list[Data], result: Data, dtype: DType) -> Data:
        if node.op == "ConstantOfShape":
            result = measures.clamped(result, dtype)
        elif operands and (inner := inner_sum(node, operands[0], result)) and inner[1] >= LONG_SUM:
            total, terms = inner
            result = np.where(np.abs(total) > dtype.largest, result * np.float32(np.inf), result)
            if node.op in MEANS and terms > dtype.largest:  # The divisor overflows.
                result = np.asarray(result / np.float32(np.inf))
        return rounded(result, dtype)

    def _constant(self, edge: Edge, dtype: DType) -> Data:
        if edge in self._constants:
            return self._constants[edge]
        stored = stored_constant(edge.constant, dtype, np.float32)
        # A mixed model's weights already take twice their size in the file.
        if not self.network.is_mixed or stored.size <= measures.CHUNK_ELEMENTS:
            self._constants[edge] = stored
        return stored

    def forget_weights(self) -> None:
        self._constants.clear()


class EmulatedWalk(GraphWalk[Data]):
    """The model as it would run with the `kept` nodes in float32."""

    def __init__(self, emulator: Emulator, kept: Kept, max_steps: float = math.inf) -> None:
        super().__init__(emulator.network, max_steps)
        self._emulator = emulator
        self._kept = kept

    def given(self, edge: Edge, data: Data) -> Data:
        return data

    def compute(self, node: OnnxNode, inputs: list[Data]) -> list[Data]:
        return self._emulator.compute(node, inputs, self._kept)

    def hand_over(self, node: OnnxNode, edge: Edge, value: Data) -> Data:
        if edge.producer is node:
            return rounded(value, node.dtype(edge, self._kept))
        return self._emulator.read(node, edge, value, self._kept)

    def combine(self, function: Callable[[list[Data]], Data], values: Sequence[Data]) -> Data:
        return function(list(values))

    def peek(self, value: Data) -> Data:
        return value
