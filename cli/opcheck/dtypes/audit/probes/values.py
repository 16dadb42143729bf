"""Plain wrong answers, on inputs that leave rounding little to do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from opcheck.dtypes.audit import faults
from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.effort import TYPICAL
from opcheck.dtypes.audit.faults import Observation
from opcheck.dtypes.audit.recipes import Layout, Storage
from opcheck.dtypes.audit.session import Probe, ProbeSession
from opcheck.guest.dtypes import NUMBERS

_FOR_INTEGERS = (1, 4, 33, 64, 1031)
"""Fewer lengths for the eight integer dtypes, whose kernels are mostly one template."""
_LONGEST = 2**20 + 3


def _is_float32_step(known: Diagnosis, seen: Observation) -> bool:
    """A float32 step that only some lengths take, such as a reciprocal, is narrow but no bug."""
    if known.dtype.name != "float64" or known.kept_bits is not None:
        return False
    return not replace(known, kept_bits=24).wrong_element(seen.call, seen.result)


def _lengths(known: Diagnosis) -> Iterator[int]:
    effort, is_float = known.effort, known.dtype.is_float
    gets_all = is_float or effort.crosses or (effort.exhaustive and known.dtype.name == "int32")
    for n in sorted({known.small, *(() if known.fixed_length else effort.lengths)}):
        is_affordable = known.tests_all_shapes or n == known.small or (n > 1 and is_float)
        is_wanted = gets_all or n in (known.small, *_FOR_INTEGERS)
        if n <= known.longest and is_affordable and is_wanted:
            yield n


def _layouts_at(known: Diagnosis, n: int) -> Sequence[Layout]:
    effort = known.effort
    fitting = [layout for layout in known.layouts if known.fitted(layout, n) == [n]]
    if effort.crosses or n == known.small or (effort.exhaustive and n == max(effort.lengths)):
        return fitting
    turn = list(NUMBERS).index(known.dtype.name) + effort.lengths.index(n)
    return fitting and [fitting[turn % len(fitting)]]


def unusual_arrays(known: Diagnosis) -> Iterator[ProbeCall]:
    """One very long line and many short ones, for threaded paths; then other memory orders."""
    op, dtype, is_exhaustive = known.op, known.dtype, known.effort.exhaustive
    is_float32 = dtype.name == "float32"
    if known.longest > _LONGEST and is_exhaustive and is_float32 and known.takes_small_terms:
        yield op.embed(dtype, known.layouts[0], op.sparse(dtype, _LONGEST)[0], _LONGEST, lines=1)
    for layout in known.layouts:
        if known.small > min(op.longest_dense(dtype), TYPICAL):
            break
        call = op.dense_in(dtype, layout, known.small)
        if len(call.operands) > 1:
            break  # Only the operation knows which shapes go together.
        if layout.rank == 2 and (is_exhaustive or is_float32):
            n = known.fixed_length or known.small + 1
            yield op.dense(dtype, layout.shape(n, 67), layout.axis)
            yield replace(call, operands=(replace(call.x, storage=Storage.COLUMN_MAJOR),))
        if layout.rank == 2 and is_exhaustive and is_float32:
            yield op.dense(dtype, layout.shape(known.small, 1031), layout.axis)
        if is_exhaustive:
            yield replace(call, operands=(replace(call.x, storage=Storage.SLICED),))


@dataclass(frozen=True)
class Values(Probe[Observation]):
    """Observes only wrong elements, and stops at the first that is a plain bug."""

    further: Callable[[Diagnosis], Iterable[ProbeCall]] = unusual_arrays
    """The calls to make after each length has been tried."""
    hint: Callable[[Diagnosis, Observation], Sequence[str]] = lambda known, seen: ()
    """Gives lines that explain a wrong element."""

    def applies(self, known: Diagnosis) -> bool:
        return bool(known.layouts) and known.longest > 0

    def _calls_at(self, known: Diagnosis, layout: Layout, n: int) -> Iterator[ProbeCall]:
        op, dtype = known.op, known.dtype
        if op.has_correction and n <= known.parameters.correction:
            return
        if n <= op.longest_dense(dtype):
            yield op.dense_in(dtype, layout, n)
        if known.takes_small_terms:
            yield from (op.embed(dtype, layout, line, n) for line in op.sparse(dtype, n))

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        narrow = list[Observation]()

        def first_bug(calls: Iterable[ProbeCall]) -> Observation | None:
            for seen in filter(None, map(session.wrong_element, calls)):
                if not _is_float32_step(known, seen):
                    return seen
                narrow.append(seen)
            return None

        def shrunk(bug: Observation, layout: Layout, passing: int, n: int) -> Observation:
            while known.effort.cheap_shapes and n - passing > 1:
                middle = (passing + n) // 2
                if smaller := first_bug(self._calls_at(known, layout, middle)):
                    n, bug = middle, smaller
                else:
                    passing = middle
            return bug

        lengths = list(_lengths(known))
        plan = [
            (layout, passing, n, list(self._calls_at(known, layout, n)))
            for passing, n in zip([0, *lengths], lengths, strict=False)
            for layout in _layouts_at(known, n)
        ]
        session.prefetch(call for *_, calls in plan for call in calls)
        for layout, passing, n, calls in plan:
            if bug := first_bug(calls):
                yield shrunk(bug, layout, passing, n)
                return
        session.prefetch(further := list(self.further(known)))
        if bug := first_bug(further):
            yield bug
        yield from narrow[:1]

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        if not seen:
            return known
        if _is_float32_step(known, seen[0]):
            return replace(known.adding(seen[0].fault(faults.NARROW)), kept_bits=24)
        details = self.hint(known, seen[0]) if isinstance(seen[0].got, float) else ()
        # A plain bug can imitate some of the earlier diagnoses, which are withdrawn.
        kept = tuple(each for each in known.faults if not each.kind.needs_right_values)
        return replace(known, faults=kept).adding(seen[0].fault(faults.WRONG_VALUE, "", *details))
