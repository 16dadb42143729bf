"""Has clang compile the templates that nothing uses, by appending a call to each."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opcheck.sizes import templates
from opcheck.sizes.clang.builds import BuildPair, Emit, UnitBuilder
from opcheck.sizes.clang.compiler import CompileRole, Passage
from opcheck.sizes.clang.diagnostics import Diagnostic
from opcheck.sizes.project.request import Unit
from opcheck.sizes.summaries import Place
from opcheck.sizes.targets import Target
from opcheck.sizes.templates import TemplateFunction

_ROUNDS_WITH_RETRIES = 6
_ROUNDS = 16
_LABEL = "<opcheck>"
_PRELUDE = f'template <class T> T &&opcheck_value();\n#line 1 "{_LABEL}"\n'
_SIZE = "__SIZE_TYPE__"
_PLAIN_TYPES = (("float", "float"), (_SIZE, "float"), (_SIZE, _SIZE), ("float *", "float *"))
"""The guesses for a template's first parameter and for the rest, in the order to try them."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_INTEGER_WORD = re.compile(
    r"(?i)index|idx|ind|u?int|integer|size|dim|offset|count|len|length|id|I|N"
)
_TYPE_PARAMETER = re.compile(r"(?:class|typename)\b[\s.]*\w*$")
_NUMBER_TYPE = re.compile(r"\b(?:bool|char|short|int|long|unsigned|auto|Index|\w+_t)\b")
_CLASS_IN_IR = re.compile(r'DW_TAG_(?:class|structure)_type, name: "(\w+)<([^"]*)>"')


class TemplateCall(NamedTuple):
    code: str
    guess: str
    """The plain type of its first parameter, or "" if the project's own use gives the types."""


@dataclass(frozen=True)
class IdleTemplate:
    """A template function, and the calls that may instantiate it, the most faithful first."""

    path: str
    lines: range
    name: str
    mentions: frozenset[str]
    calls: tuple[TemplateCall, ...]


def with_templates(
    unit: Unit, builder: UnitBuilder, target: Target, passages: Sequence[Passage]
) -> tuple[BuildPair | None, tuple[Place, ...]]:
    """The unit with as many of `unit.templates` as compile, if any does, and the last lines of
    those that #if leaves out. `passages` are the user's own preprocessed code."""
    live = {
        (passage.path, number)
        for passage in passages
        for number, line in enumerate(passage.text.split(b"\n"), passage.line)
        if line.strip()
    }
    inactive = tuple(Place(*line) for line in unit.templates if passages and line not in live)
    if len(inactive) == len(unit.templates):
        return None, inactive
    return _instantiate(unit, builder, target, passages), inactive


def _instantiate(
    unit: Unit, builder: UnitBuilder, target: Target, passages: Sequence[Passage]
) -> BuildPair | None:
    for emit in Emit:
        if plain := builder.compile(target, CompileRole.TARGET, emit, _PRELUDE.encode()).ir:
            break
    else:
        return None
    in_use = dict(_CLASS_IN_IR.findall(plain.read_text("latin-1")))
    # Each candidate still in play, and the index of the call to try for it.
    attempts = dict.fromkeys(_candidates(unit, passages, in_use), 0)
    for round_number in range(_ROUNDS):
        if not attempts:
            break
        tried = {candidate: candidate.calls[n] for candidate, n in attempts.items()}
        calls = "".join(f"{call.code}\n" for call in tried.values())
        pair = builder.pair(target, emit, (_PRELUDE + calls).encode("latin-1"))
        if not (errors := pair.own.errors or pair.reference.errors):
            return pair
        if not (failed := _blame(errors, tried)):
            break
        step = 1 if round_number < _ROUNDS_WITH_RETRIES else len(calls)
        advanced = ((c, n + step * (c in failed)) for c, n in attempts.items())
        attempts = {candidate: n for candidate, n in advanced if n < len(candidate.calls)}
    return None


def _blame(
    errors: Sequence[Diagnostic], tried: Mapping[IdleTemplate, TemplateCall]
) -> set[IdleTemplate]:
    """Those whose call failed. An error with size_t says nothing against a call with float."""
    candidates, failed, guess = list(tried), set[IdleTemplate](), None
    lines = defaultdict[str | None, set[tuple[str, int]]](set)
    for error in errors:
        places = (place for place in (error.place, *error.notes) if place and place.path == _LABEL)
        # clang names the call only at the first of its errors.
        if named := [candidates[place.line - 1] for place in places if place.line <= len(tried)]:
            failed.update(named)
            guess = tried[named[0]].guess
        if error.place:
            lines[guess].add((error.place.path, error.place.line))
    for guess, faulty in lines.items():
        failed |= _reaching(faulty, [c for c in candidates if guess in (None, tried[c].guess)])
    return failed


def _reaching(
    lines: Collection[tuple[str, int]], candidates: Sequence[IdleTemplate]
) -> set[IdleTemplate]:
    """Those that hold one of the lines, and their callers by name. clang reports a function's
    error only for the first call that reaches it."""
    broken = {c for c in candidates if any((c.path, line) in lines for line in c.lines)}
    while True:
        # A call to an overloaded name may well reach a sound overload.
        names = {c.name for c in broken} - {c.name for c in candidates if c not in broken}
        if not (callers := {c for c in candidates if c.mentions & names} - broken):
            return broken
        broken |= callers


