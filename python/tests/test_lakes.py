"""Locations, stores, writes and errors."""

import traceback

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from conftest import rows

from datafusion_dpp import Error, connect


def test_paths_globs_options_and_settings(folder):
    lake = connect()
    assert rows(lake.sql(f"SELECT count(*) FROM '{folder}/items/id=[12]/*.parquet'")) == [(2,)]
    lake.sql(
        f"""CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{folder}/shops'
        OPTIONS ('dpp.path_template' 'city=c{{n}}')"""
    )
    lake.sql("SET dpp.enabled = false")
    result = lake.sql("SELECT qty FROM t JOIN (VALUES (3), (4)) k(k) ON n = k")
    assert (rows(result), result.pruning.directories_kept) == ([(3,), (4,)], 10)


def test_delta(tmp_path):
    for mode, values in (("error", [1, 2]), ("overwrite", [3, 4])):
        data = pa.table({"v": values, "p": [1, 2]})
        deltalake.write_deltalake(tmp_path / "t", data, partition_by=["p"], mode=mode)
    lake = connect(tmp_path)
    lake.register("wanted", pa.table({"p": [2]}))
    assert rows(lake.sql("SELECT v FROM t JOIN wanted USING (p)")) == [(4,)]


def test_storage_options_win_over_the_environment(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    lake = connect("s3://lake", storage_options=s3)
    assert rows(lake.sql("SELECT qty FROM items WHERE id = 4")) == [(4,)]


def test_a_write_runs_once_when_it_is_called(lake):
    result = lake.sql("INSERT INTO items VALUES ($qty, $id)", {"qty": 50, "id": 1})
    totals = lake.sql("SELECT count(*), sum(qty) FROM items")
    assert rows(totals) == [(11, 95)]
    assert rows(result) == [(1,)] and pa.table(result).num_rows == 1
    assert "Sink" in result.explain() and "<td>1</td>" in result._repr_html_()
    lake.sql("EXPLAIN INSERT INTO items VALUES (1, 1)").to_arrow()
    analyzed = lake.sql("EXPLAIN ANALYZE INSERT INTO items VALUES (5, 1)")
    analyzed.to_arrow()
    assert rows(totals) == [(12, 100)]


def write_with_duckdb(data, table):
    duckdb.sql(f"COPY data TO '{table}' (FORMAT parquet, PARTITION_BY (city))")


def write_with_pyarrow(data, table):
    ds.write_dataset(
        data, table, format="parquet", partitioning=["city"], partitioning_flavor="hive"
    )


@pytest.mark.parametrize("write", [write_with_duckdb, write_with_pyarrow])
@pytest.mark.parametrize("verb", ["INTO", "OVERWRITE"])
def test_other_engines_read_what_was_written_into_their_tables(tmp_path, write, verb):
    old = ["New York", "São Paulo", "a/b", "50%", "a=b", "a+b:c", None]
    new = [*old, "Los Angeles", "Zürich", "c/d", "100%25", "x#y?", "NULL"]
    table = tmp_path / "t"
    write(pa.table({"v": [1] * len(old), "city": old}), table)
    lake = connect(tmp_path)
    lake.register("fresh", pa.table({"v": [2] * len(new), "city": new}))
    lake.sql(f"INSERT {verb} t SELECT * FROM fresh")

    kept = old if verb == "INTO" else []
    expected = sorted([(1, city) for city in kept] + [(2, city) for city in new], key=repr)
    by_duckdb = duckdb.sql(
        f"SELECT v, city FROM read_parquet('{table}/*/*.parquet', hive_partitioning = 1)"
    )
    by_pyarrow = ds.dataset(table, partitioning="hive").to_table().to_pylist()
    assert sorted(by_duckdb.fetchall(), key=repr) == expected
    assert sorted(((row["v"], row["city"]) for row in by_pyarrow), key=repr) == expected
    assert rows(lake.sql("SELECT * FROM t")) == expected
    assert len(list(table.glob("city=*"))) == len(new)


def test_errors_name_the_path_or_setting(lake, folder):
    (folder / "items/id=3/f.parquet").write_bytes(b"broken")
    broken = lake.sql("SELECT sum(qty) FROM items")
    for action, cause in [
        (lambda: connect(folder / "missing"), "missing"),
        (lambda: connect(storage_options={"aws_regoin": "x"}), "aws_regoin"),
        (lambda: lake.sql("SET dpp.max_event_size = 'much'"), "max_event_size"),
        (lambda: lake.sql("SELECT * FROM nowhere"), "nowhere"),
        (broken.to_arrow, "id=3/f.parquet"),
        (lambda: pa.table(broken), "id=3/f.parquet"),
    ]:
        with pytest.raises(Error, match=cause):
            action()


def test_an_http_endpoint_is_used_unless_http_is_forbidden(s3):
    del s3["aws_allow_http"]
    assert rows(connect("s3://lake", storage_options=s3).sql("SELECT * FROM items"))
    with pytest.raises(Error, match="s3://lake"):
        connect("s3://lake", storage_options=s3 | {"aws_allow_http": False})


def test_secrets_appear_in_no_message_or_repr(s3):
    secret = s3["aws_secret_access_key"]
    lake = connect("s3://lake", storage_options=s3)
    texts = [repr(lake), repr(lake.sql("SELECT * FROM items")), lake.sql("SELECT 1").explain()]
    texts.append(str(lake.sql("SHOW ALL").to_arrow().to_pylist()))
    password = "hunter" + "2"
    for action in [
        lambda: connect("s3://lake", storage_options=s3 | {"aws_allow_http": secret}),
        lambda: connect(f"s3://me:{password}@lake", storage_options=s3),
        lambda: lake.sql(f"SELECT * FROM 's3://me:{password}@lake/items'"),
        lambda: lake.sql("SELECT * FROM 's3://lake/missing'"),
    ]:
        with pytest.raises(Error) as caught:
            action()
        texts += traceback.format_exception(caught.value)
    assert not [text for text in texts if secret in text or password in text]
