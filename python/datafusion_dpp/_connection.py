"""A session over one lake."""

import os
from collections.abc import Mapping

from . import _native
from ._encoding import Params, encode_params, encode_table
from ._result import Result


class Connection:
    """Tables and settings, which threads may share. Make one with `connect`."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session

    def register(self, name: str, data: object) -> None:
        """Copies `data` into the table `name`, in place of any table of that name.

        `data` is a pandas or Polars DataFrame, a pyarrow Table, or any other Arrow C stream. As in
        SQL, a name that needs no quotes is not case-sensitive.
        """
        rows = encode_table(name, data)
        self._session.register(name.lower() if name.isidentifier() else name, rows)

    def sql(self, query: str, params: Params | None = None) -> Result:
        """Plans one statement, with `params` as a dict for `$name` or a list for `$1`.

        A query runs each time that its result is read. Any other statement runs now, once.
        """
        values = None if params is None else encode_params(params)
        return Result(self._session.sql(query, values))

    def __repr__(self) -> str:
        return "<datafusion_dpp.Connection>"


Options = Mapping[str, str | int | bool]


def connect(
    lake: str | os.PathLike[str] | None = None,
    *,
    storage_options: Options | None = None,
    catalog: str | None = None,
    catalog_options: Options | None = None,
    memory_limit: str | int | None = None,
    threads: int | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
    paths: bool = True,
) -> Connection:
    """Opens a session in which each subfolder and data file of `lake` is a table.

    `lake` is a path, or an `s3://`, `gs://` or `az://` URL. `storage_options` are those of the
    `object_store` crate, such as `aws_region`, and win over its environment variables.

    Each database of a `catalog` is a schema: `glue://`, `thrift://host:9083`, or the URL of an
    Iceberg REST catalog. `catalog_options` are such as `token` and `warehouse`.

    Past `memory_limit`, such as "4G", queries spill into `temp_dir`. By default that is 60% of the
    memory of the machine or the container. Each query is divided among so many `threads`.

    Without `paths`, SQL can use only the tables that it is given, and name no file or URL.
    """
    settings: dict[str, object] = {
        "lake": None if lake is None else os.fspath(lake),
        "storage_options": as_text(storage_options),
        "catalog": catalog,
        "catalog_options": as_text(catalog_options),
        "memory_limit": None if memory_limit is None else str(memory_limit),
        "threads": None if threads is None else max(threads, 0),
        "temp_dir": None if temp_dir is None else os.fspath(temp_dir),
        "paths": paths,
    }
    return Connection(_native.Session(settings))


def as_text(options: Options | None) -> list[tuple[str, str]]:
    return [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (options or {}).items()
        if value is not None
    ]