def _candidates(
    unit: Unit, passages: Sequence[Passage], in_use: Mapping[str, str]
) -> Iterator[IdleTemplate]:
    """Read preprocessed code, where macros no longer hide namespaces and #if unbalances nothing."""
    wanted = set(unit.templates)
    texts = [templates.plain_code(passage.text) for passage in passages]
    starts, code = [0, *itertools.accumulate(map(len, texts))], "".join(texts)

    def locate(offset: int) -> tuple[str, int]:
        index = min(bisect.bisect_right(starts, offset), len(passages)) - 1
        return passages[index].path, passages[index].line + code.count("\n", starts[index], offset)

    numbers = itertools.count()
    for function in templates.template_functions(code):
        path, last = locate(function.end)
        if (path, last) in wanted:
            calls = tuple(
                TemplateCall(_call(function, bindings, next(numbers)), guess)
                for bindings, guess in _bindings(function, in_use).items()
            )
            mentions = frozenset(re.findall(r"\w+(?=\s*[(<])", code[function.start : function.end]))
            lines = range(locate(function.start)[1], last + 1)
            yield IdleTemplate(path, lines, function.name, mentions - {function.name}, calls)


def _bindings(function: TemplateFunction, in_use: Mapping[str, str]) -> dict[str, str]:
    """Declarations of the template parameters, each with its guess: as the project uses the class,
    then as plain types.

    An integer type is size_t, which neither truncates a size nor overflows sooner than one.
    """
    outer = function.enclosure.parameters
    name = function.enclosure.owner.partition("<")[0].rpartition("::")[2]
    used = templates.split_list(in_use.get(name, ""))
    known = [dict(zip(outer, used, strict=True))] if outer and len(used) == len(outer) else []
    parameters = list(filter(templates.parameter_name, (*outer, *function.parameters)))
    choices = itertools.product([*known, {}], _PLAIN_TYPES, (False, True))
    guesses: dict[str, str] = {}
    for given, (first, plain), is_concept in choices:
        auto = f"using opcheck_auto = {plain}; " * bool(templates.AUTO.search(function.signature))
        declarations = " ".join(
            _declare(parameter, given.get(parameter), plain if index else first, is_concept)
            for index, parameter in enumerate(parameters)
        )
        guesses.setdefault(auto + declarations, "" if given else first)
    return guesses


def _declare(parameter: str, given: str | None, plain: str, is_concept: bool) -> str:
    """`is_concept` says how to read `Mode M`, in which Mode may be an enum or a concept."""
    name = templates.parameter_name(parameter)
    declared, *default = templates.split_list(parameter, "=")
    value = given or _one_per_pack("=".join(default))
    kind = declared.removesuffix(name).replace("...", "")
    if kind.startswith("template"):
        return f"template <class... A> using {name} = {value or 'void'}<A...>;"
    is_number = bool(_NUMBER_TYPE.search(kind))
    if _TYPE_PARAMETER.match(declared) or (is_concept and not is_number):
        is_integer = any(map(_INTEGER_WORD.fullmatch, _WORD.findall(name)))
        guess = _SIZE if is_integer else plain
        return f"using {name} = {value or guess};"
    return f"constexpr {kind} {name} = ({kind})({value or 4 * is_number});"


def _one_per_pack(text: str) -> str:
    """Without pack expansions, since each pack is bound to a single argument."""
    return re.sub(r"(?<![,\s])(?<!sizeof)\s*\.\.\.", " ", text)


def _call(function: TemplateFunction, bindings: str, number: int) -> str:
    """One line that calls `function`. Its parameter types are deduced from a copy of its signature,
    which stands in a derived class so that it sees the class's own names."""
    owner, name = _one_per_pack(function.enclosure.owner), function.name
    named = itertools.takewhile(templates.parameter_name, function.parameters)
    explicit = ", ".join(map(templates.parameter_name, named))
    arguments = "(opcheck_value<opcheck_A>()...)"
    if function.is_friend:
        call = f"{name}{arguments}"
    elif not owner:
        call = f"({name} <{explicit}>){arguments}"
    elif name == re.sub(r"<.*>", "", owner).rpartition("::")[2]:
        call = f"new {owner}{arguments}"
    else:
        member = f"template {name} <{explicit}>" if explicit else name
        call = f"opcheck_value<{owner} &>().{member}{arguments}"
    # Default arguments are left out: their literals have been blanked.
    declared = (
        p[: (templates.flatten(p) + "=").index("=")]
        for p in templates.split_list(function.signature)
    )
    signature = templates.AUTO.sub("opcheck_auto", _one_per_pack(", ".join(declared)))
    body = (
        f"static void opcheck_signature({signature});"
        " template <class... opcheck_A> static void opcheck_call(void (*)(opcheck_A...))"
        f" {{ (void)({call}); }}"
        " __attribute__((used)) static void opcheck_run() { opcheck_call(opcheck_signature); }"
    )
    ends = [found.start() + 1 for found in re.finditer(">::", templates.flatten(owner))]
    for end in reversed([*ends, len(owner)]):  # An inner class sees the outer one's names too.
        body = f"struct opcheck{end} {':' * bool(owner)} {owner[:end]} {{ {body} }};"
    body = f"namespace opcheck_{number} {{ {bindings} {body} }}"
    for namespace in reversed(function.enclosure.namespaces):
        body = f"namespace {namespace} {{ {body} }}"
    return body
