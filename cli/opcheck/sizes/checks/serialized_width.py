"""A value whose width differs by target is written to or read from a file or byte stream."""

import functools
import operator
from collections.abc import Iterator

from opcheck.report import Rule, Severity
from opcheck.sizes import fixes
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.transfers import Transfer, transfers
from opcheck.sizes.ir.debug import Debug, IntegerType
from opcheck.sizes.summaries import Sink, Site, SiteKind, Trait, Use

SERIALIZED_WIDTH = Rule(
    name="serialized-width",
    severity=Severity.WARNING,
    summary="A size_t or long is saved or loaded as raw bytes",
    meaning="An integer whose width differs by target goes to or from a file or byte stream.",
    why="Data that one build wrote is misread by the other.",
    example="fwrite(&count, sizeof count, 1, file);  // count is size_t",
    fix="Save a uint64_t or int64_t.",
)


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    for transfer in transfers(analysis):
        if found := _narrower_integer(transfer):
            field, integer = found
            if integer.name.endswith("intptr_t") and transfer.callee.startswith("mem"):
                continue  # An address means nothing outside its process.
            traits = {Trait.READ} if transfer.is_read else set()
            if analysis.function.bits < 0:
                traits.add(Trait.RETURNS_POINTER)
            usual = "ptrdiff_t or long" if integer.signed else "size_t"
            yield Site(
                kind=SiteKind.SERIALIZED,
                place=transfer.place,
                function=transfer.function,
                source=usual if integer.name in ("int", "unsigned int") else integer.name,
                signed=bool(integer.signed),
                uses=(Use(Sink.COPY, transfer.callee, transfer.place),),
                traits=frozenset(traits),
                names=(transfer.variable, field),
            )


def _narrower_integer(transfer: Transfer) -> tuple[str, IntegerType] | None:
    """The object's type if it is one; or else the name and type of such a field."""
    debug, theirs = transfer.debug, transfer.reference_debug
    own, twin = _integers(debug, transfer.type), _integers(theirs, transfer.reference_type)
    for name, node in own.items():
        if name in twin and debug.bytes(debug.bare(node)) < theirs.bytes(theirs.bare(twin[name])):
            integer = debug.integer(node)
            return (name, integer) if integer else None
    return None


def _integers(debug: Debug, node: str) -> dict[str, str]:
    """By field name. None for a struct with pointers, which only its own process can read."""
    fields = {"": node}
    if debug.is_record(node):
        members = debug.members(debug.bare(node))
        fields = {
            debug.name(member): debug.fields(member).get("baseType", "") for member in members
        }
    if any(debug.inner(kind, "pointer") for kind in fields.values()):
        return {}
    elements = {name: debug.inner(kind, "array") or kind for name, kind in fields.items()}
    nested = (_integers(debug, kind) for kind in elements.values() if debug.is_record(kind))
    integers = {name: kind for name, kind in elements.items() if debug.integer(kind)}
    return functools.reduce(operator.or_, nested, integers)


def judge(hearing: Hearing) -> DraftFinding:
    site, target = hearing.site, hearing.project.target
    (variable, field), callee = site.names, site.uses[0].name
    reference = target.reference.name if target.reference else ""
    verb = "read" if Trait.READ in site.traits else "written"
    what = f"the {site.source} field {field}" if field else site.source
    return hearing.draft(
        SERIALIZED_WIDTH,
        f"{what} is {verb} as raw bytes, and has 32 bits {hearing.where}",
        f"{callee} sees 4 bytes here and 8 on {reference}",
        _fix(hearing, variable or "value", field),
        {"type": site.source, "size": 4, "baseline_size": 8},
    )


def _fix(hearing: Hearing, variable: str, field: str) -> str:
    site = hearing.site
    wide = "int64_t" if site.signed else "uint64_t"
    if field:
        return fixes.with_code("give the field a fixed width", [f"{wide} {field};"])
    if Trait.READ not in site.traits:
        return fixes.with_code("write a 64-bit copy instead", [f"const {wide} saved = {variable};"])
    limit = "LONG_MAX" if site.signed else "SIZE_MAX"
    lead = f"read a {wide} called saved instead, and then convert it"
    guard = fixes.guards(site, [f"saved > {limit}"], is_cxx=hearing.is_cxx, lead=lead)
    return f"{guard}\n    {variable} = saved;"
