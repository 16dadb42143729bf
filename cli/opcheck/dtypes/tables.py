"""The measurements of an audit, as tables."""

from collections.abc import Iterable, Iterator, Sequence

from opcheck.dtypes.calls import Array, Call
from opcheck.dtypes.formats import abbreviate
from opcheck.dtypes.operations import Kind
from opcheck.dtypes.probes.samples import Reading
from opcheck.dtypes.probes.trial import Trial
from opcheck.report import Matrix, Row, Table

_ORDERS = {"sequential": "seq", "pairwise": "pair", "blocked": "blk", "compensated": "comp"}
_ABSENT = "–"
_LEGEND = {
    "/": "a/b: it depends on the axis, strided last",
    "<": "<n: fewer than n bits",
    "+": "n+: n bits or more",
    "seq": "seq: one by one",
    "ln": "8ln: 8 lanes",
    "blk": "blk: in blocks",
    "pair": "pair: pairwise",
    "comp": "comp: compensated",
    _ABSENT: f"{_ABSENT}: not offered",
}
_GLANCE = 24


def _key(trial: Trial) -> Row:
    target = trial.operator.framework.target.name
    return {"target": target, "op": trial.op.name, "dtype": trial.format.name}


def _status(severities: Iterable[str]) -> str:
    found = set(severities)
    return next((each for each in ("error", "warning", "note") if each in found), "ok")


def _fewest(readings: Iterable[Reading]) -> Reading | None:
    """A bound that was not reached says less than any width that was measured."""
    ranked = sorted(readings, key=lambda r: (r.at_least, -r.bits if r.at_least else r.bits))
    return ranked[0] if ranked else None


def _by_layout(texts: Iterable[str]) -> str:
    return "/".join(dict.fromkeys(texts))


def _bits(trial: Trial) -> str:
    is_narrow = trial.kept_bits and trial.has_narrow_parts
    if is_narrow and all(r.bits >= trial.format.needed_bits for r in trial.readings):
        return f"<{trial.format.needed_bits}"
    fewest = (_fewest(r for r in trial.readings if r.layout == layout) for layout in trial.layouts)
    return _by_layout(f"{r.bits}{'+' * r.at_least}" for r in fewest if r)


def _result_dtype(trial: Trial) -> str | None:
    return trial.result_dtype or trial.pairs.get(("arrays", trial.format.name, trial.format.name))


def _cell(trial: Trial, *, brief: bool) -> str:
    if not trial.answered:
        return "crash" if trial.faults else _ABSENT
    result = _result_dtype(trial)
    dtype = abbreviate(result) if result else _ABSENT if trial.pairs else "number"
    if brief and trial.format.is_float:
        return (
            " ".join(filter(None, [dtype * (result != trial.format.name), _bits(trial)])) or dtype
        )
    orders = _by_layout(_ORDERS.get(o, o.replace(" lanes", "ln")) for o in trial.orders.values())
    return " ".join(filter(None, [dtype, _bits(trial), orders]))


def _row(trial: Trial, *, brief: bool) -> Row:
    fewest = _fewest(trial.readings)
    heard = trial.answered or trial.faults
    return {
        **_key(trial),
        "result": _result_dtype(trial),
        "bits": fewest.bits if fewest else None,
        "order": _by_layout(trial.orders.values()) or None,
        "status": _status(fault.severity for fault in trial.faults) if heard else None,
        "cell": _cell(trial, brief=brief),
    }


def _matrices(trials: Sequence[Trial], title: str, several: bool) -> Iterator[Table]:
    floats = tuple(_row(trial, brief=several) for trial in trials if trial.format.is_float)
    integers = tuple(_row(trial, brief=several) for trial in trials if not trial.format.is_float)
    rows, column = (("op", "dtype"), "target") if several else (("op",), "dtype")
    chart = Matrix(rows=rows, column=column, cell="cell", heat="status")
    what = (
        "accumulator bits, or else result dtype"
        if several
        else "result dtype, accumulator bits, order"
    )
    what = what if any(row["bits"] for row in floats) else "result dtype"
    cells = " ".join(str(row["cell"]) for row in floats)
    caption = "; ".join(meaning for mark, meaning in _LEGEND.items() if mark in cells)
    yield Table("matrix", f"{title}: {what}", floats, chart, caption)
    long = several and len({(row["op"], row["dtype"]) for row in integers}) > _GLANCE
    yield Table("integers", f"{title}: result dtype for integers", integers, chart, detail=long)


def _accumulators(trials: Sequence[Trial]) -> Table:
    rows = tuple(
        {
            **_key(trial),
            "layout": reading.layout.name,
            "n": reading.n,
            "bits": reading.bits,
            "at_least": reading.at_least,
        }
        for trial in trials
        for reading in trial.readings
    )
    chart = Matrix(rows=("target", "op", "dtype", "layout"), column="n", cell="bits")
    return Table("accumulators", "Accumulator bits by length", rows, chart, detail=True)


def _has_scalar(call: Call) -> bool:
    return not all(isinstance(x, Array) and x.shape for x in call.operands)


def _promotions(trials: Sequence[Trial], detail: bool) -> Iterator[Table]:
    rows: list[Row] = []
    for trial in trials:
        for (form, left, right), result in trial.pairs.items():
            faults = (
                fault
                for fault in trial.faults
                if {x.dtype for x in fault.call.operands} == {left, right}
                and _has_scalar(fault.call) == (form != "arrays")
            )
            rows.append(
                {
                    "target": trial.operator.framework.target.name,
                    "op": trial.op.name,
                    "form": form,
                    "left": left,
                    "right": right,
                    "result": result,
                    "status": _status(fault.severity for fault in faults) if result else None,
                    "a": abbreviate(left),
                    "b": abbreviate(right),
                    "cell": abbreviate(result) if result else _ABSENT,
                }
            )
    keys = [key for key in ("target", "op") if len({row[key] for row in rows}) > 1]
    arrays = tuple(row for row in rows if row["form"] == "arrays")
    chart = Matrix(rows=(*keys, "a"), column="b", cell="cell", heat="status")
    title = "Result dtype for two arrays: a down, b across"
    yield Table("promotion", title, arrays, chart, detail=detail or bool(keys))
    scalars = tuple(row for row in rows if row["form"] != "arrays")
    chart = Matrix(rows=(*keys, "form", "a"), column="b", cell="cell", heat="status")
    title = "Result dtype with a 0-d array or a Python number"
    yield Table("scalar-promotion", title, scalars, chart, detail=True)


def _rank_0(trials: Sequence[Trial]) -> Table:
    rows = tuple(
        {**_key(trial), "axis": str(axis), "taken": taken}
        for trial in trials
        for axis, taken in trial.rank_0.items()
    )
    chart = Matrix(rows=("target", "op"), column="axis", cell="taken")
    caption = "Libraries differ here, so no answer is a fault."
    return Table("rank-0", "Axes that a 0-d array is taken with", rows, chart, caption, detail=True)


def tabulate(trials: Sequence[Trial], title: str) -> list[Table]:
    several = len({trial.operator.framework.target.name for trial in trials}) > 1
    only_binary = all(trial.op.kind is Kind.BINARY for trial in trials)
    tables = [
        *_matrices(trials, title, several),
        *_promotions(trials, detail=not only_binary),
        _accumulators(trials),
        _rank_0(trials),
    ]
    return [table for table in tables if table.rows]
