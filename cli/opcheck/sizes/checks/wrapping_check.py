"""The arithmetic in a bounds or shape test wraps, so that a bad value passes."""

import dataclasses
from collections.abc import Iterator

from opcheck.report import Rule, Severity
from opcheck.sizes import fixes
from opcheck.sizes.checks import arithmetic
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.counters import counter_in
from opcheck.sizes.dataflow.executions import CallResult, Executed, RiskyOperation, SinkUse
from opcheck.sizes.dataflow.values import (
    PartAddress,
    Symbolic,
    ancestry,
    base_of,
    number_of,
    root_of,
    split_product,
    unextended,
)
from opcheck.sizes.expressions import expression_at
from opcheck.sizes.ir.instructions import Instruction, IrCompare
from opcheck.sizes.summaries import LARGEST_BUFFER, Sink, Site, SiteKind, Trait, Use

WRAPPING_CHECK = Rule(
    name="wrapping-check",
    severity=Severity.WARNING,
    summary="The arithmetic in a bounds or shape test can wrap",
    meaning="A 32-bit sum, product or pointer offset is compared with a limit, and can wrap first.",
    why="The wrapped result is small, so the test passes what it should refuse.",
    example="if (offset + count > size) return false;",
    fix="Subtract from the limit instead, or compute in 64 bits.",
)

_SUMS = frozenset(("add", "mul", "shl", "mark", "zext", "sext"))
_SMALL_STEP = 1 << 20
"""Adding less than this to an int is like adding a constant, which is not how ints overflow."""


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    events = list(filter(arithmetic.is_written, analysis.candidates("add", "mul", "shl")))
    wrap_tested = {
        event.value.key
        for event in events
        for use, _ in analysis.reached(event.value, limit=2)
        if use.sink is Sink.COMPARISON and _is_wrap_test(analysis, event, use)
    }
    for event in (event for event in events if event.value.key not in wrap_tested):
        tests = (use for use, _ in analysis.reached(event.value, limit=6))
        if test := next((use for use in tests if _is_limit_test(analysis, event, use)), None):
            accepted = _accepted(analysis, test)
            for site in arithmetic.site_of(analysis, event, SiteKind.CHECK, accepted):
                yield dataclasses.replace(site, uses=(Use(Sink.COMPARISON, "", test.place),))
    if analysis.unit.module.pointer_bits == 32:
        yield from _pointer_sites(analysis)


def _is_wrap_test(analysis: FunctionAnalysis, event: RiskyOperation, use: SinkUse) -> bool:
    """As in a + b < a, before the limit's test or after. Two ints can only wrap to below 0."""
    compare, value, other = use.instruction, event.value, use.other
    compared = (use.frame.names.get(name) for name in compare.operands)
    if other is None or value.key not in (side.key for side in compared if side):
        return False
    if other.op != "const":
        return any(other.key == arg.key for arg in value.args)
    is_sign_test = isinstance(compare, IrCompare) and compare.predicate in ("slt", "sge")
    if not (is_sign_test and number_of(other) == 0 and value.op == "add"):
        return False
    # A compiler drops that test if it knows that neither is negative.
    known = analysis.ranges.at(event.path)
    return known is None or any(analysis.ranges.of(arg, known)[0] < 0 for arg in value.args)


def _accepted(analysis: FunctionAnalysis, test: SinkUse) -> Executed[Instruction]:
    """The last clause of `if (a || test || b) fail`. Another clause may refuse what wraps."""
    last: Executed[Instruction] = test
    refusal = None
    while clause := analysis.rejection_after.get(last.path):
        label = clause.instruction.labels[clause.path.truth]
        if clause.frame is not test.frame or label != (refusal := refusal or label):
            break
        last = clause
    return last


def _is_limit_test(analysis: FunctionAnalysis, event: RiskyOperation, use: SinkUse) -> bool:
    compare, limit = use.instruction, use.other
    if not isinstance(compare, IrCompare) or limit is None or not use.frame.is_own:
        return False
    compared = (use.frame.names.get(name) for name in compare.operands)
    # A shape test compares the product that a loop has made of the dimensions.
    is_shape_test = compare.predicate in ("eq", "ne")
    steps = _SUMS | {"loop"} if is_shape_test else _SUMS
    side = next((v for v in compared if v and event.value in ancestry(v, steps, 12)), None)
    if side is None or analysis.exporter.sink_of(use) is Sink.LOOP_BOUND:
        return False
    # A comparison with one of its own operands, or with 0 or 1, sets no limit.
    parts = {unextended(part).key for part in ancestry(side, _SUMS, 12) if part.op != "const"}
    if unextended(limit).key in parts or (number_of(limit) or 2 * (limit.op != "const")) < 2:
        return False
    variables = [arg for arg in event.value.args if number_of(arg) is None]
    if is_shape_test:
        is_product = len(split_product([event.value])[1]) > 1
        return is_product and not _answers_request(limit, side) and _rejects(use)
    if _is_coordinate(analysis, side, variables):
        return False
    refuses = _rejects(use) and use.frame.names[compare.name].key not in analysis.choices
    if arithmetic.is_signed(event):
        return len(variables) > 1 and refuses
    return refuses or any(
        later.sink in (Sink.COPY, Sink.INDEX) and later.path.parent is use.path
        for variable in variables
        for later, _ in analysis.reached(variable, limit=4)
    )


