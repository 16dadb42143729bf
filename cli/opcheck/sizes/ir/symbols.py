"""Names read from mangled symbols, in the same way on every host."""

import functools
import re

_LENGTH = re.compile(r"\d+")
_SKIPPED = re.compile(r"[ST][0-9A-Z]*_|L\w\w*?(?=E)|[SD][a-z]")
_QUALIFIER = re.compile(r"sr\d")
"""It opens the `is_integral<T>::` of an expression, which an E closes."""
_SPECIAL_MEMBER = re.compile(r"[CD]\d|[a-z][a-zA-Z]")
_OPERATORS = {"nw": " new", "na": " new[]", "dl": " delete", "da": " delete[]"} | {
    "rs": ">>",
    "ls": "<<",
    "ix": "[]",
    "cl": "()",
    "aS": "=",
}
_COMPLETE_VARIANT = re.compile(r"(?<=C)1(?=[EIB])|(?<=D)1(?=Ev$)")
_ARGUMENTS = re.compile(r"<[^<>]*>")
_WRITABLE = re.compile(r"[RP](?!K)")


@functools.lru_cache(maxsize=8192)
def qualified_name(symbol: str) -> str:
    """Such as "std::vector::resize": no template arguments, parameters or inline namespace."""
    return "::".join(name for name in _split(symbol)[0] if name != "__1")


def takes_only_constants(symbol: str) -> bool:
    """Whether a C++ symbol has no parameter that is a pointer or reference to non-const."""
    parameters = _split(symbol)[1]
    while length := _LENGTH.search(parameters):
        parameters = parameters[: length.start()] + parameters[length.end() + int(length[0]) :]
    return not _WRITABLE.search(parameters)


@functools.lru_cache(maxsize=8192)
def record_name(type_name: str) -> str:
    """ "ops::Grid::Row" for the IR type %"class.ops::Grid<float>::Row.12"."""
    name, count = type_name.strip('%"').partition(".")[2], 1
    while count:
        name, count = _ARGUMENTS.subn("", name)
    return name.partition(".")[0]


def pointer_name(holder: str, position: int) -> str:
    """Of the function pointer in a struct's field, or in a function's parameter."""
    return f"{holder} {position}"


def canonical(symbol: str) -> str:
    """One symbol for the variants of a constructor or destructor, which clang makes aliases of."""
    return _COMPLETE_VARIANT.sub("2", symbol) if symbol.startswith("@_ZN") else symbol


def _split(symbol: str) -> tuple[list[str], str]:
    """The parts of the name, and the mangled text that follows it."""
    symbol = symbol[1:].strip('"').removeprefix("\\01")
    if not symbol.startswith("_Z"):
        return [symbol], ""
    is_nested = symbol.startswith("_ZN")
    names: list[str] = []
    at, depth = 2 + is_nested, 0
    while at < len(symbol) and depth >= 0 and (is_nested or not names):
        if length := _LENGTH.match(symbol, at):
            end = length.end() + int(length[0])
            if depth == 0 and symbol[at - 1] != "B":
                names.append(symbol[length.end() : end])
            at = end
        elif depth == 0 and symbol.startswith("St", at):
            names += ["std"] * is_nested
            at += 2
        elif depth == 0 and (special := _SPECIAL_MEMBER.match(symbol, at)):
            code, owner = special[0], names[-1] if names else ""
            operator = "operator" + _OPERATORS.get(code, f" {code}")
            names.append({"C": owner, "D": f"~{owner}"}.get(code[0], operator))
            at += 2
        elif depth and _QUALIFIER.match(symbol, at):
            at, depth = at + 2, depth + 1
        elif depth and (skipped := _SKIPPED.match(symbol, at)):
            depth += symbol[at] == "L"
            at = skipped.end()
        else:
            depth += (symbol[at] in "NIJXF") - (symbol[at] == "E")
            at += 1
    return names or [symbol], symbol[at:]
