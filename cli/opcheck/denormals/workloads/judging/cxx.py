"""Shortens C++ and Rust names, which can fill a page, to what a person would call them."""

import re

_NOISE = re.compile(r"\(anonymous namespace\)::|\s*\[(clone |abi:)[^\]]*\]|::h[0-9a-f]{16}$")
_LAMBDA = re.compile(r"\)( const)?::\{lambda")
_OPENERS, _CLOSERS = "<({", ">)}"


def _name_before(text: str) -> str:
    """The last qualified name in `text`, without its template arguments and parameters."""
    kept, depth = [], 0
    for character in reversed(text):
        if character in _CLOSERS:
            depth += 1
        elif depth:
            depth -= character in _OPENERS
        elif character in _OPENERS or character in " ,":
            break
        else:
            kept.append(character)
    return "".join(reversed(kept))


def short_symbol(symbol: str) -> str:
    text = re.sub(r"operator\W+?(?=\()", "operator", _NOISE.sub("", symbol))
    # A kernel is often a lambda, run by a generic loop: the function that wrote it says most.
    if match := _LAMBDA.search(text):
        text = text[: match.start() + 1]
    return _name_before(text.removesuffix(" const")) or symbol