def _answers_request(result: Symbolic, count: Symbolic) -> bool:
    """As in `fread(p, 4, w * h, f) != w * h`, where both sides wrap alike."""
    result = unextended(result)
    given = result.call.arguments if type(result) is CallResult else ()
    return any(unextended(argument).key == unextended(count).key for argument in given)


def _is_coordinate(analysis: FunctionAnalysis, tested: Symbolic, parts: list[Symbolic]) -> bool:
    """Whether the tested value is itself the index. Then the test holds for it, wrapped or not."""

    def sinks(value: Symbolic) -> set[Sink | None]:
        return {analysis.exporter.sink_of(use) for use, _ in analysis.reached(value, limit=12)}

    extents = (sinks(part) for part in parts if not counter_in(part))
    return Sink.INDEX in sinks(tested) and not any(
        found & {Sink.COPY, Sink.LOOP_BOUND} for found in extents
    )


def _rejects(use: SinkUse) -> bool:
    """Whether the comparison decides an early exit, or is what a predicate returns."""
    function = use.frame.function
    users: list[Instruction] = list(function.body.users.get(use.instruction.name, ()))
    for user in users:
        if user.op == "ret" or (user.op == "store" and user.operands[1] == "%retval"):
            return True
        if user.op == "br":
            return any(
                label.startswith("land.end") or function.control.leaves_early(label)
                for label in user.labels
                if label in function.control.rank
            )
        if user.op in ("zext", "sext", "xor", "icmp", "phi", "select", "call") and len(users) < 8:
            users += function.body.users.get(user.name, ())
    return False


def _pointer_sites(analysis: FunctionAnalysis) -> Iterator[Site]:
    """`cursor + count > end`."""
    offsets = {
        use.frame.names[use.instruction.name]: (count, use)
        for count, use in analysis.execution.indexes
        if count.op != "sub"
    }
    for event in analysis.candidates("icmp"):
        test = SinkUse(event.frame, event.instruction, event.path, event.time, Sink.COMPARISON)
        if len({root_of(side).key for side in event.value.args}) == 1 or not _rejects(test):
            continue
        for pointer, other in (event.value.args, event.value.args[::-1]):
            # Where a walk from the same start ends is the buffer's length, and no test of it.
            if base_of(other) is base_of(pointer) and root_of(pointer) is base_of(pointer):
                continue
            while type(pointer) is PartAddress:
                if pointer in offsets:
                    count, offset = offsets[pointer]
                    yield Site(
                        kind=SiteKind.CHECK,
                        place=offset.place,
                        function=event.frame.function.name,
                        operands=(analysis.tested_terms.term(count, _accepted(analysis, test)),),
                        uses=(Use(Sink.COMPARISON, "", event.place),),
                        traits=frozenset({Trait.POINTER} | analysis.traits_for_fix(event)),
                    )
                pointer = pointer.parent


def judge(hearing: Hearing) -> DraftFinding | None:
    site = hearing.site
    if Trait.POINTER in site.traits:
        return _judge_pointer(hearing)
    wrap = None if Trait.SCRAMBLED in site.traits else arithmetic.wrap_of(hearing, hearing.most)
    if wrap is None or wrap.source is None:
        return None
    is_int_sum = site.signed and Trait.SUM in site.traits
    if is_int_sum and min(operand.bound for operand in hearing.operands) < _SMALL_STEP:
        return None
    noun = "sum" if Trait.SUM in site.traits else "product"
    message = f"this test can pass wrongly: its {noun} of {site.source} has 32 bits {hearing.where}"
    sources = hearing.project.sources
    beside = hearing.project.arithmetic_beside(site, SiteKind.CHECK)
    fix = fixes.guards(site, fixes.overflow_tests(beside, sources), is_cxx=hearing.is_cxx)
    harm = hearing.harms[0]
    return hearing.draft(
        WRAPPING_CHECK, message, wrap.example, fix, wrap.evidence, wrap.source, harm
    )


def _judge_pointer(hearing: Hearing) -> DraftFinding | None:
    site, (count,) = hearing.site, hearing.operands
    if not hearing.is_driven(count, LARGEST_BUFFER - 1) or not count.source or count.source.is_size:
        return None
    value = min(count.driven, (1 << 32) - 1)
    test = expression_at(site.uses[0].place, hearing.project.sources)
    fix = "compare the count with the room that is left, such as end - cursor"
    if test and test.left and test.right:
        is_left = test.left.operator == "+"
        offset, end = (test.left, test.right) if is_left else (test.right, test.left)
        if offset.operator == "+" and offset.left and offset.right:
            sides = [offset.right.operand, f"(size_t)({end.operand} - {offset.left.operand})"]
            fixed = f" {test.operator} ".join(sides if is_left else sides[::-1])
            fix = fixes.rewritten("compare the count with the room that is left", test, fixed)
    return hearing.draft(
        WRAPPING_CHECK,
        f"this test can pass wrongly: its pointer has 32 bits {hearing.where}",
        f"adding {value} wraps to a lower address",
        fix,
        {"value": value},
        count.source,
        hearing.harms[0],
    )
