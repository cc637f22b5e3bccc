"""Views that Athena, Spark and Hive have left in Glue."""

import base64
import json
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import rows
from servers import parquet
from test_glue import connect

import datafusion_dpp


@pytest.fixture
def lake(aws):
    for p in range(4):
        aws.put(f"t/p={p}/f", parquet(v=[p or None], x=[p + 0.75], s=[f"S{p}"], l=[[p]]))
    places = {(str(p),): f"s3://lake/t/p={p}" for p in range(4)}
    aws.table(
        {"v": "bigint", "x": "double", "s": "string", "l": "array<bigint>"}, {"p": "int"}, places
    )
    return connect(aws)


def view(aws, engine, sql, name="w", **columns):
    columns = columns or {"a": "bigint"}
    if engine == "athena":
        typed = [{"name": name, "type": kind} for name, kind in columns.items()]
        described = {
            "originalSql": sql,
            "catalog": "awsdatacatalog",
            "schema": "db",
            "columns": typed,
        }
        sql = f"/* Presto View: {base64.b64encode(json.dumps(described).encode()).decode()} */"
    aws.table(columns, name=name, TableType="VIRTUAL_VIEW", ViewOriginalText=sql)


def test_a_view_of_a_view_is_pruned(aws, lake):
    view(
        aws,
        "athena",
        'SELECT "P", sum(v) FROM awsdatacatalog.db."T" GROUP BY 1',
        "inner",
        k="integer",
        total="bigint",
    )
    view(aws, "spark", "SELECT * FROM `Inner` WHERE total > 1", k="int")
    lake.register("wanted", pa.table({"id": [3]}))
    result = lake.sql("SELECT w.* FROM db.w JOIN wanted ON k = id")
    assert rows(result) == [(3,)] and result.pruning.directories_kept == 1
    lake.sql("CREATE VIEW mine AS SELECT * FROM db.w")
    assert rows(lake.sql("SELECT * FROM mine")) == [(2,), (3,)]


@pytest.mark.parametrize(
    ("engine", "sql", "kind", "expected"),
    [
        ("spark", "SELECT p FROM t ORDER BY v LIMIT 1", "int", 0),
        ("athena", "SELECT p FROM t ORDER BY v DESC LIMIT 1", "integer", 3),
        ("spark", 'SELECT v FROM t WHERE s = "S2" -- a note', "bigint", 2),
        ("spark", "SELECT CAST(x AS INT) FROM t WHERE p = 1", "int", 1),
        ("athena", "SELECT v / 2 FROM t WHERE p = 3", "bigint", 1),
        ("athena", "SELECT v FROM t WHERE v * 0.1 = 0.3 AND x * 1.1 > 1e0", "bigint", 3),
        ("spark", "SELECT if(v = 1, year(DATE '2024-03-01'), 0) FROM t WHERE p = 1", "int", 2024),
        (
            "athena",
            "WITH c AS (SELECT count(*) n FROM t) SELECT n * 1.1 FROM c",
            "decimal(21,1)",
            Decimal("4.4"),
        ),
    ],
)
def test_a_view_keeps_its_engine_s_meaning(aws, lake, engine, sql, kind, expected):
    view(aws, engine, sql, a=kind)
    assert rows(lake.sql("SELECT a FROM db.w")) == [(expected,)]


@pytest.mark.parametrize(
    ("engine", "sql", "cause"),
    [
        ("spark", "SELECT v / 2 FROM t", "division"),
        ("athena", "SELECT avg(v * 1.5) * 2 FROM t", "It has avg"),
        ("spark", "SELECT coalesce(s, 0) FROM t", "It has coalesce"),
        ("spark", "SELECT v FROM t WHERE s NOT IN (1, 2)", "It has.* NOT IN"),
        ("spark", "SELECT v FROM t WHERE v IN (SELECT s FROM t)", "It has.* IN"),
        ("spark", "SELECT l[0] FROM t", "from 0"),
        ("spark", "SELECT concat(s, NULL) FROM t", "It has.* concat"),
        ("spark", "SELECT 1D FROM t", "It has.* 1D"),
        ("spark", r"SELECT v FROM t WHERE s = 'a\tb'", "escape"),
        ("athena", "SELECT CAST(x AS integer) FROM t", "It has.* CAST"),
        ("athena", "SELECT CAST(x AS varchar) FROM t", "It has.* CAST"),
        ("athena", "SELECT v FROM postgres.db.t", "another catalog"),
        ("athena", 'SELECT * FROM "data/lake/days"', "a path"),
        ("athena", "SELECT a FROM w", "reads itself"),
        ("athena", "SELECT 1; DROP TABLE t", "not one query"),
    ],
)
def test_what_could_mean_something_else_is_named(aws, lake, engine, sql, cause):
    view(aws, engine, sql)
    with pytest.raises(datafusion_dpp.Error, match=cause):
        lake.sql("SELECT * FROM db.w")


@pytest.mark.parametrize(
    ("engine", "test", "ids"),
    [
        ("athena", "f > 100", []),
        ("athena", "f = f", [1]),
        ("athena", "f <> f", [2]),
        ("athena", "NOT f >= 2", [2]),
        ("athena", "(f < 1) IS NULL", [3]),
        ("athena", "f = (SELECT min(f) FROM t WHERE f > 0)", [1]),
        ("athena", "id IN (SELECT sum(if(f > 0, 1, 0)) FROM t)", [1]),
        ("spark", "f > 100", [2]),
    ],
)
def test_nan_compares_as_in_the_view_s_engine(aws, engine, test, ids):
    aws.put("t/f", parquet(id=[1, 2, 3], f=[2.5, float("nan"), None]))
    aws.table({"id": "bigint", "f": "double"})
    view(aws, engine, f"SELECT id FROM t WHERE {test}")
    assert [a for (a,) in rows(connect(aws).sql("SELECT a FROM db.w"))] == ids


@pytest.mark.parametrize("test", ["length(d) = 3", "d LIKE 'a'", "d || 'b' = 'ab'"])
def test_what_would_show_the_padding_of_char_is_named(aws, test):
    aws.put("t/f", parquet(c=["a"]))
    aws.table({"c": "char(3)"})
    view(aws, "athena", f"WITH u AS (SELECT c AS d FROM t) SELECT 1 FROM u WHERE {test}")
    with pytest.raises(datafusion_dpp.Error, match="It has"):
        connect(aws).sql("SELECT * FROM db.w")
