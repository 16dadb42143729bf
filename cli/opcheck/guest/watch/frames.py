"""Turns the reductions and casts of a pandas DataFrame into those of numpy arrays."""

from collections.abc import Iterator
from typing import Any

import numpy

from ..dtypes import DTYPES
from .arrays import package_of
from .libraries import NotJudgedError
from .reductions import ReductionCall


def is_table(value: Any) -> bool:
    return type(value).__name__ == "DataFrame" and package_of(type(value)) == "pandas"


def cast_columns(table: Any, result: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name, the old values and the new ones of each column that has become a narrower float."""
    if not (is_table(result) or type(result) is numpy.ndarray) or result.shape != table.shape:
        return
    dtypes = result.dtypes if is_table(result) else [result.dtype] * result.shape[1]
    for place, (old, new) in enumerate(zip(table.dtypes, dtypes, strict=True)):
        if str(new) in ("float16", "float32") and str(old) in DTYPES.keys() - {str(new)}:
            after = result.iloc[:, place].to_numpy() if is_table(result) else result[:, place]
            yield repr(table.columns[place]), table.iloc[:, place].to_numpy(), after


def as_arrays(call: ReductionCall, result: Any) -> Iterator[tuple[Any, Any]]:
    """Pairs of an input and its result: one for each dtype among the columns."""
    table = call.array
    axis = call.positional[0] if call.positional else call.keywords.get("axis", 0)
    if type(axis) is str:
        axis = int(axis == "columns")
        call.positional, call.keywords = call.positional[:0], {**call.keywords, "axis": axis}
    dtypes = list(table.dtypes)
    plain = {str(d) for d in dtypes if isinstance(d, numpy.dtype) and str(d) in DTYPES}
    if len(set(map(str, dtypes))) == len(plain) == 1:
        parts = [(table, result)]
    elif plain and axis == 0 and table.columns.is_unique:
        names = table.dtypes.astype(str)
        groups = (table.columns[names == name] for name in plain)
        parts = [(table[columns], result[columns]) for columns in groups]
    else:
        raise NotJudgedError("its columns are not plain numbers of one dtype")
    for part, outcome in parts:
        values, got = numpy.asarray(part), numpy.asarray(outcome)
        # Beside a wider column, a result is stored wider than it was computed.
        is_widened = got.dtype == object or (len(parts) > 1 and got.dtype.kind == "f")
        if values.dtype.kind == "f" and is_widened:
            with numpy.errstate(over="ignore"):
                got = got.astype(values.dtype)
        yield values, outcome if type(outcome) is float and values.dtype.kind == "f" else got
