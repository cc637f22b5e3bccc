"""A cursor, as DB-API 2.0 has it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow

from ._dbapi import InterfaceError, TypeCode
from ._encoding import Params
from ._native import ProgrammingError
from ._result import Result

Row = tuple[Any, ...]
Column = tuple[str, str, None, None, None, None, bool]


class Cursor:
    """Runs statements, and gives their rows as tuples. Make one with `Connection.cursor`."""

    def __init__(self, sql: Callable[[str, Params | None], Result]) -> None:
        self._sql: Callable[[str, Params | None], Result] | None = sql
        self._rows: Iterator[Row] | None = None
        #: How many rows `fetchmany` gives by default.
        self.arraysize = 1
        #: Each column of the last query: its name, its type, and at the end whether it can be NULL.
        self.description: list[Column] | None = None
        #: The rows that the last write has changed, and -1 after any other statement.
        self.rowcount = -1

    def execute(self, operation: str, parameters: Params | None = None) -> Cursor:
        """Runs one statement. `parameters` is a list for `?` or `$1`, or a dict for `$name`."""
        if self._sql is None:
            raise InterfaceError("The cursor is closed")
        self._rows, self.description, self.rowcount = None, None, -1
        result = self._sql(operation, parameters)
        if (count := result._rows_written()) is not None:
            self.rowcount = count
            return self
        schema, batches = result._stream()
        if schema.names:
            self.description = [
                (column.name, TypeCode(column.type), None, None, None, None, column.nullable)
                for column in schema
            ]
            self._rows = (row for batch in batches for row in rows_of(batch))
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Params]) -> Cursor:
        """Runs the statement once for each set of parameters. Each write commits by itself."""
        counts = [self.execute(operation, values).rowcount for values in seq_of_parameters]
        self.rowcount = -1 if -1 in counts else sum(counts)
        return self

    def __iter__(self) -> Iterator[Row]:
        if self._sql is None:
            raise InterfaceError("The cursor is closed")
        if self._rows is None:
            raise ProgrammingError("The last statement has given no rows")
        return self._rows

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        return next(iter(self), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """Up to `size` further rows."""
        return list(islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        """All further rows."""
        return list(self)

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing."""

    def close(self) -> None:
        """Stops the last query."""
        self._sql, self._rows = None, None

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def rows_of(batch: pyarrow.RecordBatch) -> Iterator[Row]:
    return zip(*(column.to_pylist() for column in batch.columns), strict=True)
