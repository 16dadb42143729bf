"""Everything that a check can ask about the whole project."""

import functools
from collections.abc import Collection, Sequence

from opcheck.report import Key
from opcheck.sizes.linking.evidence import Evidence
from opcheck.sizes.linking.functions import FunctionSummaries
from opcheck.sizes.linking.harms import Harms
from opcheck.sizes.linking.public_api import PublicApi
from opcheck.sizes.sources import Sources
from opcheck.sizes.summaries import Site, SiteKind, Summary
from opcheck.sizes.targets import Target


class LinkedProject:
    def __init__(
        self,
        target: Target,
        summaries: Sequence[tuple[Key, Summary]],
        units: Collection[str],
        included: Collection[str],
        api: Sequence[str],
        sources: Sources,
    ) -> None:
        self.target = target
        self.sources = sources
        functions = FunctionSummaries(summaries)
        own = {path for _, summary in summaries for path in summary.files}
        self.api = public = PublicApi(functions, units, own, {*own, *included}, api, sources)
        self.harms = Harms(functions)
        self.evidence = Evidence(functions, public)
        self.sites = {
            (site, ""): unit for unit, summary in summaries[::-1] for site in summary.constants
        }
        """Each site and the function that it was found in, with the first unit that has it."""
        for site, owner, unit in functions.sites:
            if public.stands_alone(owner):
                self.sites.setdefault((site, owner), unit)

    def arithmetic_beside(self, site: Site, *more: SiteKind) -> list[Site]:
        """The sums and products on the line of `site` that may wrap, in the order they run."""
        kinds = (*more, SiteKind.SUM, SiteKind.PRODUCT)
        found = (s for s in self._lines[site.place.path, site.place.line] if s.kind in kinds)
        return list({other.place: other for other in found if len(other.operands) == 2}.values())

    @functools.cached_property
    def _lines(self) -> dict[tuple[str, int], list[Site]]:
        lines: dict[tuple[str, int], list[Site]] = {}
        for site, _ in self.sites:
            lines.setdefault((site.place.path, site.place.line), []).append(site)
        return lines
