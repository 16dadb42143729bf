"""Reports the places that compute with subnormals, their shares of the time, and their growth."""

import os

from opcheck.denormals.rules import DENORMAL_EXPOSURE
from opcheck.denormals.workloads.growth import ExposureHistory, joined
from opcheck.denormals.workloads.instructions import kinds_in
from opcheck.denormals.workloads.judging import places
from opcheck.denormals.workloads.judging.answers import Answer, library_name, percent, runs
from opcheck.denormals.workloads.judging.fixes import fix_for
from opcheck.denormals.workloads.judging.owners import owner
from opcheck.denormals.workloads.sampling import Sampling
from opcheck.denormals.workloads.shares import FEW_TICKS, THRESHOLD, Share
from opcheck.denormals.workloads.sites import Exposure, SubnormalSite
from opcheck.denormals.workloads.study import Study
from opcheck.report import Bars, Key, Lines, Origin, Row, Table, display_path

_LIMIT = f"{THRESHOLD:.0%}"
_CANNOT_TRAP = "this CPU cannot trap on subnormals: run on x86-64 to locate them"


def _name(subject: Key) -> str:
    return os.path.basename(subject.program[0]) if subject.program else str(subject)


def _interval(share: Share) -> str:
    return " to ".join(map(percent, share.interval))


def _headlines(site: SubnormalSite, found: Exposure) -> tuple[str, str | None]:
    """A finding's message, and the title of its group."""
    name, total = places.short_name(site.place), found.total
    who = "this line" if site.place.line else name
    if site.share.is_high:
        return f"{who} meets subnormals during {percent(site.share.value)} of the CPU time", None
    if site.is_alarm:
        during = f"during {percent(total.value)} of the CPU time"
        return f"it meets subnormals {during}, most often in {name}", None
    message = f"{who} rarely meets subnormals"
    if site.share.is_inconclusive:
        during = f"during {_interval(site.share)} of the CPU time"
        message = f"inconclusive: {who} meets subnormals {during}"
    if total.is_inconclusive:
        return message, f"inconclusive: these places may add up to over {_LIMIT} of the CPU time"
    return message, "smaller places that meet subnormals" if total.is_high else "rare subnormals"


def _report(answer: Answer, study: Study, found: Exposure, site: SubnormalSite) -> None:
    place, share, code = site.place, site.share, owner(site)
    message, group = _headlines(site, found)
    details = [*places.whereabouts(site), *places.instruction_costs(site, study.penalties)]
    if site.is_alarm and site is found.sites[0]:
        details.append("other CPUs differ: run the same command on the ones that you deploy to")
    if site.is_alarm:
        fix = fix_for(answer.subject, study, site)
    elif found.total.is_inconclusive:
        fix = f"raise --budget to learn whether it is over {_LIMIT}, which would be a warning"
    elif found.total.is_high:
        fix = "deal with the warning first: flushing there may cover this too"
    else:
        fix = "none is needed while it stays rare"
    same_key = found.together([other for other in found.sites if owner(other) == code])
    answer.report(
        DENORMAL_EXPOSURE,
        alarm=site.is_alarm,
        code=code,
        message=message,
        group=group,
        details=tuple(details),
        fix=fix,
        evidence={
            "library": display_path(place.library) if place.library else "",
            "symbol": place.symbol or "",
            "offset": site.offset,
            "source": places.shown(site.source) if site.source else None,
            "python": places.shown(place.python) if place.python else None,
            "share": share.value,
            **dict(zip(("low", "high"), share.interval, strict=True)),
            "samples": share.ticks,
            "instructions": list(places.instruction_rows(site, study.penalties)),
        },
        origin=Origin(answer.unit, sampled=True, tentative=same_key.is_marginal),
        **places.locate(site),
    )


def _sites_table(sites: list[SubnormalSite]) -> Table:
    rows: tuple[Row, ...] = tuple(
        {
            "line": places.shown(site.place.line) if site.place.line else None,
            "code": places.short_name(site.place)
            if site.place.symbol or site.place.line
            else f"{site.offset:#x}",
            "library": library_name(site.place.library),
            "percent": 100 * site.share.value,
            "low": 100 * site.share.interval[0],
            "high": 100 * site.share.interval[1],
            "instructions": ", ".join(dict.fromkeys(kind.kind for kind in kinds_in(site.traps))),
        }
        for site in sites
    )
    labels = ("line", "code") if any(row["line"] for row in rows) else ("library", "code")
    chart = Bars(
        labels=labels, value="percent", low="low", high="high", unit="%", after=("instructions",)
    )
    caption = (
        "The share of the CPU time in which that code was meeting subnormals, with a 99% "
        "interval. This is not the time lost to them."
    )
    return Table("exposure", "Where it meets subnormals", rows, chart, caption)


