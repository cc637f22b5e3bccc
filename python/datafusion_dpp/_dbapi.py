"""The constants, types and further exceptions that DB-API 2.0 asks of a module."""

import datetime
from collections.abc import Callable

import pyarrow
from pyarrow import types

from ._native import DatabaseError, Error

apilevel = "2.0"
#: Threads may share a connection, but not a cursor.
threadsafety = 2
paramstyle = "qmark"


class Warning(Exception):
    """Nothing raises it."""


class InterfaceError(Error):
    """A connection or a cursor was used after it was closed."""


class IntegrityError(DatabaseError):
    """Nothing raises it, since no table has constraints."""


class InternalError(DatabaseError):
    """Nothing raises it."""


class TypeCode(str):
    """The name of a column's Arrow type."""

    def __init__(self, arrow_type: pyarrow.DataType) -> None:
        self.arrow_type = arrow_type


class TypeGroup:
    """Equals each type code that passes one of the `tests`."""

    def __init__(self, *tests: Callable[[pyarrow.DataType], bool]) -> None:
        self._tests = tests

    def __eq__(self, code: object) -> bool:
        return isinstance(code, TypeCode) and any(test(code.arrow_type) for test in self._tests)

    def __hash__(self) -> int:
        return hash(self._tests)


STRING = TypeGroup(types.is_string, types.is_large_string, types.is_string_view)
BINARY = TypeGroup(types.is_binary, types.is_large_binary, types.is_fixed_size_binary)
NUMBER = TypeGroup(types.is_integer, types.is_floating, types.is_decimal)
DATETIME = TypeGroup(types.is_temporal)
ROWID = TypeGroup()

Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
Binary = bytes
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()
