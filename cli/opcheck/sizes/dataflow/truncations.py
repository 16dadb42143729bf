"""Conversions to 32 bits that their function does not show to fit."""

from collections.abc import Iterator

from opcheck.sizes.dataflow import intervals
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.constraints import Constraints
from opcheck.sizes.dataflow.executions import RiskyOperation
from opcheck.sizes.dataflow.traits import traits_of
from opcheck.sizes.dataflow.type_names import has_fixed_width
from opcheck.sizes.dataflow.values import Computed, number_of, unextended
from opcheck.sizes.ir import types
from opcheck.sizes.ir.instructions import ARITHMETIC, IrCast
from opcheck.sizes.summaries import SIZE_SINKS, Place, Sink, Site, SiteKind, Trait


def makes_pointer(event: RiskyOperation) -> bool:
    name, function = event.instruction.name, event.frame.function
    users = function.body.users.get(name, ()) if name.startswith("%conv") else ()
    return any(user.op == "inttoptr" for user in users)


def _kind(analysis: FunctionAnalysis, event: RiskyOperation) -> SiteKind | None:
    cut = event.instruction
    if isinstance(cut, IrCast) and cut.record:
        return SiteKind.CONVERSION
    if cut.name.startswith("%conv"):
        return SiteKind.TO_POINTER if makes_pointer(event) else SiteKind.CAST
    # clang leaves the length of a variable-length array unnamed.
    uses = analysis.reached(event.value) if cut.name[1].isdigit() else ()
    return SiteKind.CONVERSION if any(use.sink is Sink.ALLOCATION for use, _ in uses) else None


def integer_site(analysis: FunctionAnalysis, event: RiskyOperation) -> Iterator[Site]:
    frame, cut, operand = event.frame, event.instruction, event.value.args[0]
    ranges, names = analysis.ranges, analysis.type_names
    kind = _kind(analysis, event)
    if kind is None or (known := ranges.at(event.path)) is None:
        return

    def bounds(known: Constraints) -> intervals.Interval:
        return intervals.signed(ranges.of(operand, known), 64)

    low, high = bounds(known)
    if low >= 0 and high < 1 << 31:
        return
    traits = set[Trait]()
    if any(user.op[1:] == "shr" and number_of(user.args[1]) == 32 for user in operand.users):
        traits.add(Trait.SCRAMBLED)  # This is the low half of a pair.
    if not frame.is_own:
        if all(unextended(v).key != unextended(operand).key for v in frame.entry().handed.values()):
            traits.add(Trait.INTERNAL)
        is_own_cast = Trait.INTERNAL in traits and kind is not SiteKind.CONVERSION
        if frame.entry().caller is None or is_own_cast:
            return
    source, destination = names.conversion(event)
    # Code that the reference target leaves out has no twin to ask.
    is_literal = frame.is_own and not frame.function.is_instantiation
    if (
        not analysis.unit.has_reference
        or (is_literal and has_fixed_width(destination))
        or analysis.unit.twin(frame, cut)
    ):
        traits.add(Trait.EVERY_TARGET)
    signed = None if kind is SiteKind.TO_POINTER else destination.signed
    most = intervals.limits_32(signed)[1]
    uses = analysis.unguarded(event, lambda known: bounds(known)[1] <= most)
    if uses is None or high <= most:
        # Sizes are not negative, so a missing lower bound is worth a note at most.
        later = [u.path for u, _ in analysis.reached(event.value) if u.sink is not Sink.COMPARISON]
        lows = (bounds(known)[0] for known in filter(None, map(ranges.at, later or [event.path])))
        if not frame.is_own or source.signed is False or min(lows, default=0) >= -(1 << 31):
            return
        traits.add(Trait.ONLY_NEGATIVE)
        uses = ()
    on_target = Trait.EVERY_TARGET not in traits
    expression, name = _operand(event)
    yield Site(
        kind=kind,
        place=event.place,
        function=frame.own_function().name,
        source=names.restore(source.name, event),
        destination=names.restore(destination.name, event, pointer_sized=on_target),
        signed=bool(signed),
        operands=(analysis.terms_for(uses).term(operand, event, *(use for use, _ in uses[:1])),),
        least=low,
        uses=analysis.export(uses),
        traits=frozenset(traits | traits_of(operand) | analysis.traits_for_fix(event)),
        expression=expression,
        names=(name,),
        inside=None if frame.is_own else frame.place(cut),
    )


def float_site(analysis: FunctionAnalysis, event: RiskyOperation) -> Iterator[Site]:
    cut, operand = event.value, event.value.args[0]
    assert isinstance(cut, Computed)
    if all(use.sink not in SIZE_SINKS for use, _ in analysis.reached(event.value)):
        return
    most = intervals.limits_32(cut.signed)[1]
    uses = analysis.unguarded(
        event, lambda known: analysis.ranges.most(operand, known, signed=True) <= most
    )
    if not uses:
        return
    traits = {Trait.FLOAT} | traits_of(operand) | analysis.traits_for_fix(event)
    on_target = not analysis.is_on_every_target(event)
    written = analysis.type_names.written_cast(event)
    plain_name = written.name if written else "int" if cut.signed else "unsigned int"
    if event.instruction.op == "call":
        plain_name = "long"  # The result of lround or lrint.
    expression, name = _operand(event)
    yield Site(
        kind=SiteKind.CAST if written else SiteKind.CONVERSION,
        place=event.place,
        function=event.frame.function.name,
        source="a floating-point value",
        destination=analysis.type_names.restore(plain_name, event, pointer_sized=on_target),
        signed=cut.signed,
        operands=(analysis.terms.term(operand, event, uses[0][0]),),
        uses=analysis.export(uses),
        traits=frozenset(traits if on_target else traits | {Trait.EVERY_TARGET}),
        expression=expression,
        names=(name,),
    )


def _operand(event: RiskyOperation) -> tuple[Place | None, str]:
    """Where the user's code has the converted value, and the variable that it is, if any."""
    frame, register = event.frame, event.instruction.operands[0]
    entry = frame.entry()
    if not frame.is_own and entry.caller and entry.call:
        frame, key = entry.caller, unextended(event.value.args[0]).key
        matches = (index for index, value in entry.handed.items() if unextended(value).key == key)
        register = next((entry.call.operands[index] for index in matches), "")
    body = frame.function.body
    source = body.definitions.get(register)
    if source and source.op == "alloca" and register not in body.variables:
        # A temporary that holds an argument for a reference parameter.
        stored = (user.operands[0] for user in body.users[register] if user.op == "store")
        source = body.definitions.get(next(stored, ""))
    while isinstance(source, IrCast) and source.op != "trunc":
        source = body.definitions.get(source.operands[0])
    is_spelt = source and (
        source.op in ("load", "call", "getelementptr") or source.op in ARITHMETIC
    )
    place = frame.place(source) if source and is_spelt else None
    return place, types.variable_name(frame.function, register)
