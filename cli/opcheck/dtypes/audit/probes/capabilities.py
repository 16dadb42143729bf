"""The first calls: does the operator take this dtype, and in which layouts?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.dtypes.audit import faults
from opcheck.dtypes.audit.calls import ProbeCall, Refusal, Returned
from opcheck.dtypes.audit.diagnosis import Diagnosis
from opcheck.dtypes.audit.exchanges import judge_result
from opcheck.dtypes.audit.faults import Observation
from opcheck.dtypes.audit.recipes import CONTIGUOUS, STRIDED, VECTOR, WHOLE, Layout
from opcheck.dtypes.audit.session import CrashedError, Probe, ProbeSession
from opcheck.guest.operations import Form


@dataclass(frozen=True)
class LayoutAnswer:
    layout: Layout
    n: int
    call: ProbeCall
    outcome: Returned | Refusal | None
    """None if the process died."""
    is_meant: bool = True
    """False if the operator, having no axis parameter, read the matrix as something else."""

    @property
    def result(self) -> Returned | None:
        return self.outcome if isinstance(self.outcome, Returned) and self.is_meant else None


def _offer(session: ProbeSession, call: ProbeCall) -> Returned | Refusal | None:
    try:
        return session.offer(call)
    except CrashedError as error:
        # Another layout may work, but each hang costs the whole time limit.
        if error.hung:
            raise
        return None


def is_near(want: NDArray[Any], result: object) -> bool:
    """Loose enough for any narrow accumulator, since none has been diagnosed yet."""
    if not isinstance(result, Returned) or result.values.size != want.size:
        return False
    return bool(np.all(abs(result.values - want.reshape(-1)) <= 0.05 * abs(want).max()))


def _means_rows(session: ProbeSession, known: Diagnosis, call: ProbeCall, result: Returned) -> bool:
    """With no axis parameter, an operator may also mean the whole matrix, or its columns."""
    if result.shape != known.op.shape(call):
        return False
    if is_near(known.answer(call)[0], result):
        return True
    whole = ProbeCall((replace(call.x, shape=(call.x.size,)),), 0)
    others = [] if known.op.form is Form.NORMALISATION else [whole, replace(call, axis=0)]
    if any(is_near(known.answer(other)[0], result) for other in others):
        return False
    # The result is then wrong, unless it only repeats a fault that vectors show too.
    return is_near(known.answer(whole)[0], _offer(session, whole))


def _inputs(layout: Layout) -> str:
    return layout.described if layout.sizes else f"arrays of rank {layout.rank}"


class Layouts(Probe[LayoutAnswer]):
    def applies(self, known: Diagnosis) -> bool:
        return True

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[LayoutAnswer]:
        # Some kernels take only whole vectors or blocks.
        blocks = (4, 64, 256) if known.operator.is_users else (4, 64)
        for n in [known.fixed_length] if known.fixed_length else blocks:
            answers = self.ask_all(session, known, n)
            yield from answers
            if not all(isinstance(answer.outcome, Refusal) for answer in answers):
                return

    def ask_all(self, session: ProbeSession, known: Diagnosis, n: int) -> list[LayoutAnswer]:
        def ask(layout: Layout) -> LayoutAnswer:
            call = known.op.dense_in(known.dtype, layout, n)
            return LayoutAnswer(layout, n, call, _offer(session, call))

        operator, form = known.operator, known.op.form
        answers = [ask(WHOLE)] if operator.takes_axis and form is Form.REDUCTION else []
        if not (answers and answers[0].result):
            answers.append(ask(VECTOR))
        takes_vectors = answers[-1].result is not None
        if operator.takes_axis:
            if known.tests_all_shapes or not takes_vectors:
                answers.append(ask(CONTIGUOUS))
            if known.tests_all_shapes or known.dtype.is_float or not takes_vectors:
                answers.append(ask(STRIDED))
        elif operator.rank != 1:
            rows = ask(CONTIGUOUS)
            is_certain = operator.rank == 2 or not takes_vectors or form is Form.NORMALISATION
            # A reduction's shape already tells what it means.
            if rows.result and not is_certain and rows.result.shape != (2,):
                rows = replace(rows, is_meant=_means_rows(session, known, rows.call, rows.result))
            answers.append(rows)
        return answers

    def judge(self, known: Diagnosis, seen: Sequence[LayoutAnswer]) -> Diagnosis:
        layouts, missing = [], dict[str, str]()
        for answer in (each for each in seen if each.n == seen[-1].n):
            if answer.result:
                known = replace(judge_result(known, answer.call, answer.result), small=answer.n)
                layouts += [answer.layout] * (answer.result.shape == known.op.shape(answer.call))
            elif isinstance(answer.outcome, Refusal):
                missing.setdefault(_inputs(answer.layout), f"refused: {answer.outcome.reason}")
            elif not answer.is_meant and answer.layout.is_optional:
                missing[_inputs(answer.layout)] = "it does not give the right answer for that"
            elif not answer.is_meant and known.op.form is not Form.REDUCTION:
                missing[_inputs(answer.layout)] = "it does not work along each row"
        for layout in layouts:
            missing.pop(_inputs(layout), None)
        listed = missing if known.operator.is_users else {}
        return replace(known, layouts=tuple(layouts), missing_layouts=listed)


class OwnLayouts(Layouts):
    """For an operation of several inputs, which lists its layouts itself."""

    def ask_all(self, session: ProbeSession, known: Diagnosis, n: int) -> list[LayoutAnswer]:
        op, answers = known.op, list[LayoutAnswer]()
        for layout in op.layouts(4 if known.fixed_length else n, known.parameters):
            if not layout.is_optional:
                call = op.dense_in(known.dtype, layout, n)
                answers.append(LayoutAnswer(layout, n, call, _offer(session, call)))
            elif answers[0].result:
                # Longer than any tile, since an operator may take one size from another operand.
                call = op.embed(known.dtype, layout, op.sparse(known.dtype, 1024)[0], 1024)
                outcome = _offer(session, call)
                is_meant = is_near(known.answer(call)[0], outcome)
                answers.append(LayoutAnswer(layout, n, call, outcome, is_meant))
            if not known.tests_all_shapes:
                break
        return answers


class SquareMatrix(Probe[Observation]):
    """A forgotten keepdims fails to broadcast, except where there are as many rows as columns."""

    def applies(self, known: Diagnosis) -> bool:
        lacks_rows = _inputs(CONTIGUOUS) in known.missing_layouts and not known.operator.takes_axis
        return bool(known.layouts) and lacks_rows and known.small <= 1024

    def measure(self, session: ProbeSession, known: Diagnosis) -> Iterator[Observation]:
        call = known.op.dense(known.dtype, (known.small, known.small), 1)
        result = session.offer(call)
        if isinstance(result, Refusal) or is_near(known.answer(call)[0], result):
            return
        if _means_rows(session, known, call, result):
            yield from filter(None, [known.wrong_element(call, result)])

    def judge(self, known: Diagnosis, seen: Sequence[Observation]) -> Diagnosis:
        hint = "it raises unless the array is square, as when keepdims=True is missing"
        return known.adding(*(each.fault(faults.WRONG_VALUE, "", hint) for each in seen))
