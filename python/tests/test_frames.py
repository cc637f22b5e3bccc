"""Data frames as tables, and their keys."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import DAYS, rows

from datafusion_dpp import Error

NANOSECONDS = pd.to_datetime(DAYS[2:4]).astype("datetime64[ns]")
KEYS = {
    "pandas dates": ("sales", "day", pd.DataFrame({"k": DAYS[2:4]})),
    "nanoseconds": ("sales", "day", pd.DataFrame({"k": NANOSECONDS})),
    "UTC nanoseconds": ("sales", "day", pd.DataFrame({"k": NANOSECONDS.tz_localize("UTC")})),
    "Polars dates": ("sales", "day", pl.DataFrame({"k": DAYS[2:4]})),
    "pandas text": ("shops", "city", pd.DataFrame({"k": ["c2", "c3", None]})),
    "pandas categories": (
        "shops",
        "city",
        pd.DataFrame({"k": pd.Categorical(["c2", "c3", None], categories=["c1", "c2", "c3"])}),
    ),
    "Polars categories": (
        "shops",
        "city",
        pl.DataFrame({"k": pl.Series(["c2", "c3", None], dtype=pl.Categorical)}),
    ),
    "nullable integers": ("items", "id", pd.DataFrame({"k": pd.array([2, None, 3], "Int32")})),
    "integers with NaN": ("items", "id", pd.DataFrame({"k": [2, np.nan, 3]})),
    "a named index": ("items", "id", pd.DataFrame({"k": [2, 3], "x": 0}).set_index("k")),
    "a stream": ("items", "id", pa.table({"k": [2, 3]}).to_reader()),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_prune_in_any_number_of_queries(lake, kind):
    table, column, frame = KEYS[kind]
    lake.register("wanted", frame)
    for _ in range(2):
        result = lake.sql(f"SELECT qty FROM {table} JOIN wanted ON {column} = k WHERE qty < 50")
        assert rows(result) == [(2,), (3,)]
        assert (result.pruning.directories_seen, result.pruning.directories_kept) == (10, 2)


def test_a_table_is_a_copy_without_the_unnamed_index(lake):
    values = np.array([1, 2, 3])
    lake.register("Copied", pd.DataFrame({"v": values}, index=[7, 5, 9], copy=False))
    values[0] = 100
    assert rows(lake.sql("SELECT * FROM Copied")) == [(1,), (2,), (3,)]


def test_a_frame_replaces_a_table_of_its_name(lake):
    lake.register("sales", pa.table({"v": [1]}))
    lake.register("sales", lake.sql("SELECT v + 1 AS v FROM sales"))
    assert rows(lake.sql("SELECT * FROM sales")) == [(2,)]


@pytest.mark.parametrize("data", [[1, 2], pd.DataFrame({"mixed": [1, "a"]})])
def test_what_is_no_table_is_refused_by_name(lake, data):
    with pytest.raises(Error, match="'odd'"):
        lake.register("odd", data)
