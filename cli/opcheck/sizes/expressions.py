"""Reads the expression at a source position, for underlines and for the code in fixes."""

import bisect
import re
from dataclasses import dataclass, replace

from opcheck.sizes.sources import Sources
from opcheck.sizes.statements import statement_around
from opcheck.sizes.summaries import Place

_TOKEN = re.compile(
    r"[A-Za-z_][\w:]*\s*<[\w\s:,*&<>]*>(?=\s*[({])"  # A name with template arguments.
    r"|\.?\d(?:[eEpP][-+]|[\w.'])*|\w+|\"(?:[^\"\\]|\\.)*\"|'(?:[^'\\]|\\.)+'"
    r"|->|::|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S"
)
_LEVELS = ("* / %", "+ -", "<< >>", "< > <= >=", "== !=", "&", "^", "|", "&&", "||", "? :")
_PRECEDENCE = {op: -level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_PRECEDENCE |= dict.fromkeys(
    ["=", "*=", "+=", "-=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="], -20
) | {",": -30}
_KEYWORDS = ("return", "else", "do", "new", "throw", "case", "co_return")
_CONTROL = ("if", "while", "for", "switch")
_JOINERS = (".", "->", "::")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_MACRO_CALL = re.compile(r"[A-Z][A-Z\d_]+\s*\(")
_CAST = re.compile(r"\(\s*(?:unsigned|signed|int|long|\w+_t)[\w\s*]*\)")


@dataclass(frozen=True)
class Expression:
    text: str
    operator: str = ""
    """Its outermost binary operator, if it has one."""
    left: "Expression | None" = None
    right: "Expression | None" = None
    before: str = ""
    after: str = ""
    """The rest of the statement."""
    span: tuple[int, int] = (0, 0)
    """Where it starts and ends, in characters from the position that was asked for."""

    @property
    def operand(self) -> str:
        """Its text, safe to use beside any operator."""
        return f"({self.text})" if self.operator else self.text

    @property
    def is_constant(self) -> bool:
        return re.fullmatch(r"\d\w*|sizeof\b.*", self.text) is not None and not self.operator


@dataclass(frozen=True)
class _Token:
    text: str
    start: int
    end: int
    inside: tuple["_Token", ...] | None = None
    """For a bracketed group, its tokens."""


def expression_at(place: Place, sources: Sources) -> Expression | None:
    """The operation whose operator is at `place`, or else the operand there. None in a macro."""
    code, at = statement_around(place, sources)
    tokens = _group(code)
    while index := bisect.bisect_right(tokens, at, key=lambda token: token.start):
        token = tokens[index - 1]
        if token.inside is None or at == token.start:
            break
        tokens = token.inside
    if not index or token.start != at or _MACRO_CALL.match(code, at):
        return None
    operators = _operators(tokens)
    if index - 1 in operators:
        first, last = _operation_span(tokens, operators, index - 1)
    else:
        first, last = _operand_span(tokens, operators, index - 1)
    found = _parse(code, tokens[first:last])
    start, end = tokens[first].start, tokens[last - 1].end
    return replace(found, before=code[:start], after=code[end:], span=(start - at, end - at))


def _group(code: str) -> tuple[_Token, ...]:
    stack: list[tuple[int, list[_Token]]] = [(0, [])]
    for found in _TOKEN.finditer(code):
        if found[0] in _CLOSERS:
            stack.append((found.start(), []))
        elif found[0] in _CLOSERS.values() and len(stack) > 1:
            start, inside = stack.pop()
            stack[-1][1].append(_Token(code[start : found.end()], start, found.end(), (*inside,)))
        elif found[0] in _CLOSERS.values():
            stack[-1][1].append(_Token(",", *found.span()))  # It was opened in an earlier clause.
        else:
            stack[-1][1].append(_Token(found[0], *found.span()))
    while len(stack) > 1:  # As in the first clause of a for loop.
        start, inside = stack.pop()
        stack[-1][1].append(_Token(code[start:], start, len(code), (*inside,)))
    return tuple(stack[0][1])


def _operators(tokens: tuple[_Token, ...]) -> dict[int, int]:
    """The precedence of each token that separates operands, by its index."""
    found, follows_operand = {}, False
    for index, token in enumerate(tokens):
        is_condition = index > 0 and tokens[index - 1].text in _CONTROL
        if token.text in _KEYWORDS or token.text == "," or is_condition:
            found[index], follows_operand = -40, False
        elif token.text in _PRECEDENCE and follows_operand:
            found[index], follows_operand = _PRECEDENCE[token.text], False
        elif token.text not in ("++", "--"):
            is_prefix = token.text in _PRECEDENCE or token.text in "!~"
            follows_operand = not is_prefix and (follows_operand or not _CAST.fullmatch(token.text))
    return found


def _operation_span(
    tokens: tuple[_Token, ...], operators: dict[int, int], index: int
) -> tuple[int, int]:
    level = operators[index]
    first = max((i + 1 for i, p in operators.items() if i < index and p < level), default=0)
    ends = (i for i, p in operators.items() if i > index and p <= level)
    return first, min(ends, default=len(tokens))


def _operand_span(
    tokens: tuple[_Token, ...], operators: dict[int, int], index: int
) -> tuple[int, int]:
    """A chain such as a.b[i]->c(), without the casts before it."""
    first = index
    while first and (
        tokens[first - 1].text in _JOINERS
        or tokens[first].text in _JOINERS
        or (
            first < index
            and tokens[first].inside is not None
            and tokens[first - 1].text.isidentifier()
        )
    ):
        if first - 1 in operators:
            break
        first -= 1
    return first, min((i for i in operators if i > index), default=len(tokens))


def _parse(code: str, tokens: tuple[_Token, ...]) -> Expression:
    if len(tokens) == 1 and tokens[0].text[0] == "(" and tokens[0].inside:
        return _parse(code, tokens[0].inside)
    text = " ".join(code[tokens[0].start : tokens[-1].end].split())
    operators = _operators(tokens)
    index = min(operators, key=lambda i: (operators[i], -i), default=0)
    if not 0 < index < len(tokens) - 1:
        return Expression(text)
    left, right = _parse(code, tokens[:index]), _parse(code, tokens[index + 1 :])
    operator = tokens[index].text
    if operator in ("*=", "+=", "<<="):
        return Expression(
            f"{left.operand} {operator[:-1]} {right.operand}", operator[:-1], left, right
        )
    return Expression(text, operator, left, right)
