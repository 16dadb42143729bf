"""Gathers traps into places, and finds the user's own line for each."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from opcheck.binary.lines import SourceLine
from opcheck.binary.symbolizer import Address, Symbolizer
from opcheck.denormals.workloads.log import RunTrace, Trap
from opcheck.denormals.workloads.ownership import is_installed, is_interpreter, is_opcheck, is_own
from opcheck.denormals.workloads.shares import Profile, Share
from opcheck.process import GUEST

_NO_TARGET_FILE = ("<string>", "<stdin>", str(GUEST / "workloads" / "models.py"))


@dataclass(frozen=True)
class CodePlace:
    library: str
    symbol: str | None
    native: SourceLine | None
    """The user's innermost compiled line."""
    python: SourceLine | None
    """The user's innermost Python line."""

    @property
    def line(self) -> SourceLine | None:
        return self.native or self.python


@dataclass(frozen=True)
class SubnormalSite:
    place: CodePlace
    share: Share
    is_alarm: bool
    """Whether its share is high, or it is the busiest of several whose total is."""
    traps: Sequence[Trap]
    offset: int
    """The file offset of the instruction that trapped most often."""
    source: SourceLine | None
    """That instruction's source line, which may be in a library."""
    through: SourceLine | None
    """The innermost Python line, which may be in a library."""
    function: str | None
    """The symbol of the user's innermost compiled function."""
    others: Sequence[CodePlace] = ()
    """The smaller places on the same line, which `share` and `traps` include."""


@dataclass(frozen=True)
class Exposure:
    """Where a workload meets subnormals, and for how much of its time."""

    sites: Sequence[SubnormalSite]
    """Those that warrant a warning come first, and the busiest of each kind first."""
    profile: Profile

    def together(self, sites: Sequence[SubnormalSite]) -> Share:
        """Small shares are mostly noise, so their traps are pooled and their shares not added."""
        small = (trap for site in sites if not site.share.is_high for trap in site.traps)
        return sum((site.share for site in sites if site.share.is_high), self.profile.share(small))

    @functools.cached_property
    def total(self) -> Share:
        return self.together(self.sites)


def _python_line(stack: Sequence[SourceLine]) -> SourceLine | None:
    """The user's innermost line, or the outermost line if all the code is installed packages."""
    real = [f for f in stack if not f.path.startswith("<") and not is_opcheck(f.path)]
    if own := next((frame for frame in real if is_own(frame.path)), None):
        return own
    if any(frame.path in _NO_TARGET_FILE for frame in stack):
        return None
    return next((frame for frame in reversed(real) if "-packages/" in frame.path), None)


def _compiled_frames(stack: Sequence[Address]) -> Iterator[Address]:
    """The frames that may be the user's, from the innermost out to the Python interpreter."""
    for depth, address in enumerate(takewhile(lambda at: not is_interpreter(at.library), stack)):
        # The user's own extension may be installed, so the innermost frame always counts.
        if depth == 0 or is_own(address.library):
            yield address


class SiteFinder(Symbolizer):
    """A context manager, which keeps the symbol tables that it has read."""

    def __init__(self) -> None:
        super().__init__()
        self._own_line = functools.cache(
            lambda address: next((line for line in self.lines(address) if is_own(line.path)), None)
        )

    def function(self, stack: Sequence[Address]) -> str | None:
        own = (at for at in _compiled_frames(stack) if is_own(at.library) or self._own_line(at))
        return next(map(self.symbol, own), None)

    def place(self, trap: Trap) -> CodePlace:
        code, python = trap.native[0], _python_line(trap.python)
        native = next(filter(None, map(self._own_line, _compiled_frames(trap.native))), None)
        if not (native or python) and is_own(code.library):
            # It was built elsewhere, or its sources have moved.
            native = next((at for at in self.lines(code) if not is_installed(at.path)), None)
        return CodePlace(code.library, self.symbol(code), native, python)

    def site(self, place: CodePlace, traps: Sequence[Trap], share: Share) -> SubnormalSite:
        code = statistics.mode(trap.native[0] for trap in traps)
        inner = statistics.mode(next(iter(trap.python), None) for trap in traps)
        through = None if inner and is_opcheck(inner.path) else inner
        source = next(self.lines(code), None)
        function = self.function(statistics.mode(trap.native for trap in traps))
        return SubnormalSite(
            place, share, share.is_high, traps, code.offset, source, through, function
        )

    def exposure(self, traces: Sequence[RunTrace]) -> Exposure:
        """One site for each line of the user's, and one for each place that has no line."""
        profile = Profile.of(traces)
        places = _gather([trap for trace in traces for trap in trace.traps], self)
        parts = [self.site(place, traps, profile.share(traps)) for place, traps in places.items()]
        lines = defaultdict(list)
        for part in sorted(parts, key=_busiest_first):
            lines[part.place.line or part.place].append(part)
        sites = sorted((_merged(same, profile) for same in lines.values()), key=_busiest_first)
        if Exposure(sites, profile).total.is_high:
            sites[0] = replace(sites[0], is_alarm=True)
        return Exposure(sites, profile)


def _busiest_first(site: SubnormalSite) -> tuple[bool, float, int]:
    return not site.is_alarm, -site.share.value, -len(site.traps)


def _gather(traps: Sequence[Trap], finder: SiteFinder) -> dict[CodePlace, list[Trap]]:
    placed = [(finder.place(trap), trap) for trap in traps]
    callers: dict[CodePlace, Counter[SourceLine | None]] = defaultdict(Counter)
    for place, trap in placed:
        if not trap.borrowed:
            callers[replace(place, python=None)][place.python] += 1
    gathered = defaultdict(list)
    for place, trap in placed:
        # A pool's thread was given the main thread's line. If Python threads ran this same code
        # only from other lines, the pool was working for one of them.
        lines = callers[replace(place, python=None)]
        if trap.borrowed and lines and place.python not in lines:
            place = replace(place, python=lines.most_common(1)[0][0])
        gathered[place].append(trap)
    return gathered


def _merged(sites: Sequence[SubnormalSite], profile: Profile) -> SubnormalSite:
    busiest, share = sites[0], Exposure(sites, profile).total
    return replace(
        busiest,
        share=share,
        is_alarm=busiest.is_alarm or share.is_high,
        traps=[trap for site in sites for trap in site.traps],
        others=[site.place for site in sites[1:]],
    )
