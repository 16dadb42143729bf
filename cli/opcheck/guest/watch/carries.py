"""Finds, in a statement that updates a value, the operations that lead from its old value."""

import ast
from collections.abc import Iterator

from .sites import Carry

_LONGEST_PATH = 6


def carries(node: ast.AST) -> dict[ast.AST, Carry]:
    """In `a = 0.9 * a + b`, `*` carries the value on its right, and `+` on its left."""
    match node:
        case ast.AugAssign(target, _, value):
            return {node: Carry(0, _is_item(target), _mentions(value, _spelling(target)) > 0)}
        case ast.Assign([target], value) | ast.Call(ast.Attribute(target, "copy_"), [value]) if (
            path := _shortest_path(value, _spelling(target))
        ):
            carry = Carry(1, _is_item(target), _mentions(value, _spelling(target)) > 1)
            return {node: carry} | {step: carry._replace(side=side) for step, side in path}
    return {}


def _is_item(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript)


def _spelling(node: ast.AST) -> str:
    """The same for `x`, `x.data` and `x[:]`. Empty for what cannot be assigned to."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(whole, "data"):
            return _spelling(whole)
        case ast.Subscript(whole, index) if ast.unparse(index) in (":", "..."):
            return _spelling(whole)
        case ast.Attribute() | ast.Subscript():
            return ast.unparse(node)
    return ""


def _mentions(node: ast.AST, spelling: str) -> int:
    if spelling and _spelling(node) == spelling:
        return 1
    return sum(_mentions(child, spelling) for child in ast.iter_child_nodes(node))


def _operands(node: ast.AST) -> Iterator[tuple[ast.AST, int]]:
    match node:
        case ast.BinOp(left, _, right):
            yield from ((left, 0), (right, 1))
        case ast.Call(callee, arguments):
            if isinstance(callee, ast.Attribute):
                yield callee.value, 0
            # From the end, since `x.mul(k)` has one argument fewer here than `torch.mul(x, k)`.
            yield from ((each, index - len(arguments)) for index, each in enumerate(arguments[:2]))


def _shortest_path(value: ast.AST, spelling: str) -> list[tuple[ast.AST, int]]:
    level: list[tuple[ast.AST, list[tuple[ast.AST, int]]]] = [(value, [])]
    for _ in range(_LONGEST_PATH if spelling else 0):
        level = [
            (operand, [*path, (node, side)])
            for node, path in level
            for operand, side in _operands(node)
        ]
        for node, path in level:
            if _spelling(node) == spelling:
                return path
    return []
