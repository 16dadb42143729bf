"""Audits one operator in each chosen dtype, and holds what an audit has found."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import Effort
from opcheck.dtypes.audit.findings import finding
from opcheck.dtypes.audit.operations import probes_for
from opcheck.dtypes.audit.operators import Operator
from opcheck.dtypes.audit.runners import AuditRunner
from opcheck.dtypes.audit.scope import AuditScope
from opcheck.dtypes.audit.session import ProbeSession
from opcheck.guest.dtypes import NUMBERS
from opcheck.guest.operations import OPERATIONS
from opcheck.process import available_cores
from opcheck.report import Finding, Key, Unchecked

_COMMONEST = ("float32", "float64", "float16", "bfloat16", "int32")
WORKERS = min(2, available_cores())
"""Each worker holds a framework and its largest input, so there are few."""

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class AuditResult:
    title: str
    diagnoses: tuple[Diagnosis, ...] = ()
    limits: tuple[tuple[str, str], ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    notices: tuple[str, ...] = ()

    def findings(self) -> Iterator[Finding]:
        for known in self.diagnoses:
            yield from (finding(known.operator, known.dtype.name, f) for f in known.faults)

    def checked(self) -> Iterator[Key]:
        return (k.operator.unit(k.dtype.name) for k in self.diagnoses if k.is_complete)


def commonest_first(dtypes: Sequence[str]) -> list[str]:
    """The first dtype may be the only one whose axes are checked."""
    return list(dict.fromkeys([*(name for name in _COMMONEST if name in dtypes), *dtypes]))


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


def in_order(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    order = [*OPERATIONS, *NUMBERS]
    return sorted(diagnoses, key=lambda t: (order.index(t.op.name), order.index(t.dtype.name)))


def gaps(diagnoses: Sequence[Diagnosis]) -> Iterator[tuple[str, str]]:
    """What could not be tried, as (subject, reason) pairs."""
    for known in diagnoses:
        unit = f"{known.operator.spelling or known.operator.name}({known.dtype.name})"
        if known.is_refused:
            reason = f"refused: {known.refusals[0].reason}"
            yield unit, reason if known.operator.is_users else "every call raised"
            continue
        for what, why in {**known.missing_layouts, **known.gaps}.items():
            yield unit, f"{what}: {why}"
