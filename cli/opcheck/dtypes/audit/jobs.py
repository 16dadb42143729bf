"""Audits one operator in each chosen dtype, and shares such jobs between workers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import Effort
from opcheck.dtypes.audit.operations import probes_for
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.runners import AuditRunner
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.session import ProbeSession
from opcheck.guest.dtypes import NUMBERS
from opcheck.process import available_cores

WORKERS = min(2, available_cores())
"""Each worker holds a framework and its largest input, so there are few."""

T = TypeVar("T")
R = TypeVar("R")


def share_out(work: Callable[[Iterator[T]], R], jobs: Sequence[T], workers: int) -> list[R]:
    """Runs `work` in up to `workers` threads, each of which takes the next job when it is free."""
    queue, count = iter(jobs), min(workers, len(jobs))
    if count <= 1:
        return [work(queue)]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, [queue] * count))


def try_operator(
    operator: Operator,
    runner: AuditRunner,
    scope: AuditScope,
    effort: Effort,
    dtypes: Iterable[str],
    hangs: Counter[str] | None = None,
) -> list[Diagnosis]:
    hangs, done = Counter() if hangs is None else hangs, list[Diagnosis]()
    for name in (each for each in dtypes if not operator.lacks(each)):
        checks_axes = effort.exhaustive or not any(known.layouts for known in done)
        its_effort = replace(
            effort,
            checks_axes=checks_axes,
            # One loop usually serves every dtype, so each need not repeat all of float32's calls.
            crosses=effort.exhaustive and name in ("float32", *scope.dtypes),
            partners=scope.partners(name, operator.framework.dtypes),
        )
        session = ProbeSession(runner, Diagnosis(operator, NUMBERS[name], its_effort))
        done.append(session.diagnose(probes_for(operator.op, NUMBERS[name]), hangs))
    return done
