"""The two engines over the same rows, and their answers in one form."""

import math
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa

import datafusion_dpp

from . import tables
from .tables import TARGET

# The conventions of docs/sql.md that DuckDB has a setting for.
SETTINGS = ["integer_division = true", "default_null_order = 'nulls_last_on_asc_first_on_desc'"]


class Engines:
    """`zone` is the sessions' time zone. With None, ours is left unset."""

    def __init__(self, lake, seed, zone):
        self.lake = lake
        self.rows = {name: tables.draw(name, seed) for name in tables.TABLES}
        self.duckdb = duckdb.connect(config={"threads": 1})
        for setting in [*SETTINGS, f"TimeZone = '{zone or 'UTC'}'"]:
            self.duckdb.execute(f"SET {setting}")
        # Its plain plans have fewer faults of their own.
        self.duckdb.execute("PRAGMA disable_optimizer")
        for name in self.rows:
            self.restore(name)
        self.ours = datafusion_dpp.connect(lake)
        location = f"{lake / TARGET}/".replace("'", "''")
        self.ours.sql(
            f"CREATE OR REPLACE EXTERNAL TABLE {TARGET} {tables.DECLARATION} LOCATION '{location}'"
        )
        # The tables are tiny, so most lakes force the rules on, and some make every operator spill.
        for setting in ["force_planner = true", "min_skipped_size = 0"] * (seed % 3 > 0):
            self.ours.sql(f"SET dpp.{setting}")
        if seed % 5 == 4:
            self.ours.sql("SET dpp.max_operator_size = 100")
        if zone:
            self.ours.sql(f"SET timezone = '{zone}'")

    def restore(self, name):
        shutil.rmtree(self.lake / name, ignore_errors=True)
        tables.write(self.lake, name, self.rows[name])
        self.duckdb.register("drawn", self.rows[name])
        self.duckdb.execute(f"CREATE OR REPLACE TABLE {name} AS FROM drawn")

    def answers(self, tree, writes):
        """Our answer and DuckDB's: an exception, or the rows. For a write, the target's rows."""
        ours = answer(lambda sql: self.ours.sql(sql).to_arrow(), tree.sql(), writes)
        theirs = answer(
            lambda sql: self.duckdb.execute(sql).to_arrow_table(), tree.sql(duckdb=True), writes
        )
        if writes:
            self.restore(TARGET)
        return ours, theirs


def answer(run, sql, writes):
    try:
        rows = run(sql)
        rows = run(f"SELECT * FROM {TARGET}") if writes else rows
    except (datafusion_dpp.Error, duckdb.Error) as error:
        return error
    # DuckDB leaves the key of a USING in its place, where the standard puts it first.
    names = [name.rpartition(".")[2] * sql.startswith("SELECT *") for name in rows.column_names]
    places = sorted(range(rows.num_columns), key=names.__getitem__)
    columns = [[plain(value) for value in rows.column(place).to_pylist()] for place in places]
    return Counter(zip(*columns, strict=True))


def plain(value):
    """`value` without the differences of type that carry no meaning."""
    if isinstance(value, pa.MonthDayNano):
        return timedelta(30 * value.months + value.days, microseconds=value.nanoseconds // 1000)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else Decimal(repr(value))
    return tuple(map(plain, value)) if isinstance(value, list) else value
