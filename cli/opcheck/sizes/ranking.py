"""How likely a warning is to be a real fault. This orders findings, and never removes one."""

import re

from opcheck.sizes.linking.estimates import SourceKind, ValueSource
from opcheck.sizes.linking.harms import Harm
from opcheck.sizes.summaries import ON_STACK, Sink, Site, SiteKind, Trait

CERTAIN = 24
"""For what is wrong whatever the input, such as a constant that wraps."""
DIAGNOSTIC = 10
"""For what clang itself reports."""

_SOURCES = {
    SourceKind.INPUT: 6,
    SourceKind.API_PARAMETER: 5,
    SourceKind.API_FIELD: 2,
    SourceKind.MEASURES: 1,
    SourceKind.EXTERNAL: 1,
}
_SINKS = {Sink.ALLOCATION: 7, Sink.RETURN: 4, Sink.STORE: -1, Sink.ARGUMENT: -1}
_KINDS = {
    # Whoever chose a 64-bit type expected large values.
    SiteKind.CONVERSION: 3,
    SiteKind.CAST: 3,
    SiteKind.FILE_POSITION: 4,
    SiteKind.SERIALIZED: 6,
    SiteKind.CHECK: 3,
}
_TRAITS = {
    # Factors that each look harmless are how sizes really get large.
    Trait.PRODUCT: 2,
    Trait.ACCUMULATED: 4,
    Trait.COUNTER: -3,
    Trait.DOUBLED: -4,
    Trait.BLOCKS: -6,
    Trait.EVERY_TARGET: -1,
    Trait.FLOAT: -6,
}
_ALLOCATOR_NAME = re.compile(r"alloc|reserve|resize|seek|truncate", re.IGNORECASE)
_SHORT_TRACE = 2


def weight_of(site: Site, source: ValueSource | None, harm: Harm | None, remoteness: int) -> int:
    """`remoteness` counts one if users never run the site, and one if it is in vendored code."""
    weight = _KINDS.get(site.kind, 0) + sum(_TRAITS.get(trait, 0) for trait in site.traits)
    weight -= 8 * remoteness
    if source:
        # Each step through a field or a call may hide a check that the analysis missed.
        weight += _SOURCES.get(source.kind, 0) - min(max(len(source.steps) - _SHORT_TRACE, 0), 6)
        # A file can claim a billion elements. A caller who asks for them fails in other ways first.
        is_one_count = site.kind is SiteKind.PRODUCT and Trait.PRODUCT not in site.traits
        weight -= 3 * (is_one_count and source.kind is not SourceKind.INPUT)
    if site.kind is SiteKind.SERIALIZED and not site.uses[0].name.startswith("mem"):
        weight += 6  # A byte buffer may never leave the process, but a stream does.
    # A file that is loaded whole could not be much larger anyway.
    if harm and not (site.kind is SiteKind.FILE_POSITION and harm.use.sink is Sink.ALLOCATION):
        use = harm.use
        weight += _SINKS.get(use.sink, 0) - 4 * harm.is_through_field
        weight += 6 * (use.sink is Sink.ARGUMENT and bool(_ALLOCATOR_NAME.search(use.name)))
        # A capacity that comes out small costs time, as the container grows when it must.
        weight -= 8 * (use.sink is Sink.ALLOCATION and use.name.endswith("::reserve"))
        weight -= 10 * (use.name == ON_STACK)  # The stack runs out long before a size wraps.
    return weight