def _growth_table(subject: Key, growth: ExposureHistory) -> Table:
    axis = "CPU seconds" if subject.program else "calls"
    rows: tuple[Row, ...] = tuple(
        {"series": "subnormals", axis: round(period.end, 3), "percent": 100 * period.share.value}
        for period in growth.curve()
    )
    chart = Lines(x=axis, y="percent", series="series")
    caption = "The share of the CPU time in which it meets subnormals, as it runs."
    return Table("growth", "How exposure grows", rows, chart, caption, detail=True)


def _history(subject: Key, growth: ExposureHistory, total: Share) -> str:
    """When exposure starts, grows and ends, unless it is the same throughout."""

    def moment(index: int) -> str:
        at = growth.periods[index].start
        seconds = float(f"{at:.2g}")
        return f"{seconds:g} s of CPU time" if subject.program else runs(subject, int(at))

    events = [f"first appear after about {moment(growth.onset)}"] if growth.onset else []
    if moment(growth.latest) != moment(growth.onset):
        early = joined(growth.periods[growth.onset : growth.latest]).share.value
        late = (growth.later_state.share if subject.program else total).value
        events.append(
            f"grow from {percent(early)} to {percent(late)} after {moment(growth.latest)}"
        )
    ended = 1 + max(index for index, p in enumerate(growth.periods) if p.meets_subnormals)
    if ended < 0.8 * len(growth.periods):
        events.append(f"are gone after {moment(ended)}")
    return f"Subnormals {', and '.join(events)}. " if events else ""


def _sentence(subject: Key, sampling: Sampling, found: Exposure) -> str:
    total, growth, made = found.total, sampling.growth, runs(subject, sampling.calls)
    if not found.sites:
        later = " --warmup N looks at a later state." if growth and not subject.program else ""
        return f"{_name(subject)} meets no subnormals in {made}.{later}"
    history = _history(subject, growth, total) if growth else ""
    if growth and growth.later_state.start and not subject.program:
        span = f"In calls {growth.later_state.start + 1:,} to {sampling.calls:,}"
    else:
        span = f"Over {made}"
    if total.is_high:
        share = f"{percent(total.value)} of its CPU time ({_interval(total)})"
    elif total.is_inconclusive:
        share = f"{_interval(total)} of its CPU time: inconclusive, as a warning starts at {_LIMIT}"
    else:
        share = f"under {_LIMIT} of its CPU time"
    return f"{history}{span}, {_name(subject)} meets subnormals during {share}."


def judge(subject: Key, study: Study) -> Answer:
    answer, sampling, found = Answer(subject, "exposure"), study.sampling, study.exposure
    if sampling and (failure := sampling.failure):
        reason = f"sampling stopped after {runs(subject, sampling.calls)}, when it {failure.how}"
        # A callable may simply run out of data, but a crash could be the sampler's doing.
        is_finite = failure.how.startswith("raised") and sampling.calls > 0
        (answer.not_covered if is_finite else answer.not_checked)(reason)
    if sampling is None or found is None:
        if study.timed and study.timed.met_subnormals:
            answer.sentence = "The CPU's flags show subnormals or underflow, but not where."
        answer.not_covered(_CANNOT_TRAP if sampling else "skipped by --no-locate")
        return answer
    for site in found.sites:
        _report(answer, study, found, site)
    if alarms := [site for site in found.sites if site.is_alarm]:
        answer.tables.append(_sites_table(alarms))
    is_thin = bool(found.sites) and not alarms and found.total.ticks < FEW_TICKS
    if is_thin:
        reason = "it meets subnormals, but used too little CPU time to say how often"
        answer.not_covered(f"{reason}: give it more work, or raise --budget")
    if sampling.growth and found.sites:
        answer.tables.append(_growth_table(subject, sampling.growth))
    if sampling.calls:
        answer.sentence, answer.has_verdict = _sentence(subject, sampling, found), not is_thin
    is_open = bool(found.sites) and found.total.is_inconclusive
    answer.is_settled = found.total.ticks >= FEW_TICKS and not is_open
    return answer
