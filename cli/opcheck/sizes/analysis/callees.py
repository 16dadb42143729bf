"""What a call does with its arguments, and whether to look inside it."""

import functools
import re
from collections.abc import Callable

from opcheck.sizes.ir.instructions import OTHER, POINTER
from opcheck.sizes.ir.module import Function
from opcheck.sizes.records import Sink

# The most instructions to follow into: any accessor, and a helper that may be a range check.
SMALL, CHECKER = 60, 400

_ALLOCATES = re.compile(
    r"(?!.*(?:dealloc|free|release))(?:.*alloc(?:a|ate|_.*|[A-Z].*|\d*)?|mmap(?:64)?|sbrk"
    r"|(?:posix_)?memalign|resize|reserve|operator new.*|VirtualAlloc)",
    re.IGNORECASE,
)
_COPIES = re.compile(
    r"(?:__)?(?:w?mem(?:cpy|move|set|cmp|chr|pcpy)|strn(?:cpy|cat|cmp|casecmp|len|dup)|bzero"
    r"|v?snprintf|fgets|p?read|p?write|fread|fwrite|recv|send|qsort|bsearch|munmap|madvise"
    r"|mprotect|mlock|munlock|getline|sgetn|sputn)(?:64|_s|_chk|_unlocked)?"
)
_VIEWS = re.compile(
    r".*::(?:at|row|col|block|segment|head|tail|subspan|first|last|substr|operator\[\]"
    r"|(?:top|bottom|middle|left|right)(?:Rows|Cols|LeftCorner|RightCorner))"
)
_IGNORES = re.compile(r"@(?:_Zd[la]|__cxa_|_ZNSt3__1(?:13basic_ostream\w*?ls|9to_string))")
_GETTER = re.compile(
    r"size|numel|count|len|elements|dim|bytes|rows|cols|width|height|rank|shape|stride|extent", re.I
)
_READER = re.compile(r"read|next|parse|pop|take|decode|load|scan|recv|rand", re.IGNORECASE)
_CUT = re.compile(r"%conv\d* = trunc i64 \S+ to i32")
_IDENTIFIER = re.compile(r"\d+")
_WRITABLE_INTEGER = re.compile(r"[RP][ijlmxyv]")


@functools.lru_cache(maxsize=8192)
def source_name(symbol: str) -> str:
    """The unqualified name in a symbol. For C++ this is a reading good enough to show."""
    symbol = symbol[1:].strip('"').removeprefix("\\01")
    if symbol.startswith(("_Znw", "_Zna")):
        return "operator new" + "[]" * (symbol[3] == "a")
    if not symbol.startswith("_Z"):
        return symbol
    names, at, depth = [], 2, 0
    while at < len(symbol):
        if digits := _IDENTIFIER.match(symbol, at):
            end = digits.end() + int(digits[0])
            if depth <= 1 and symbol[at - 1] != "B":
                names.append(symbol[digits.end() : end])
            at = end
            if depth == 0:
                break
            continue
        letter = symbol[at]
        depth += (letter in "NILJX") - (letter == "E") if at > 2 or letter == "N" else 0
        if letter == "E" and depth == 0:
            break
        skipped = re.match(r"[ST][0-9A-Z]*_|[CD]\d|L\w\w*?(?=E)" if at > 2 else "$^", symbol[at:])
        at += len(skipped[0]) if skipped else 1
    return names[-1] if names else symbol


@functools.lru_cache(maxsize=8192)
def known_sink(symbol: str, pointers: int) -> Sink | None:
    """What a function does with its integers, going by its name and its number of pointers."""
    name = source_name(symbol)
    if _COPIES.fullmatch(name):
        return Sink.COPY
    if _ALLOCATES.fullmatch(name) and not symbol.startswith("@__cxa_"):
        return Sink.ALLOCATION
    if symbol.startswith(("@_ZNSt3__112basic_string", "@_ZNKSt3__112basic_string")):
        fills = pointers == 1 and name in ("__init", "append", "assign")
        return Sink.ALLOCATION if fills else Sink.COPY if name != "basic_string" else None
    return None


def is_view(name: str) -> bool:
    """Whether a method, named with its class, picks a part of what its object already holds."""
    return _VIEWS.fullmatch(name) is not None


def ignores_integers(symbol: str) -> bool:
    return _IGNORES.match(symbol) is not None


def is_reader(symbol: str) -> bool:
    name = source_name(symbol)
    return bool(_READER.search(name)) or name.startswith(("strto", "ato", "sto", "ftell", "tellg"))


@functools.lru_cache(maxsize=8192)
def is_getter(symbol: str) -> bool:
    """Whether two calls with the same arguments can be taken to give the same result."""
    looks_constant = symbol.startswith("@_ZNK") or _GETTER.search(source_name(symbol))
    return bool(looks_constant) and not is_reader(symbol)


def may_write_integers(symbol: str) -> bool:
    """For a function with no body here. A C++ symbol says whether its references are const."""
    return not symbol.startswith("@_Z") or _WRITABLE_INTEGER.search(symbol) is not None


def multiplies(function: Function) -> bool:
    """Whether it is std::multiplies, whose product is the user's own."""
    return function.symbol.startswith("@_ZNKSt3__110multiplies")


def never_returns(symbol: str) -> bool:
    """For those whose declarations do not say so."""
    return symbol in ("@_assert", "@_wassert")


class Callees:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.is_own = is_own
        self._weights: dict[Function, int] = {}
        self._narrows: dict[Function, bool] = {}

    def weight(self, function: Function) -> int:
        """About how many instructions it takes to follow a call, with the small calls in it."""
        if function not in self._weights:
            self._weights[function] = CHECKER + 1  # Stands while it recurses.
            if function.text.count("\n") < 4 * CHECKER:
                self._weights[function] = self._weigh(function)
        return self._weights[function]

    def _weigh(self, function: Function) -> int:
        total = 0
        for label in function.control.returning:
            block = function.body.blocks[label]
            total += len(block)
            for instruction in block:
                if instruction.op == "call":
                    callee = function.module.functions.get(instruction.detail)
                    if callee and self.is_worth_following(callee, has_integers=False):
                        total += self.weight(callee)
        return total

    def is_worth_following(self, function: Function, *, has_integers: bool) -> bool:
        if function.bits == OTHER and function.computes_floats:
            return False
        compares = function.mentions("icmp") or function.bits == 1
        may_check = (has_integers and (compares or function.bits in (POINTER, 32, 64))) or (
            self.is_own(function.path) and function.mentions(" i64 ") and compares
        )
        return self.weight(function) <= (CHECKER if may_check else SMALL)

    def narrows(self, function: Function) -> bool:
        """Whether a library function, or one that it calls, may lose bits of the user's values."""
        if function not in self._narrows:
            self._narrows[function] = False
            self._narrows[function] = not self.is_own(function.path) and (
                (function.mentions("trunc i64") and _CUT.search(function.text) is not None)
                or (multiplies(function) and function.bits == 32)
                or any(self.narrows(callee) for callee in function.callees)
            )
        return self._narrows[function]
