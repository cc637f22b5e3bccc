"""A session over one lake."""

import os
from collections.abc import Mapping
from pathlib import Path

from . import _native
from ._cursor import Cursor
from ._dbapi import InterfaceError
from ._encoding import Params, encode_params, encode_table
from ._result import Result
from ._signals import sigterm_deferred


class Connection:
    """Tables and settings, which threads may share. Make one with `connect`."""

    def __init__(self, session: _native.Session) -> None:
        self._open_session: _native.Session | None = session
        self._has_written = False

    def _session(self) -> _native.Session:
        """Fails once the connection is closed."""
        if self._open_session is None:
            raise InterfaceError("The connection is closed")
        return self._open_session

    def register(self, name: str, data: object) -> None:
        """Copies `data` into the table `name`, in place of any table of that name.

        `data` is a pandas or Polars DataFrame, a pyarrow Table, or any other Arrow C stream. As in
        SQL, a name that needs no quotes is not case-sensitive.
        """
        rows = encode_table(name, data)
        self._session().register(name.lower() if name.isidentifier() else name, rows)

    def sql(self, query: str, params: Params | None = None) -> Result:
        """Plans one statement, with `params` as a dict for `$name` or a list for `$1` or `?`.

        A query runs each time that its result is read. Any other statement runs now, once.
        """
        values = None if params is None else encode_params(params)
        planned = self._session().sql(query, values)
        result = Result(planned)
        self._has_written |= planned.writes()
        return result

    def cursor(self) -> Cursor:
        """A cursor of DB-API 2.0."""
        self._session()
        return Cursor(self.sql)

    def execute(self, operation: str, parameters: Params | None = None) -> Cursor:
        """A new cursor that has run the statement."""
        return self.cursor().execute(operation, parameters)

    def commit(self) -> None:
        """Changes nothing, since each write has committed by itself."""
        self._session()
        self._has_written = False

    def rollback(self) -> None:
        """Fails if anything was written since the last `commit`, since that cannot be undone."""
        self._session()
        has_written, self._has_written = self._has_written, False
        if has_written:
            raise _native.NotSupportedError("A write commits by itself, and cannot be rolled back")

    def close(self) -> None:
        """Ends the session. Results that exist can still be read."""
        self._open_session = None

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    init: str | os.PathLike[str] | None = None,
) -> Connection:
    """Opens a session in which each subfolder and data file of `lake` is a table.

    `lake` is a path, or an `s3://`, `gs://` or `az://` URL. `storage_options` are those of the
    `object_store` crate, such as `aws_region`, and win over its environment variables.

    Each database of a `catalog` is a schema: `glue://`, `thrift://host:9083`, or the URL of an
    Iceberg REST catalog. `catalog_options` are such as `token` and `warehouse`.

    Past `memory_limit`, such as "4G", queries spill into `temp_dir`. By default that is 60% of the
    memory of the machine or the container. Each query is divided among so many `threads`.

    Without `paths`, SQL can use only the tables that it is given, and name no file or URL.

    `init` is a file of statements to run first, such as those that define views and tables.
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
    session = _native.Session(settings)
    if init is not None:
        try:
            script = Path(init).read_text(encoding="utf-8")
        except (OSError, UnicodeError) as error:
            raise _native.Error(f"Cannot read {init}: {error}") from error
        with sigterm_deferred():
            session.run_script(os.fspath(init), script)
    return Connection(session)


def as_text(options: Options | None) -> list[tuple[str, str]]:
    return [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (options or {}).items()
        if value is not None
    ]
