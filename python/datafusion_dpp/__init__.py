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
from ._native import (
    Error,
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
