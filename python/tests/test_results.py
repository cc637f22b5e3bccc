"""Reading results, and parameters."""

import datetime
import decimal
import gc
import math

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import DAYS, rows, run_python, write

from datafusion_dpp import Error, Pruning, connect


def test_every_reader_gets_the_rows_again(lake):
    result = lake.sql("SELECT city, qty FROM shops WHERE qty < 2 ORDER BY qty")
    assert result.pruning == Pruning()
    expected = {"city": ["c0", "c1"], "qty": [0, 1]}
    assert result.to_arrow().to_pydict() == expected
    assert result.to_pandas().to_dict("list") == expected
    assert result.to_polars().to_dict(as_series=False) == expected
    assert pa.table(result).to_pydict() == expected
    assert pl.DataFrame(result).to_dict(as_series=False) == expected
    assert duckdb.sql("SELECT sum(qty) FROM result").fetchall() == [(1,)]
    assert result.pruning.directories_kept == 10


def test_no_rows_keep_their_columns(lake):
    assert list(lake.sql("SELECT * FROM sales WHERE qty < 0").to_pandas()) == ["qty", "day"]


def test_pandas_takes_nested_text_and_merged_categories(lake):
    lake.register("a", pl.DataFrame({"k": pl.Series(["x", None], dtype=pl.Categorical)}))
    frame = lake.sql("SELECT k FROM a UNION ALL SELECT k FROM a ORDER BY k").to_pandas()
    assert list(frame.k[:2]) == ["x", "x"]
    lake.register("b", pl.DataFrame({"words": [["x", "y"]], "pair": [{"s": "z"}]}))
    frame = lake.sql("SELECT * FROM b").to_pandas()
    assert (list(frame.words[0]), frame.pair[0]) == (["x", "y"], {"s": "z"})


def test_each_run_sees_new_files_and_has_its_own_counts(lake, folder):
    result = lake.sql("SELECT sum(qty) FROM items")
    assert rows(result) == [(45,)]
    write(folder / "items/id=10/f.parquet", qty=[10])
    assert rows(result) == [(55,)]
    assert result.pruning.files_selected == 11


def test_an_endless_result_streams():
    reader = connect().sql("SELECT value FROM range(1000000000000000)").batches()
    assert all(reader.read_next_batch().num_rows > 0 for _ in range(3))


def test_a_result_outlives_its_connection(folder):
    result = connect(folder).sql("SELECT count(*) FROM information_schema.columns")
    gc.collect()
    assert rows(result) == [(6,)]


def test_explain_shows_the_pruning_and_runs_nothing(lake):
    lake.register("wanted", pa.table({"day": DAYS[:1]}))
    result = lake.sql("SELECT qty FROM sales JOIN wanted USING (day)")
    assert "pruned_by" in result.explain()
    assert result.pruning == Pruning()


def test_a_join_that_cannot_prune_says_why(lake):
    lake.register("wanted", pa.table({"day": DAYS[:1]}))
    result = lake.sql("SELECT qty FROM sales FULL JOIN wanted USING (day)")
    assert len(rows(result)) == 20
    assert "sales" in result.pruning.not_pruned[0]


def test_a_notebook_shows_the_first_rows_escaped(lake):
    page = lake.sql("""SELECT '<b>' AS "<i>", NULL FROM range(1000000000000000)""")._repr_html_()
    assert page.count("<td>&lt;b&gt;</td><td>NULL</td>") == 10
    assert "<th>&lt;i&gt;</th>" in page and "first 10 rows" in page
    assert "qty" in lake.sql("DESCRIBE sales")._repr_html_()
    assert "pruning" not in lake.sql("EXPLAIN SELECT 1")._repr_html_()
    assert "<td>" in lake.sql("SELECT [arrow_cast(9999999, 'Date32')]")._repr_html_()


@pytest.mark.parametrize(
    "value",
    [
        "'); DROP TABLE sales; --",
        b"\x00\xff",
        1.5,
        -(2**63),
        True,
        None,
        [1, 2],
        decimal.Decimal("1.25"),
        DAYS[0],
        datetime.datetime(2024, 3, 1, 1, 2, 3, 4, datetime.UTC),
        pd.Timestamp("2024-03-01 00:00:00.000000001"),
        pd.Timedelta(1500),
        np.int32(7),
        np.datetime64("2024-03-01"),
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_went_in(lake, value):
    assert rows(lake.sql("SELECT $x", {"x": value})) == [(value,)]
    assert rows(lake.sql("SELECT $1", [value])) == [(value,)]


def test_missing_values_of_pandas_are_null_but_nan_is_a_number(lake):
    [(na, nat, nan)] = rows(lake.sql("SELECT $1, $2, $3", [pd.NA, pd.NaT, math.nan]))
    assert (na, nat, math.isnan(nan)) == (None, None, True)


def test_a_parameter_prunes(lake):
    result = lake.sql("SELECT qty FROM sales WHERE day = $d AND qty > $q", {"d": DAYS[1], "q": 50})
    assert rows(result) == [(101,)]
    assert result.pruning.directories_kept == 1


@pytest.mark.parametrize("params", [{}, {"x": object()}, {"x": 2**70}])
def test_a_bad_parameter_is_named(lake, params):
    with pytest.raises(Error, match=r"\$x"):
        lake.sql("SELECT $x", params)


def test_repeated_names_are_explained_for_polars(lake):
    with pytest.raises(Error, match="qty"):
        lake.sql("SELECT * FROM items a JOIN items b ON a.id = b.id").to_polars()


def test_pandas_and_polars_are_optional():
    code = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
import datafusion_dpp, pyarrow
lake = datafusion_dpp.connect()
lake.register("t", pyarrow.table({"v": [1]}))
print(lake.sql("SELECT v + $1 AS v FROM t", [1]).to_arrow().to_pylist())
"""
    assert run_python(code) == "[{'v': 2}]\n"


def test_a_result_learns_a_column_that_the_samples_lack(tmp_path):
    for p in range(1, 8):
        (tmp_path / f"t/p={p}").mkdir(parents=True)
        (tmp_path / f"t/p={p}/f.csv").write_text("v,note\n2,kept\n" if p == 2 else "v\n1\n")
    query = "SELECT * FROM t WHERE p = $p"
    for read in [lambda rows: rows.to_arrow(), lambda rows: rows.batches().read_all()]:
        rows = read(connect(tmp_path).sql(query, params={"p": 2}))
        assert rows.to_pylist() == [{"v": 2, "note": "kept", "p": 2}]
    assert connect(tmp_path).sql("SELECT * FROM t").to_polars().columns == ["v", "note", "p"]


def test_sql_is_strict():
    with pytest.raises(Error, match="overflow"):
        connect().sql("SELECT 9223372036854775807 + 1").to_arrow()
    rows = connect().sql("SELECT unnest([1, 1]) AS v EXCEPT ALL SELECT 1").to_arrow()
    assert rows.to_pylist() == [{"v": 1}]
