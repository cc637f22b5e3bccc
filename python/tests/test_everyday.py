"""Statements as analysts write them, against DuckDB."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pytest
from conftest import rows, write
from second_opinion.engines import SETTINGS, plain

from datafusion_dpp import Error, connect

CASES = tomllib.loads(Path(__file__).with_name("everyday.toml").read_text())


def answer(engine, folder, script, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    for sql in [*CASES["setup"], *script.split(";")]:
        cursor = engine.execute(sql)
    rounded = lambda value: round(float(value), 6) if hasattr(value, "quantize") else value  # noqa: E731
    return Counter(tuple(rounded(plain(value)) for value in row) for row in cursor.fetchall())


@pytest.mark.parametrize("name", CASES["statements"])
def test_duckdb_gives_the_same_rows(name, tmp_path, monkeypatch):
    sql = CASES["statements"][name]
    ours, theirs = [sql, sql] if isinstance(sql, str) else sql
    peer = duckdb.connect()
    for setting in [*SETTINGS, "TimeZone = 'UTC'"]:
        peer.execute(f"SET {setting}")
    expected = answer(peer, tmp_path / "theirs", theirs, monkeypatch)
    assert expected and answer(connect(), tmp_path / "ours", ours, monkeypatch) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT qty FROM sales WHERE day(day) = 3 AND year(day) = 2024",
        "SELECT qty FROM sales WHERE strftime(day, '%m-%d') = '03-03'",
        "SELECT qty FROM sales JOIN one ON date_add(sales.day, 1) = one.day",
        "SELECT qty FROM sales JOIN one ON sales.day = date_add('day', -1, one.day)",
        "SELECT (SELECT qty FROM sales WHERE day = one.day ORDER BY qty LIMIT 1) FROM one",
        "SELECT (SELECT qty FROM sales WHERE day = one.day AND qty < 100) FROM one",
        "SELECT (SELECT sum(qty) FROM sales WHERE day = one.day AND qty > one.n) FROM one",
        "SELECT * FROM one, LATERAL (FROM sales WHERE day = one.day ORDER BY qty LIMIT 1) s",
        "SELECT k FROM sales CROSS JOIN UNNEST([qty]) t(k) JOIN one USING (day)",
        "SELECT sales.filename, QTY FROM sales JOIN one USING (day)",
        "SELECT qty FROM read_parquet($folder) JOIN one USING (day)",
    ],
)
def test_it_prunes(sql, folder):
    write(folder / "one/f.parquet", day=pa.array([19786], pa.date32()), n=[1])
    result = connect(folder).sql(sql, {"folder": f"{folder}/sales"})
    assert all(None not in row for row in rows(result)) and rows(result)
    assert (result.pruning.directories_kept, result.pruning.directories_seen) == (1, 10)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT (SELECT qty FROM sales WHERE qty % 100 = i.id) FROM items i", "found 2 rows"),
        ("SELECT 1,\n  yaer(day) FROM sales", "yaer at Line: 2, Column: 3. Did you mean year?"),
        ("SELECT qyt FROM sales", "qyt at Line: 1, Column: 8. Did you mean sales.qty?"),
        ('SELECT ab FROM (SELECT 1 AS "Ab", 2 AS "AB")', 'can be "AB" or "Ab"'),
        ("SELECT random() AS r, r + 1", "more than once"),
        ("SELECT city COLLATE de FROM shops", "COLLATE is not supported at Line: 1, Column: 8"),
        ("SELECT 1 FROM $p", "read_parquet($path)"),
        ("PIVOT sales ON day USING sum(qty)", "PIVOT (sum(x) FOR k IN"),
        ("SELECT * FROM sales TABLESAMPLE (5)", "5 ROWS or of 5 PERCENT"),
        ("SELECT * FROM read_csv('a.csv', ignore_errors = true)", "store_rejects"),
        ("SELECT filename FROM sales, items", "Several tables"),
        ("SELECT 1, sum(city) FROM shops", "Line: 1, Column: 11"),
        ("""DELETE FROM items WHERE qty IN (SELECT qty + 0 FROM (SELECT 1 "Qty"))""", "around it"),
        ("""FROM items WHERE qty IN (SELECT qty FROM (SELECT 1 "Qty"))""", "around it"),
        ("""FROM items WHERE EXISTS (FROM (SELECT 1 "Qty") WHERE Qty > 3)""", "around it"),
        ("""FROM items i WHERE EXISTS (FROM (SELECT 1 "Qty") WHERE qty = i.qty)""", "around it"),
        ("""FROM items NATURAL JOIN (SELECT 1 "Qty")""", "keys with USING"),
        ("""SELECT qty FROM items UNION BY NAME SELECT 1 "Qty" """, "one spelling"),
        ("SELECT TRY_CAST('9999-12-31' AS TIMESTAMP)", "TIMESTAMP(6)"),
        ("""UPDATE items SET qty = qty + 1 FROM (SELECT 1 "Qty") s""", "either table"),
        ("COPY (SELECT a.id, b.id FROM items a, items b) TO 'x.csv'", 'two columns "id"'),
        ("USE nowhere", "no schema nowhere"),
        ("SELECT * FROM 'empty.csv'", "empty.csv is empty"),
        ("SELECT 1 AS a0, " + ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(40)), "parts"),
    ],
)
def test_an_error_is_for_people(sql, words, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "empty.csv").touch()
    with pytest.raises(Error, match=re.escape(words)) as raised:
        connect(folder).sql(sql).to_arrow()
    assert not re.search(r"\w \{ \w+: |ParserError|merge_schemas", str(raised.value))


def test_a_name_that_resolves_keeps_its_meaning(folder):
    lake = connect(folder)
    lake.sql('CREATE TABLE t AS SELECT 1 AS "Qty", 2 AS filename, 3 AS "Other"')
    inner = "SELECT max(qty + other) FROM t WHERE filename = 2"
    assert rows(lake.sql(f"SELECT ({inner}) FROM items WHERE id = 5")) == [(8,)]
    assert rows(lake.sql("SELECT qty + 1 AS qty, qty AS q, ID FROM items WHERE id = 5")) == [
        (6, 5, 5)
    ]
    [(qty, key, path)] = rows(lake.sql("SELECT *, filename FROM items WHERE id = 5"))
    assert (qty, key, path) == (5, 5, f"{folder}/items/id=5/f.parquet")
    with pytest.raises(Error, match="Paths are turned off"):
        connect(folder, paths=False).sql(f"FROM read_parquet('{folder}/items')")


def test_overwrite_replaces_all_data_and_nothing_else(folder):
    lake, out = connect(folder), folder / "sales"
    (out / "README.md").write_text("notes")
    copy = f"COPY (%s) TO '{out}' (FORMAT parquet, PARTITION_BY (k), OVERWRITE)"
    with pytest.raises(Error, match="zero"):
        lake.sql(copy % "SELECT 1 / (qty - 9) AS v, 1 AS k FROM sales")
    assert rows(lake.sql("SELECT count(*) FROM sales")) == [(20,)]
    lake.sql(copy % "SELECT sum(qty) AS v, qty // 100 AS k FROM sales GROUP BY 2")
    assert rows(connect(folder).sql("FROM sales")) == [(1045, 1), (45, 0)]
    assert (out / "README.md").exists()
    for other in ["k=1/x.csv", "kept/x.parquet"]:
        write(out / other, v=[1])
        with pytest.raises(Error, match=other):
            lake.sql(copy % "SELECT 1 AS v, 1 AS k")
        (out / other).unlink()
    deltalake.write_deltalake(folder / "managed", pa.table({"v": [1]}))
    with pytest.raises(Error, match="Delta"):
        lake.sql(f"COPY (SELECT 2 AS v) TO '{folder}/managed/' (FORMAT parquet, OVERWRITE)")


@pytest.mark.parametrize(
    ("kind", "text", "lines"),
    [
        ("CSV", b"a,b\n1,x\n2,y,z\nthree,w\n4,\xff\n5,v\n", [3, 4, 5]),
        ("JSON", b'{"a":1,"b":"x"}\n{"a":2,\n{"a":"three"}\n\xff\n\n{"a":5,"b":"v"}', [2, 3, 4]),
    ],
)
def test_bad_records_are_set_aside_only_on_request(kind, text, lines, tmp_path):
    lake, file = connect(), tmp_path / f"f.{kind.lower()}"
    file.write_bytes(text)
    table = f"CREATE OR REPLACE EXTERNAL TABLE t (a INT, b TEXT) STORED AS {kind} LOCATION '{file}'"
    with pytest.raises(Error):
        lake.sql(table)
        lake.sql("FROM t").to_arrow()
    lake.sql(f"{table} OPTIONS ('dpp.store_rejects' 'true')")
    assert rows(lake.sql("SELECT count(*) FROM t")) == [(2,)]
    assert rows(lake.sql("SELECT b FROM t")) == [("v",), ("x",)]
    found = rows(lake.sql("FROM rejects()"))
    assert [(path, line) for path, line, *_ in found] == [(str(file), line) for line in lines]
    assert "three" in found[1][2] and "three" in found[1][3]
    with pytest.raises(Error):
        lake.sql("DELETE FROM t WHERE a = 1")
