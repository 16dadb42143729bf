"""Puts hooks around the arithmetic and the calls of a syntax tree.

With `T` for the hooks, `a + b` becomes

    a + b if OFF or EXPRESSION in IDLE else T.operands(SITE, a, b)(T.take() + T.take())

`operands` looks at the values, sets them aside for `take`, and returns a function that looks at the
result and returns it. So the operation itself stays in the program's frame, at its own position,
with no new reference to its operands and no new variable: tracebacks, warnings and numpy's reuse of
temporaries are as before.

A function may be saved by marshal, dill or cloudpickle, and loaded where opcheck is absent. So OFF
is something that every Python has, and that is true there: `__build_class__.__module__`.
"""

import ast
import builtins
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from .carries import carries
from .records import SourceSpan
from .sites import Carry, expression_key, site_key
from .switch import HOOKS, IDLE, SWITCH

OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("+", "add"),
    ast.Sub: ("-", "sub"),
    ast.Mult: ("*", "mul"),
    ast.Div: ("/", "truediv"),
    ast.MatMult: ("@", "matmul"),
    ast.Pow: ("**", "pow"),
}
"""Each one's symbol, and its name in the module `operator`."""
# Calls that are common and never compute with arrays. Leaving them alone saves time.
_PLAIN_BUILTINS = frozenset(vars(builtins)) - {"sum", "abs", "pow"}
_PLAIN_METHODS = frozenset({*dir(str), *dir(list), *dir(dict)} - {"copy", "sort"}) | {
    *("item", "tolist", "size", "dim", "numel", "backward", "zero_grad")
}
_NEVER_NUMBERS = (ast.JoinedStr, ast.Dict, ast.Set, ast.ListComp)
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Annotations may be kept as text, and patterns allow no calls.
_UNTOUCHED_FIELDS = {"annotation", "returns", "pattern", "type_params"}
# Each scope inside a watched expression doubles the code within it.
_MOST_NESTED_SCOPES = 8

N = TypeVar("N", bound=ast.AST)
SiteOf = Callable[[Any, str], ast.expr]


def rewrite(tree: ast.Module, path: str) -> ast.Module | None:
    """A copy of `tree` with hooks, or None if there is nothing to hook."""
    rewriter = _Rewriter(tree, path)
    hooked = rewriter.visit(tree)
    return hooked if rewriter.expressions else None


def _at(place: Any, node: N) -> N:
    return ast.copy_location(node, place)


def _hook(place: Any, name: str, *arguments: ast.expr) -> ast.Call:
    hooks = _at(place, ast.Name(HOOKS, ast.Load()))
    return _call(place, _at(_start(place), ast.Attribute(hooks, name, ast.Load())), *arguments)


def _call(place: Any, callee: ast.expr, *arguments: ast.expr) -> ast.Call:
    return _at(place, ast.Call(callee, list(arguments), []))


def _start(place: Any) -> ast.AST:
    """A position on the first line only: the compiler moves a method call to its name's line."""
    line, column = place.lineno, place.col_offset
    return ast.Pass(lineno=line, col_offset=column, end_lineno=line, end_col_offset=column)


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_constant(node.right) and _is_constant(node.left)
    if isinstance(node, ast.UnaryOp):
        return _is_constant(node.operand)
    return isinstance(node, ast.Constant)


def _may_be_number(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | complex)
    if isinstance(node, ast.List | ast.Tuple):
        # numpy takes [0.485, 0.456] for an array. Most other lists are only being joined.
        return any(type(getattr(part, "value", None)) in (int, float) for part in _constants(node))
    return not isinstance(node, _NEVER_NUMBERS)


def _constants(node: ast.List | ast.Tuple) -> list[ast.expr]:
    """Without their signs. Empty unless the sequence has several items, and only constants."""
    items = [getattr(item, "operand", item) for item in node.elts]
    return items if len(items) > 1 and all(map(_is_constant, items)) else []


