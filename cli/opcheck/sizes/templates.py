"""Finds the function templates in C++ code, and the members of its class templates.

It reads brackets and keywords alone. The compiler later rejects whatever it misreads.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from opcheck.sizes.sources import only_code, split_lines

_DIRECTIVE = re.compile(r"^[ \t]*#(?:[^\n\\]|\\\n?)*", re.MULTILINE)
_BRACKET = re.compile(r"[(){};]")
_BRACE = re.compile(r"[{}]")
_NESTING = re.compile(r"->|<<|[<>]=|[<>()\[\]{}]")
_TEMPLATE = re.compile(r"\btemplate\s*<")
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|__declspec|alignas|_Pragma)\s*(?=\()|\[\[.*?\]\]")
_NAMESPACE = re.compile(r"\bnamespace\b([\w\s:]*)$")
_CLASS = re.compile(r"\b(?:struct|class|union)\s+(?:[A-Z_\d]+\s+(?!final\b))*([\w:]*\w)\s*")
_OPERATOR = r"operator\b\s*(?:\(\s*\)|[^(]+?)"
_FUNCTION = re.compile(rf"({_OPERATOR}|(?:~\s*)?\b\w+)\s*\(")
_NOT_FUNCTIONS = ("decltype", "noexcept", "requires", "sizeof", "explicit", "typeof")
AUTO = re.compile(r"(?:\b(?!const\b)[\w:]+(?:<[^<>]*>)? )?\bauto\b")
"""In a function's parameters it makes a template. A concept may stand before it."""
_OWNER = re.compile(r"((?:\w+\s*(?:<_*>)?\s*::\s*)+)$")


@dataclass(frozen=True)
class Enclosure:
    """The namespaces and classes around a declaration."""

    namespaces: tuple[str, ...] = ()
    owner: str = ""
    """The class, such as `Grid<T>::Row`."""
    parameters: tuple[str, ...] = ()
    """The template parameters of those classes, such as `class T = float`."""


@dataclass(frozen=True)
class TemplateFunction:
    enclosure: Enclosure
    name: str
    parameters: tuple[str, ...]
    """Its own template parameters."""
    signature: str
    """What stands between its parentheses."""
    is_friend: bool
    start: int
    """The offset of its name."""
    end: int
    """The offset of its closing brace."""


def template_lines(content: bytes) -> list[tuple[int, int]]:
    """The first and last line of each template function in a source file."""
    if b"template" not in content and b"auto" not in content:
        return []
    code = plain_code(b"\n".join(split_lines(content)))
    spans, line, counted = [], 1, 0
    for function in template_functions(code):
        line, counted = line + code.count("\n", counted, function.start), function.start
        spans.append((line, line + code.count("\n", counted, function.end)))
    return spans


def plain_code(content: bytes) -> str:
    """`content` with spaces in place of its comments, literals and directives."""
    code = only_code(content).decode("latin-1")
    return _DIRECTIVE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), code)


def template_functions(code: str) -> Iterator[TemplateFunction]:
    stack, start, at, depth = [Enclosure()], 0, 0, 0
    while bracket := _BRACKET.search(code, at):
        mark, at = bracket[0], bracket.end()
        depth = max(depth + (mark == "(") - (mark == ")"), 0)
        if depth or mark in "()":
            continue
        if mark == "}" and len(stack) > 1:
            stack.pop()
        elif mark == "{":
            head = code[start : bracket.start()]
            if inner := _enclosure(head, stack[-1]):
                stack.append(inner)
            else:
                at = _closing_brace(code, at)
                if _is_initialiser(head):
                    continue
                if function := _function(head, stack[-1]):
                    yield replace(function, start=start + function.start, end=at - 1)
        start = at


def split_list(text: str, separator: str = ",") -> list[str]:
    """`text` split at each `separator` that is outside all brackets."""
    cuts = [found.start() for found in re.finditer(separator, flatten(text))]
    parts = (text[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True))
    return [" ".join(part.split()) for part in parts if part.strip()]


def flatten(text: str) -> str:
    """`text` with underscores in place of all that is inside brackets."""
    out, opened, start = [], list[str](), 0
    for found in _NESTING.finditer(text):
        mark, before = found[0], text[max(found.start() - 12, 0) : found.start()]
        is_angle = mark in "<>" and opened[-1:] in ([], ["<"])
        if re.search(r"\boperator\s*[<>=]*$", before) and mark != "(":
            continue
        if mark in ("(", "[", "{") or (mark == "<" and is_angle):
            if not opened:
                out.append(text[start : found.end()])
                start = found.end()
            opened.append(mark)
        elif opened and (mark in (")", "]", "}") or (mark == ">" and is_angle)):
            opened.pop()
            if not opened:
                out.append("_" * (found.start() - start))
                start = found.start()
    return "".join([*out, text[start:]])


