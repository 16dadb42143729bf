"""What every check's judge is given, and what it gives back."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from opcheck.report import Key, Rule, Severity, Value, display_path
from opcheck.sizes import ranking
from opcheck.sizes.linking.estimates import Estimate, SourceKind, TraceStep, ValueSource
from opcheck.sizes.linking.harms import Harm
from opcheck.sizes.linking.linked import LinkedProject
from opcheck.sizes.linking.objects import kept_apart
from opcheck.sizes.project.request import Unit
from opcheck.sizes.summaries import LARGEST_REQUEST, Place, Sink, Site, Trait, Use


@dataclass(frozen=True, kw_only=True)
class DraftFinding:
    """A finding that has yet to be sorted, grouped and given its source line."""

    rule: Rule
    place: Place
    expression: Place | None = None
    """The operand to underline, if it is not the one at `place`."""
    function: str = ""
    message: str
    details: tuple[str, ...] = ()
    fix: str
    trace: tuple[TraceStep, ...] = ()
    evidence: Mapping[str, Value] = field(default_factory=dict)
    weight: int = 0
    cause: str = ""
    """What it may have in common with findings in other functions."""
    needs: tuple[Key, ...] = ()
    """The other units that decide it."""
    is_tentative: bool = False
    """It rests on a function that no checked file defines."""
    is_symptom: bool = False
    """It says that a constant is wrong, but not why."""


class Hearing:
    """One site, with what the whole project says about its operands and its uses."""

    def __init__(self, site: Site, owner: str, project: LinkedProject, unit: Unit) -> None:
        self.site = site
        self._owner = owner
        self.project = project
        self.is_cxx = unit.flags.language == "c++"
        self._is_unbuilt = unit.is_optional and not unit.is_header

    @functools.cached_property
    def operands(self) -> list[Estimate]:
        terms = self.site.operands
        return kept_apart(terms, [self.project.evidence.of(term, self._owner) for term in terms])

    @functools.cached_property
    def harms(self) -> list[Harm]:
        return self.project.harms.of(self.site.uses)

    @property
    def is_allocated(self) -> bool:
        return bool(self.harms) and self.harms[0].use.sink is Sink.ALLOCATION

    @property
    def most(self) -> int:
        """The largest value of the site's 32-bit result."""
        return (1 << 32 - self.site.signed) - 1

    def most_for(self, harm: Harm | None) -> int:
        """The largest result that does not do this harm."""
        is_direct = harm and harm.use.sink is Sink.ALLOCATION and not harm.is_through_field
        return (
            LARGEST_REQUEST if is_direct and self.project.target.pointer_bits == 32 else self.most
        )

    @property
    def is_on_every_target(self) -> bool:
        return Trait.EVERY_TARGET in self.site.traits and self.project.target.reference is not None

    @property
    def where(self) -> str:
        return "on every target" if self.is_on_every_target else f"on {self.project.target.name}"

    def is_driven(self, estimate: Estimate, most: int) -> bool:
        """Whether a source can take a value past `most`. In 32 bits, no buffer that exists can."""
        source = estimate.source
        if source is None or estimate.driven <= most:
            return False
        is_rounded = source.is_rounded or Trait.FLOAT in self.site.traits
        if is_rounded and source.fields and not self.is_allocated:
            return False  # The floats that structs keep are coordinates and weights.
        return source.kind is not SourceKind.MEASURE or self.project.target.pointer_bits == 64

    def draft(
        self,
        rule: Rule,
        message: str,
        example: str,
        fix: str,
        evidence: Mapping[str, Value],
        source: ValueSource | None = None,
        harm: Harm | None = None,
        weight: int | None = None,
    ) -> DraftFinding:
        """`example` says what goes wrong at the site, in numbers."""
        site, harms = self.site, self.project.harms
        is_note = rule.severity is Severity.NOTE
        # A warning says this in its trace.
        details = [f"{example}, and {_harm_at(harm.use, site)}" if harm else example] * is_note
        evidence = {"function": site.function, **evidence}
        if harm:
            evidence |= {"use": str(harm.use.sink), "used_at": line_of(harm.use.place)}
        if site.inside:
            details.append(f"the conversion is inside {library_line(site.inside)}")
            evidence["inside"] = library_line(site.inside)
        if self.is_on_every_target:
            details.append("64-bit builds have this fault too")
        # One grave use makes a warning, but it takes every use to show that a note is no more.
        needs = harms.units_behind(site.uses) if is_note else harm.units if harm else ()
        uses = (*harm.via, harm.use) if harm else ()
        steps = (
            *(source.steps if source else ()),
            TraceStep(site.place, example),
            *(TraceStep(use.place, f"it {describe_use(use)}") for use in uses),
        )
        if weight is None:
            api = self.project.api
            is_unused = self._is_unbuilt or api.is_out_of_reach(self._owner)
            remoteness = is_unused + api.is_vendored(site.place.path)
            weight = ranking.weight_of(site, source, harm, remoteness)
        return DraftFinding(
            rule=rule,
            place=site.place,
            expression=None if site.inside else site.expression,
            function=site.function,
            message=message,
            details=tuple(details),
            fix=fix,
            trace=() if is_note else steps,
            evidence=evidence,
            weight=weight,
            cause=_cause(site, source) if source else "",
            needs=(*needs, *(source.units if source else ())),
            is_tentative=bool(
                (harm and harms.leaves_project(harm.use))
                or (source and source.kind is SourceKind.EXTERNAL)
            ),
        )


def _cause(site: Site, source: ValueSource) -> str:
    """The field or function where one check would mend this site, and others like it."""
    if source.fields:
        return source.fields[0]
    return "" if site.traits & {Trait.PRODUCT, Trait.SCALED} else source.name


def truncation(value: int, got: int) -> str:
    return f"only 32 bits are kept: {value} becomes {got}"


def line_of(place: Place) -> str:
    return f"{display_path(place.path)}:{place.line}"


def library_line(place: Place) -> str:
    """A library's path from its include folder on, which is the same on every machine."""
    return re.sub(r".*/include/(?:eigen3/)?", "", line_of(place))


def describe_use(use: Use) -> str:
    owner, _, member = use.name.rpartition("::")
    name = f"the constructor of {owner}" if owner and owner == member else use.name
    return {
        Sink.ALLOCATION: f"sizes an allocation in {name}" if owner else f"reaches {name}",
        Sink.RETURN: f"is returned by {name}",
        Sink.STORE: f"is stored in {name}" if name else "is stored",
        Sink.ARGUMENT: f"is passed to {name}" if name else "is passed on",
        Sink.COPY: f"is a length for {name}",
        Sink.INDEX: "is an index or offset",
        Sink.LOOP_BOUND: "bounds a loop",
        Sink.COMPARISON: "is compared",
    }[use.sink]


def _harm_at(use: Use, site: Site) -> str:
    is_here = (use.place.path, use.place.line) == (site.place.path, site.place.line)
    return f"the value {describe_use(use)}" + ("" if is_here else f" at {line_of(use.place)}")
