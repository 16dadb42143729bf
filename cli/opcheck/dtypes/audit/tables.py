"""The measurements of an audit, as tables."""

from collections.abc import Iterable, Iterator, Sequence

from opcheck.dtypes.audit.calls import ProbeCall
from opcheck.dtypes.audit.diagnosis import Diagnosis, Reading
from opcheck.dtypes.audit.recipes import Recipe
from opcheck.dtypes.audit.verdicts import in_words, verdict_table
from opcheck.guest.operations import Form
from opcheck.report import Matrix, Row, Table


def abbreviate(dtype: str) -> str:
    return dtype.replace("float", "f").replace("uint", "u").replace("int", "i")


def _key(known: Diagnosis) -> Row:
    target = known.operator.framework.target.name
    return {"target": target, "op": known.op.name, "dtype": known.dtype.name}


def _status(severities: Iterable[str]) -> str:
    found = set(severities)
    return next((each for each in ("error", "warning", "note") if each in found), "ok")


def _fewest(readings: Iterable[Reading]) -> Reading | None:
    """The narrowest exact reading, or else the highest lower bound."""
    ranked = sorted(readings, key=lambda r: (r.at_least, -r.bits if r.at_least else r.bits))
    return ranked[0] if ranked else None


def _result_dtype(known: Diagnosis) -> str | None:
    return known.result_dtype or known.pairs.get(("arrays", known.dtype.name, known.dtype.name))


def _row(known: Diagnosis) -> Row:
    fewest, result = _fewest(known.readings), _result_dtype(known)
    is_heard = known.answered or known.faults
    return {
        **_key(known),
        "result": result,
        "bits": fewest.bits if fewest else None,
        "order": "/".join(dict.fromkeys(known.orders.values())) or None,
        "status": _status(fault.severity for fault in known.faults) if is_heard else None,
        "cell": result if result and not known.dtype.is_float else in_words(known),
    }


def _matrices(diagnoses: Sequence[Diagnosis]) -> Iterator[Table]:
    several = len({known.operator.framework.target.name for known in diagnoses}) > 1
    rows, column = (("op", "dtype"), "target") if several else (("op",), "dtype")
    chart = Matrix(rows=rows, column=column, cell="cell", heat="status")
    for name, title, is_float in (
        ("matrix", "Every operation on floats", True),
        ("integers", "Result dtype for integers", False),
    ):
        chosen = tuple(_row(known) for known in diagnoses if known.dtype.is_float == is_float)
        yield Table(name, title, chosen, chart, detail=True)


def _orders(diagnoses: Sequence[Diagnosis]) -> Table:
    rows = tuple(
        {**_key(known), "layout": layout.name, "order": order}
        for known in diagnoses
        for layout, order in known.orders.items()
    )
    chart = Matrix(rows=("target", "op", "dtype"), column="layout", cell="order")
    return Table("orders", "Order of summation", rows, chart, detail=True)


def _accumulators(diagnoses: Sequence[Diagnosis]) -> Table:
    rows = tuple(
        {
            **_key(known),
            "layout": reading.layout.name,
            "n": reading.n,
            "bits": reading.bits,
            "at_least": reading.at_least,
        }
        for known in diagnoses
        for reading in known.readings
    )
    chart = Matrix(rows=("target", "op", "dtype", "layout"), column="n", cell="bits")
    return Table("accumulators", "Accumulator bits by length", rows, chart, detail=True)


def _has_scalar(call: ProbeCall) -> bool:
    return not all(isinstance(x, Recipe) and x.shape for x in call.operands)


def _promotions(diagnoses: Sequence[Diagnosis], detail: bool) -> Iterator[Table]:
    rows: list[Row] = []
    for known in diagnoses:
        for (form, left, right), result in known.pairs.items():
            faults = (
                fault
                for fault in known.faults
                if {x.dtype for x in fault.call.operands} == {left, right}
                and _has_scalar(fault.call) == (form != "arrays")
            )
            status = _status(fault.severity for fault in faults) if result else None
            mix = {"form": form, "left": left, "right": right, "result": result, "status": status}
            cell = abbreviate(result) if result else "raises"
            shown = {"a": abbreviate(left), "b": abbreviate(right), "cell": cell}
            target = known.operator.framework.target.name
            rows.append({"target": target, "op": known.op.name, **mix, **shown})
    keys = [key for key in ("target", "op") if len({row[key] for row in rows}) > 1]
    arrays = tuple(row for row in rows if row["form"] == "arrays")
    chart = Matrix(rows=(*keys, "a"), column="b", cell="cell", heat="status")
    title = "Result dtype for two arrays: a down, b across"
    yield Table("promotion", title, arrays, chart, detail=detail or bool(keys))
    scalars = tuple(row for row in rows if row["form"] != "arrays")
    chart = Matrix(rows=(*keys, "form", "a"), column="b", cell="cell", heat="status")
    title = "Result dtype with a 0-d array or a Python number"
    yield Table("scalar-promotion", title, scalars, chart, detail=True)


def _rank_0(diagnoses: Sequence[Diagnosis]) -> Table:
    rows = tuple(
        {**_key(known), "axis": str(axis), "taken": taken}
        for known in diagnoses
        for axis, taken in known.rank_0.items()
    )
    chart = Matrix(rows=("target", "op"), column="axis", cell="taken")
    caption = "Libraries differ here, so no answer is a fault."
    return Table("rank-0", "Axes that a 0-d array is taken with", rows, chart, caption, detail=True)


def tabulate(diagnoses: Sequence[Diagnosis], title: str) -> list[Table]:
    only_binary = all(known.op.form is Form.ELEMENTWISE for known in diagnoses)
    tables = [
        verdict_table(diagnoses, title),
        *_matrices(diagnoses),
        *_promotions(diagnoses, detail=not only_binary),
        _accumulators(diagnoses),
        _orders(diagnoses),
        _rank_0(diagnoses),
    ]
    return [table for table in tables if table and table.rows]