def _split_head(head: str) -> tuple[list[list[str]], str]:
    """The parameters of each `template <...>`, and the rest of `head`, flattened."""
    flat, lists, end = flatten(head), [], 0
    for found in _TEMPLATE.finditer(flat):
        end = flat.find(">", found.end()) + 1
        lists.append(split_list(head[found.end() : end - 1]))
    flat = " " * end + flat[end:]
    for found in _ATTRIBUTE.finditer(flat):
        stop = max(flat.find(")", found.end()) + 1 if found[0][0] != "[" else 0, found.end())
        flat = flat[: found.start()] + " " * (stop - found.start()) + flat[stop:]
    return lists, flat


def _enclosure(head: str, outer: Enclosure) -> Enclosure | None:
    """What the brace after `head` opens, if that is a namespace, a class or extern "C"."""
    if re.search(r"\b(?:extern|export)\s*$", head):
        return outer
    lists, flat = _split_head(head)
    if found := _NAMESPACE.search(flat):
        return replace(outer, namespaces=(*outer.namespaces, found[1].strip()))
    found = _CLASS.search(flat)
    if not found or re.search(r"\benum\s+$", flat[: found.start()]):
        return None
    rest = re.fullmatch(r"(<_*>)?\s*(?:final\s*)?(?::(?!:).*)?", flat[found.end() :], re.DOTALL)
    if not rest:
        return None
    parameters = [parameter for items in lists for parameter in items]
    if rest[1]:  # A specialisation spells its arguments.
        arguments = head[found.end() : found.end() + len(rest[1])]
    else:
        arguments = f"<{', '.join(map(as_argument, parameters))}>" if parameters else ""
    owner = "::".join(filter(None, (outer.owner, found[1] + " ".join(arguments.split()))))
    return Enclosure(outer.namespaces, owner, (*outer.parameters, *parameters))


def _function(head: str, outer: Enclosure) -> TemplateFunction | None:
    if not (outer.parameters or "template" in head or "auto" in head):
        return None
    lists, flat = _split_head(head)
    calls = (found for found in _FUNCTION.finditer(flat) if found[1] not in _NOT_FUNCTIONS)
    # A name in capitals before the function's own is a macro, unless it is the class's.
    classes = re.findall(r"\w+", outer.owner) + re.findall(r"(\w+)\s*<_*>\s*::", flat)
    found = min(calls, key=lambda call: call[1].isupper() and call[1] not in classes, default=None)
    if not found or "=" in flat[: found.start()]:
        return None
    if qualifier := _OWNER.search(flat[: found.start()]):
        owner = " ".join(head[qualifier.start() : qualifier.end()].split()).rstrip(": ")
        count = qualifier[1].count("<")
        outer = Enclosure(outer.namespaces, owner, tuple(p for ps in lists[:count] for p in ps))
        lists = lists[count:]
    parameters = tuple(parameter for items in lists for parameter in items)
    signature = " ".join(head[found.end() : flat.find(")", found.end())].split())
    if not (parameters or outer.parameters or AUTO.search(signature)):
        return None
    is_friend = bool(re.search(r"\bfriend\b", flat[: found.start()]))
    name = " ".join(head[found.start(1) : found.end(1)].split())
    return TemplateFunction(outer, name, parameters, signature, is_friend, found.start(), 0)


def parameter_name(parameter: str) -> str:
    """The T of `class T = float`, or "" if it has none."""
    declared = flatten(split_list(parameter, "=")[0])
    found = re.search(r"[\s.*&>](\w+)$", declared)
    return found[1] if found and found[1] not in ("class", "typename", "int", "long") else ""


def as_argument(parameter: str) -> str:
    """How to pass a template parameter on: by its name, or else by its default."""
    return parameter_name(parameter) or split_list(parameter, "=")[-1]


def _is_initialiser(head: str) -> bool:
    """Whether the brace after `head` is that of `size{0}` in a constructor's initialiser list."""
    return bool(
        re.search(r"[\w>]\s*$", head[-80:]) and re.search(r"\)\s*(?:noexcept\s*)?:(?!:)", head)
    )


def _closing_brace(code: str, at: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(code, at):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(code)
