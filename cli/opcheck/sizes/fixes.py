"""Writes range checks in the user's own names and language."""

import re
from collections.abc import Iterable, Iterator

from opcheck.sizes.expressions import Expression, expression_at
from opcheck.sizes.sources import Sources
from opcheck.sizes.summaries import Site, SiteKind, TermKind, Trait

_WIDTH = 70
_OPERATORS = {SiteKind.SUM: "+", SiteKind.PRODUCT: "*", SiteKind.SHIFT: "<<"}


def limit_of(site: Site) -> str:
    """The macro for the largest value of the site's result type."""
    name = site.destination.removeprefix("std::")
    if name in ("long", "unsigned long"):
        return "LONG_MAX" if site.signed else "ULONG_MAX"
    if Trait.EVERY_TARGET in site.traits or name in ("int", "unsigned int", "int32_t", "uint32_t"):
        return "INT_MAX" if site.signed else "UINT_MAX"
    return "PTRDIFF_MAX" if site.signed else "SIZE_MAX"


def operation_of(site: Site, sources: Sources) -> Expression:
    """The site's sum, product or shift. In a macro, it is made up from the operands' names."""
    found = expression_at(site.place, sources)
    if found and found.operator in ("+", "*", "<<", ">>"):
        return found
    constants = [str(term.most) * (term.kind is TermKind.CONSTANT) for term in site.operands]
    names = zip(site.names, constants if len(constants) == 2 else ("", ""), "ab", strict=True)
    left, right = (Expression(name or constant or letter) for name, constant, letter in names)
    operator = _OPERATORS.get(site.kind, "*")
    return Expression(f"{left.text} {operator} {right.text}", operator, left, right)


def _overflow_test(operation: Expression, limit: str, cast: str = "") -> str:
    """A condition that is true if `operation` would pass `limit`, and that cannot wrap itself."""
    assert operation.left and operation.right
    a, b = operation.left, operation.right
    if a.is_constant and operation.operator != "<<":
        a, b = b, a
    left = a.text if a.operator in ("*", "+") and not cast else f"{cast}{a.operand}"
    if operation.operator == "+":
        return f"{left} > {limit} - {b.operand}"
    if operation.operator == "<<":
        return f"{left} > ({limit} >> {b.operand})"
    if b.is_constant:
        return f"{left} > {limit} / {b.operand}"
    return f"{b.operand} != 0 && {left} > {limit} / {cast}{b.operand}"


def overflow_tests(sites: Iterable[Site], sources: Sources) -> Iterator[str]:
    """The conditions under which each 32-bit sum or product goes wrong."""
    for site in sites:
        operation = operation_of(site, sources)
        operands = (operation.left, operation.right) if site.signed else ()
        variables = [
            x for x in operands if x and not x.is_constant and x.operator not in ("*", "+")
        ]
        if variables:
            yield " || ".join(f"{variable.operand} < 0" for variable in variables)
        yield _overflow_test(operation, limit_of(site))


def product_tests(expression: Expression | None, limit: str, *, signed: bool) -> Iterator[str]:
    """The same for each 64-bit product in `expression`, innermost first."""
    if expression and expression.operator in ("+", "-", "*"):
        yield from product_tests(expression.left, limit, signed=signed)
        yield from product_tests(expression.right, limit, signed=signed)
        if expression.operator == "*":
            yield _overflow_test(expression, limit, "(uint64_t)" * signed)


def guards(site: Site, tests: Iterable[str], *, is_cxx: bool, lead: str = "") -> str:
    """The prose and the code of a fix that fails if any of `tests` is true."""
    if is_cxx:
        failure = 'throw std::length_error("too large");'
    else:
        failure = "return NULL;" if Trait.RETURNS_POINTER in site.traits else "abort();"
    lines = []
    for test in dict.fromkeys(tests):
        whole = f"if ({test}) {failure}"
        lines += [whole] if len(whole) <= _WIDTH else [*_folded(f"if ({test})"), f"  {failure}"]
    lead = lead or "check the range just before this statement"
    if Trait.SIDE_EFFECTS in site.traits:
        lead = "keep the call's result in a variable, and check that before this statement"
    return with_code(lead, lines)


def _folded(code: str) -> list[str]:
    """Lines that fit, broken at the loosest operators that will do."""
    lines = [code]
    for operators in (r"&&|\|\|", "[<>]=?", "[-+/]", r"\*"):
        fold = re.compile(rf" ({operators}) ")
        long = (fold.sub(r" \1\n    ", line) if len(line) > _WIDTH else line for line in lines)
        lines = "\n".join(long).split("\n")
    return lines


def widened(lead: str, operation: Expression, *, signed: bool) -> str:
    """A fix that does the arithmetic in 64 bits."""
    assert operation.left and operation.right
    left = f"({'int64_t' if signed else 'uint64_t'}){operation.left.operand}"
    return rewritten(lead, operation, f"{left} {operation.operator} {operation.right.operand}")


def rewritten(lead: str, expression: Expression, replacement: str) -> str:
    """A fix that shows the statement with `replacement` in place of `expression`."""
    statement = " ".join(f"{expression.before}{replacement}{expression.after}".split())
    is_whole = len(statement) <= _WIDTH and (expression.before or expression.after)
    return with_code(lead, [statement if is_whole else replacement])


def with_code(lead: str, lines: Iterable[str]) -> str:
    return "\n".join((f"{lead}:", *(f"    {line}" for line in lines)))