class _Rewriter:
    """Builds new nodes and changes none, so that both forms of an expression can share parts."""

    def __init__(self, tree: ast.Module, path: str) -> None:
        self.expressions = 0
        self._path = path
        self._depth = 0
        self._scopes: dict[ast.AST, ast.AST] = {}
        self._imported: set[str] = set()
        self._carries: dict[ast.AST, Carry] = {}
        for node in ast.walk(tree):
            self._carries |= carries(node)
            if isinstance(node, ast.alias):
                self._imported.add(node.asname or node.name.partition(".")[0])

    def visit(self, node: Any) -> Any:
        """`node`, with a switch between the two forms of each outermost watched expression."""
        if not self._is_watched(node):
            return self._rebuild(node, self.visit)
        self.expressions += 1
        expression = expression_key(self._path, node.lineno, self.expressions)
        key = _at(node, ast.Constant(expression))
        is_idle = _at(node, ast.Compare(key, [ast.In()], [_at(node, ast.Name(IDLE, ast.Load()))]))
        switch = _at(node, ast.Name(SWITCH, ast.Load()))
        is_off = _at(_start(node), ast.Attribute(switch, "__module__", ast.Load()))
        test = _at(node, ast.BoolOp(ast.Or(), [is_off, is_idle]))
        plain, hooked = self._plain(node), self._hooked(node, expression)
        if isinstance(node, ast.stmt):
            return _at(node, ast.If(test, [plain], [hooked]))
        return _at(node, ast.IfExp(test, plain, hooked))

    def _is_watched(self, node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            numeric = _may_be_number(node.left) and _may_be_number(node.right)
            return type(node.op) in OPERATORS and numeric and not _is_constant(node)
        if isinstance(node, ast.AugAssign):
            return type(node.op) in OPERATORS and _may_be_number(node.value)
        if isinstance(node, ast.Assign):
            is_item = [type(target) for target in node.targets] == [ast.Subscript]
            return is_item and _may_be_number(node.value)
        if not isinstance(node, ast.Call):
            return False
        if isinstance(node.func, ast.Name):
            return node.func.id not in _PLAIN_BUILTINS
        return getattr(node.func, "attr", "") not in _PLAIN_METHODS

    def _rebuild(self, node: Any, change: Any) -> Any:
        if not node._fields or type(node).__name__ in ("Name", "Constant", "TypeAlias"):
            return node
        new: Any = ast.AST.__new__(type(node))
        new.__dict__.update(node.__dict__)
        for field, value in ast.iter_fields(node):
            if field in _UNTOUCHED_FIELDS:
                continue
            if isinstance(value, ast.AST):
                setattr(new, field, change(value))
            elif isinstance(value, list):
                setattr(new, field, [change(v) if isinstance(v, ast.AST) else v for v in value])
        if isinstance(new, ast.ClassDef):
            # A metaclass's namespace may answer for any name, so it must not be asked for ours.
            after = int(ast.get_docstring(new, clean=False) is not None)
            new.body.insert(after, _at(new.body[0], ast.Global([HOOKS, IDLE, SWITCH])))
        return new

    def _scope(self, node: ast.AST) -> ast.AST:
        """A lambda or comprehension runs more often than what surrounds it: it has own switches."""
        if node not in self._scopes:
            self._depth += 1
            if self._depth > _MOST_NESTED_SCOPES:
                raise RecursionError
            self._scopes[node] = self._rebuild(node, self.visit)
            self._depth -= 1
        return self._scopes[node]

    def _plain(self, node: Any) -> Any:
        return self._scope(node) if isinstance(node, _SCOPES) else self._rebuild(node, self._plain)

    def _hooked(self, node: Any, expression: str) -> Any:
        if isinstance(node, _SCOPES):
            return self._scope(node)
        new = self._rebuild(node, lambda child: self._hooked(child, expression))
        if not self._is_watched(node):
            return new
        site = partial(self._site, expression, self._carries.get(node))
        if isinstance(new, ast.BinOp):
            return self._operation(new, site)
        if isinstance(new, ast.AugAssign):
            return self._update(new, site)
        if isinstance(new, ast.Assign):
            return self._store(new, site)
        return self._function_call(new, node.func, site)

    def _site(self, expression: str, carry: Carry | None, node: Any, operator: str) -> ast.expr:
        span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        key = site_key(SourceSpan(self._path, *span, operator), expression, carry)
        return _at(node, ast.Constant(key))

    def _operation(self, node: ast.BinOp, site_of: SiteOf) -> ast.expr:
        site = site_of(node, OPERATORS[type(node.op)][0])
        operation = _at(node, ast.BinOp(_hook(node, "take"), node.op, _hook(node, "take")))
        return _call(node, _hook(node, "operands", site, node.left, node.right), operation)

    def _update(self, node: ast.AugAssign, site_of: SiteOf) -> ast.stmt:
        """`o[i] += b` loads and stores `take()[take()]`, so `o` and `i` are evaluated once."""
        symbol, function = OPERATORS[type(node.op)]
        site = site_of(node, symbol + "=")
        store = copy.copy(node.target)
        parts = []
        for field in ("value", "slice"):
            if hasattr(store, field):
                parts.append(getattr(store, field))
                setattr(store, field, _hook(store, "take"))
        load = copy.copy(store)
        load.ctx = ast.Load()
        if parts:
            begin = _call(node, _hook(node, "target", *parts), site, load, node.value)
        else:
            begin = _hook(node, "operands", site, load, node.value)
        operation = _hook(node, "i" + function, _hook(node, "take"), _hook(node, "take"))
        return _at(node, ast.Assign([store], _call(node, begin, operation)))

    def _store(self, node: ast.Assign, site_of: SiteOf) -> ast.stmt:
        """`o[i] = v` may be a cast. Python evaluates `v`, `o` and `i` in that order."""
        target: Any = copy.copy(node.targets[0])
        value = _hook(node, "store", site_of(node, "="), node.value, target.value, target.slice)
        target.value, target.slice = _hook(target, "take"), _hook(target, "take")
        return _at(node, ast.Assign([target], value))

    def _function_call(self, node: ast.Call, callee: ast.expr, site_of: SiteOf) -> ast.expr:
        """The call keeps its form, so that it fails with the same words when it is wrong."""
        values = list(node.args)
        layout = [""] * len(values)
        arguments: list[ast.expr] = [_hook(node, "take") for _ in values]
        if stars := [value for value in values if isinstance(value, ast.Starred)]:
            whole = stars[0].value if len(values) == 1 else _at(node, ast.Tuple(values, ast.Load()))
            values, layout = [whole], ["*"]
            arguments = [_at(node, ast.Starred(_hook(node, "take"), ast.Load()))]
        values += [keyword.value for keyword in node.keywords]
        layout += [keyword.arg or "**" for keyword in node.keywords]
        keywords = [_at(k, ast.keyword(k.arg, _hook(node, "take"))) for k in node.keywords]
        call = _at(node, ast.Call(_hook(node, "take"), arguments, keywords))
        named = copy.copy(node)
        if isinstance(callee, ast.Attribute) and callee.end_lineno != node.lineno:
            assert callee.end_lineno is not None and callee.end_col_offset is not None
            named.lineno = callee.end_lineno
            named.col_offset = max(0, callee.end_col_offset - len(callee.attr))
            if self._compiles_as_method(callee, layout):
                _at(named, call)
        spelling = callee.attr if isinstance(callee, ast.Attribute) else "()"
        site = site_of(named, spelling)
        shape = _at(node, ast.Constant(tuple(layout)))  # type: ignore[arg-type]
        return _call(node, _hook(node, "call", site, shape, node.func, *values), call)

    def _compiles_as_method(self, callee: ast.Attribute, layout: list[str]) -> bool:
        """Whether CPython reports this call on the line of the method's name."""
        if sys.version_info < (3, 11):  # noqa: UP036
            return not any(layout)
        on_import = isinstance(callee.value, ast.Name) and callee.value.id in self._imported
        return not (on_import or "*" in layout or "**" in layout)
