"""bench-denormals with no target: what subnormals cost this CPU, on the built-in kernels."""

import random
from collections.abc import Sequence

from opcheck.denormals.survey.measure import measure
from opcheck.denormals.survey.plan import plan
from opcheck.denormals.survey.summary import summarise
from opcheck.progress import Progress
from opcheck.report import Report


def survey(
    *,
    kernels: Sequence[str],
    dtypes: Sequence[str],
    isas: Sequence[str],
    densities: Sequence[float],
    size: int | None,
    budget: float | None,
    progress: Progress,
) -> Report:
    """An empty or None argument means its default."""
    work = plan(kernels, dtypes, isas, densities, size, budget)
    shuffler = random.Random()
    measurements = []
    with progress("Timing kernels", len(work.variants)) as advance:
        for variant in work.variants:
            measurements.append(measure(variant, work, shuffler))
            advance()
    return summarise(work, measurements)
