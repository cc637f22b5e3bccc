"""The rows of a statement."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow

from . import _native
from ._signals import sigterm_deferred

if TYPE_CHECKING:
    import pandas
    import polars

ROWS_IN_A_NOTEBOOK = 10


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """What one run listed and read, summed over its tables."""

    #: Partition directories that listings showed, on all levels.
    directories_seen: int = 0
    #: Those of them that were not pruned.
    directories_kept: int = 0
    #: Listings asked of the store.
    listings: int = 0
    #: Files handed on to be read.
    files_selected: int = 0
    #: Files that statistics ruled out.
    files_skipped: int = 0
    #: Row groups that join keys or a long IN list ruled out.
    row_groups_skipped: int = 0
    #: The stored size of the files and row groups that were skipped.
    bytes_skipped: int = 0
    #: Each join on a partition column, or of a large table, that did not prune, with the reason.
    not_pruned: tuple[str, ...] = ()


class Result:
    """A statement's rows. Each read runs a query again; a write has run already."""

    def __init__(self, query: _native.Query) -> None:
        self._query = query
        self._last_run: _native.Run | None = None
        #: The plan and the rows of a write.
        self._written: tuple[str, pyarrow.Table] | None = None
        if query.writes():
            with sigterm_deferred():
                run = self._start()
            self._written = run.plan(), read_all(run)

    def to_arrow(self) -> pyarrow.Table:
        """All rows, as a pyarrow Table."""
        if self._written:
            return self._written[1]
        return read_all(self._start())

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """All rows, as a pandas DataFrame. The options are those of pyarrow's `to_pandas`."""
        return self.to_arrow().to_pandas(**options)

    def to_polars(self) -> polars.DataFrame:
        """All rows, as a Polars DataFrame."""
        import polars

        names = self._query.columns()
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise _native.Error(f"Polars needs unique column names. Rename {repeated} with AS")
        return polars.DataFrame(self.to_arrow())

    def batches(self) -> pyarrow.RecordBatchReader:
        """The rows a batch at a time, as the query yields them. Dropping the reader stops it."""
        # Behind the C interface an error loses its type, so most should be raised here.
        return pyarrow.RecordBatchReader.from_batches(*self._stream())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets any reader of Arrow streams take `batches()`."""
        return self.batches().__arrow_c_stream__(requested_schema)

    def explain(self) -> str:
        """The physical plan, as `EXPLAIN` shows it. Nothing is run."""
        return self._written[0] if self._written else self._query.start(0, None).plan()

    @property
    def pruning(self) -> Pruning:
        """What this result's last run has pruned so far. All is zero before the first."""
        if self._last_run is None:
            return Pruning()
        counts, reasons = self._last_run.pruning()
        seen, kept, listings, files, files_skipped, row_groups_skipped, bytes_skipped = counts
        return Pruning(
            directories_seen=seen,
            directories_kept=kept,
            listings=listings,
            files_selected=files,
            files_skipped=files_skipped,
            row_groups_skipped=row_groups_skipped,
            bytes_skipped=bytes_skipped,
            not_pruned=tuple(reasons),
        )

    def __repr__(self) -> str:
        return f"<datafusion_dpp.Result of {self._query.columns()}>"

    def _repr_html_(self) -> str:
        if self._written:
            table = self._written[1]
        else:
            table = read_all(self._query.start(None, ROWS_IN_A_NOTEBOOK + 1))
        shown = table.slice(0, ROWS_IN_A_NOTEBOOK)
        rows = zip(*(map(text_of, column) for column in shown.columns), strict=True)
        head, body = html_row("th", shown.column_names), "".join(html_row("td", r) for r in rows)
        note = f"<p>The first {len(shown)} rows</p>" if len(table) > len(shown) else ""
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{note}"

    def _stream(self) -> tuple[pyarrow.Schema, Iterable[pyarrow.RecordBatch]]:
        if self._written:
            return self._written[1].schema, self._written[1].to_batches()
        run = self._start(batches=1)
        return run.schema(), batches_of(run)

    def _rows_written(self) -> int | None:
        """None unless the statement is a write that gives its count."""
        if self._written and self._written[1].column_names == ["count"]:
            return int(self._written[1][0][0].as_py())
        return None

    def _start(self, batches: int | None = None) -> _native.Run:
        self._last_run = self._query.start(batches, None)
        return self._last_run


def batches_of(run: _native.Run) -> Generator[pyarrow.RecordBatch, None, None]:
    with closing(run):
        while (batch := run.next_batch()) is not None:
            yield batch


def read_all(run: _native.Run) -> pyarrow.Table:
    return pyarrow.Table.from_batches(list(batches_of(run)), run.schema())


def text_of(value: pyarrow.Scalar) -> str:
    if not value.is_valid:
        return "NULL"
    try:
        return str(value.as_py())
    except (ValueError, OverflowError):
        # Python's own types have neither nanoseconds nor years past 9999.
        return str(pyarrow.repeat(value, 1).to_string(skip_new_lines=True))[1:-1]


def html_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
