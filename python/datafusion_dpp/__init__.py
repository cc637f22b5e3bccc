"""SQL over Hive-style lakes, with dynamic partition pruning.

>>> import datafusion_dpp
>>> lake = datafusion_dpp.connect("data/lake")
>>> result = lake.sql("SELECT count(*) AS n FROM sales JOIN days USING (day) WHERE holiday")
>>> result.to_arrow().to_pylist()
[{'n': 6}]
>>> result.pruning.directories_kept
2
"""

from ._connection import Connection, connect
from ._cursor import Cursor
from ._dbapi import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    IntegrityError,
    InterfaceError,
    InternalError,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
    Warning,
    apilevel,
    paramstyle,
    threadsafety,
)
from ._native import (
    DatabaseError,
    DataError,
    Error,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    SchemaConflictError,
    StoreError,
    TableChangedError,
    TableNotFoundError,
    UnsupportedError,
    WriteConflictError,
    WriteInDoubtError,
)
from ._result import Pruning, Result

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Date",
    "DateFromTicks",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "paramstyle",
    "threadsafety",
    "DatabaseError",
    "DataError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Cursor",
    "Connection",
    "Error",
    "Pruning",
    "Result",
    "SchemaConflictError",
    "StoreError",
    "TableChangedError",
    "TableNotFoundError",
    "UnsupportedError",
    "WriteConflictError",
    "WriteInDoubtError",
    "connect",
]
