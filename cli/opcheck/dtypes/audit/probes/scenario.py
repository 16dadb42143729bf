"""A call that is built to show one particular fault, for operations of several inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes import rules
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.faults import FaultKind, Symptom
from opcheck.dtypes.audit.probes.overflow import OVERFLOWS
from opcheck.dtypes.audit.recipes import Layout
from opcheck.dtypes.audit.session import Probe, ProbeSession

Builder = Callable[[Layout, int], ProbeCall]
"""Makes a call in a layout, at a length."""


@dataclass(frozen=True)
class Scenario(Probe[Symptom]):
    build: Builder
    kind: FaultKind
    share: float
    """The error, as a share of the answer, that no sound operator reaches."""
    message: str = ""
    lengths: Sequence[int] = (0,)
    """Tried in turn, until one shows the fault. 0 is the smallest that the operator takes."""
    control: Builder | None = None
    """A similar call that an operator with just this fault gets right."""
    kept_bits: int | None = None
    """For a narrow partial result, the bits that later probes may then count on."""

    def applies(self, known: Diagnosis) -> bool:
        is_explained = known.kept_bits and (self.kept_bits or self.kind.rule is rules.NARROW_COUNT)
        is_out_of_reach = self.kind is OVERFLOWS and known.dtype.name != "float16"
        is_needless = known.found(self.kind) or is_explained or is_out_of_reach
        return bool(known.layouts) and not is_needless

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Symptom]:
        for layout in known.layouts:
            for n in known.fitted(layout, *self.lengths):
                seen = session.worst_element(self.build(layout, n), self.share)
                if seen and seen.is_off:
                    control = self.control and session.worst_element(self.control(layout, n), 0.05)
                    yield Symptom(layout, seen, control)
                    break

    def judge(self, known: Diagnosis, seen: Sequence[Symptom]) -> Diagnosis:
        failing = {t.layout: t.seen for t in seen if not (t.control and t.control.is_off)}
        if not failing:
            return known
        simplest = min(failing.values(), key=lambda each: known.op.cost(each.call))
        known = known.adding(simplest.fault(self.kind, self.message, *known.only_in(failing)))
        return replace(known, kept_bits=self.kept_bits or known.kept_bits)
