"""Python's tables and values in Arrow's stream format, which the engine reads."""

import re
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
        # pyarrow would cut a pandas timestamp to microseconds.
        if getattr(value, "nanosecond", 0):
            return pyarrow.array([value], pyarrow.timestamp("ns", value.tzinfo))
        # To pyarrow, pandas' NA and NaT are NULL only if a float's NaN is.
        return pyarrow.array([value], from_pandas=not isinstance(value, float | list))
    except CONVERSION_ERRORS as error:
        raise Error(f"Cannot bind a {type(value).__name__} to ${name}") from error


def encode(table: pyarrow.Table) -> bytes:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
