"""Python's tables and values in Arrow's stream format, which the engine reads."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow

from ._native import Error

Params = Mapping[str, object] | Sequence[object]

UNNAMED_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
CONVERSION_ERRORS = (pyarrow.ArrowException, TypeError, ValueError, OverflowError)


def encode_table(name: str, data: object) -> bytes:
    if not hasattr(data, "__arrow_c_stream__"):
        raise Error(
            f"Cannot register '{name}': a {type(data).__name__} is no Arrow stream. "
            "Give a pandas or Polars DataFrame, or a pyarrow Table"
        )
    try:
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(data, pandas.DataFrame):
            # Its own stream leaves out an index of consecutive numbers, even a named one.
            table = pyarrow.Table.from_pandas(data, preserve_index=True)
        else:
            table = pyarrow.RecordBatchReader.from_stream(data).read_all()
        names = enumerate(table.column_names)
        table = table.select([at for at, n in names if not UNNAMED_PANDAS_INDEX.fullmatch(n)])
        return encode(table.replace_schema_metadata(None))
    except CONVERSION_ERRORS as error:
        raise Error(f"Cannot register '{name}': {error}") from error


def encode_params(params: Params) -> bytes:
    if isinstance(params, Mapping):
        named = dict(params)
    elif isinstance(params, list | tuple):
        named = {str(number): value for number, value in enumerate(params, start=1)}
    else:
        raise Error(f"params must be a dict, list or tuple, not a {type(params).__name__}")
    columns = {str(name): column_of(name, value) for name, value in named.items()}
    return encode(pyarrow.table(columns))


def column_of(name: str, value: Any) -> pyarrow.Array:
    try:
        if isinstance(value, list | tuple):
            return pyarrow.ListArray.from_arrays([0, len(value)], array_of(value))
        return array_of([value])
    except CONVERSION_ERRORS as error:
        raise Error(f"Cannot bind a {type(value).__name__} to ${name}") from error


def array_of(values: Sequence[Any]) -> pyarrow.Array:
    for value in values:
        # pyarrow would cut the times of pandas to microseconds, and refuses NumPy's days.
        if getattr(value, "nanosecond", 0) > 0:
            return pyarrow.array(values, pyarrow.timestamp("ns", value.tzinfo), from_pandas=True)
        if getattr(value, "nanoseconds", 0) > 0:
            return pyarrow.array(values, pyarrow.duration("ns"), from_pandas=True)
        if str(getattr(value, "dtype", "")) == "datetime64[D]":
            return pyarrow.array([day.item() for day in values], pyarrow.date32())
    # To pyarrow, the NA and NaT of pandas are NULL only if a float's NaN is.
    return pyarrow.array(values, from_pandas=not any(isinstance(v, float) for v in values))


def encode(table: pyarrow.Table) -> bytes:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
