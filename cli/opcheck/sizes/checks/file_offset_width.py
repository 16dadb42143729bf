"""A file's length or position passes through a 32-bit long or off_t."""

from collections.abc import Iterator

from opcheck.report import Rule, Severity
from opcheck.sizes import fixes
from opcheck.sizes.checks.drafts import DraftFinding, Hearing
from opcheck.sizes.dataflow.analysis import FunctionAnalysis
from opcheck.sizes.dataflow.executions import Executed
from opcheck.sizes.dataflow.library import CallRole
from opcheck.sizes.dataflow.values import Symbolic, members_of
from opcheck.sizes.ir.instructions import Instruction
from opcheck.sizes.linking.estimates import SourceKind, TraceStep, ValueSource
from opcheck.sizes.summaries import Sink, Site, SiteKind

FILE_OFFSET_WIDTH = Rule(
    name="file-offset-width",
    severity=Severity.WARNING,
    summary="A file's length or position has 32 bits on the target",
    meaning="ftell, lseek or stat gives a position in a 32-bit long or off_t, and it is used.",
    why="The call fails for a file of 2 GiB or more.",
    example="long end = ftell(file);",
    fix="Build with -D_FILE_OFFSET_BITS=64, and use ftello and fseeko.",
)

LARGE_FILES = fixes.with_code(
    "give off_t 64 bits. A database that was configured on a 64-bit host lacks this flag, even if "
    "a 32-bit configure adds it. Otherwise add it to the flags of every file",
    ["-D_FILE_OFFSET_BITS=64"],
)
_LENGTHS = ("stat::st_size", "_stat32::st_size", "_stat64i32::st_size")


def find(analysis: FunctionAnalysis) -> Iterator[Site]:
    run = analysis.execution
    for call in run.calls:
        if call.callee.role is CallRole.TELLS and call.result:
            yield from _site(analysis, call.result, call, call.callee.name)
    for load, event in run.loads.items():
        if (members := members_of(load.address)) and members[-1].name in _LENGTHS:
            yield from _site(analysis, load, event, "stat")


def _site(
    analysis: FunctionAnalysis, value: Symbolic, event: Executed[Instruction], name: str
) -> Iterator[Site]:
    if value.bits != 32 or not event.frame.is_own:
        return
    # Testing the result for failure is not a use of the position.
    uses = [
        (use, route)
        for use, route in analysis.reached(value)
        if use.sink is not Sink.COMPARISON or (use.other and use.other.op != "const")
    ]
    if uses:
        yield Site(
            kind=SiteKind.FILE_POSITION,
            place=event.place,
            function=event.frame.function.name,
            source=name,
            destination="long" if name == "ftell" else "off_t",
            uses=analysis.export(uses),
        )


def judge(hearing: Hearing) -> DraftFinding:
    site = hearing.site
    step = TraceStep(site.place, f"{site.source} gives a file's length or position")
    return hearing.draft(
        FILE_OFFSET_WIDTH,
        f"{site.source} gives {site.destination}, which has 32 bits {hearing.where}",
        "it fails for a file of 2 GiB or more",
        _fix(hearing),
        {"type": site.destination, "value": 1 << 31},
        ValueSource(SourceKind.EXTERNAL, (step,), site.source),
        next(iter(hearing.harms), None),
    )


def _fix(hearing: Hearing) -> str:
    name = hearing.site.source
    if hearing.project.target.is_windows:
        wide = {"ftell": "_ftelli64", "ftello": "_ftelli64", "stat": "_stat64"}
        return f"call {wide.get(name, '_lseeki64')}, and keep the result in an int64_t"
    if name != "ftell":
        return LARGE_FILES
    lead = "call ftello and fseeko, keep the result in an off_t, and build every file with"
    return fixes.with_code(lead, ["-D_FILE_OFFSET_BITS=64"])
