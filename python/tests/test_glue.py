"""Hive, Delta and Iceberg tables in Glue."""

import datetime
import gzip
import json
import socket
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import rows
from deltalake import write_deltalake
from pyiceberg.catalog import load_catalog
from servers import PARQUET, parquet

import datafusion_dpp

NULL = "__HIVE_DEFAULT_PARTITION__"
SIMPLE = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
CSV = "org.apache.hadoop.hive.serde2.OpenCSVSerde"
JSON = "org.openx.data.jsonserde.JsonSerDe"


def connect(aws, *lake):
    return datafusion_dpp.connect(*lake, catalog="glue://", storage_options=aws.options)


def text(serde, properties):
    return {
        "InputFormat": "org.apache.hadoop.mapred.TextInputFormat",
        "SerdeInfo": {"SerializationLibrary": serde, "Parameters": properties},
    }


def test_the_catalog_says_which_partitions_exist_and_where(aws):
    aws.s3.create_bucket(Bucket="other")
    for key, v in (
        ("t/p=1/f", 1),
        ("t/p=2/f", 2),
        ("a%20b #/sub/f", 20),
        ("t/p=3/f", 3),
        ("one", 5),
        ("t/p=1/_f", 9),
        ("t/n/f", 7),
    ):
        aws.put(key, parquet(V=[v], undeclared=[0]))
    aws.put("t/p=1/f", parquet(v=[6]), bucket="other")
    places = {
        "1": "lake/t/p=1",
        "2": "lake/a%20b #/",
        "4": "lake/t/p=4",
        "5": "lake/one",
        "6": "other/t/p=1",
        NULL: "lake/t/n",
    }
    aws.table(
        {"v": "bigint", "added": "string"},
        {"p": "int"},
        {(p,): f"s3a://{place}" for p, place in places.items()},
    )
    lake = connect(aws)
    assert rows(lake.sql("SELECT * FROM db.t")) == [
        (v, None, p) for v, p in [(1, 1), (20, 2), (5, 5), (6, 6), (7, None)]
    ]
    for condition, expected in (
        ("p > 4", [(5,), (6,)]),
        ("p IS NULL", [(7,)]),
        ("p IN (2, 3)", [(20,)]),
        ("p = 9", []),
    ):
        assert rows(lake.sql(f"SELECT v FROM db.t WHERE {condition}")) == expected
    assert rows(lake.sql("SELECT max(p), min(p) FROM db.t WHERE p < 5")) == [(2, 1)]
    assert rows(lake.sql("SELECT count(*) FROM partitions('db.t')")) == [(5,)]


def test_each_statement_sees_the_catalog_as_it_is(aws):
    lake = connect(aws)
    aws.put("t/f", parquet(a=[1], b=[{"innerName": 2}]))
    for columns, expected in (
        ({"a": "int"}, (1,)),
        ({"b": "struct<innerName:bigint>"}, ({"innername": 2},)),
    ):
        aws.table(columns)
        assert rows(lake.sql("SELECT * FROM db.t")) == [expected]
        aws.glue.delete_table(DatabaseName="db", Name="t")
    for name in "db.t", "nowhere.t":
        with pytest.raises(datafusion_dpp.TableNotFoundError, match=name):
            lake.sql(f"SELECT * FROM {name}")


def test_a_join_fetches_the_details_of_only_its_ten_partitions_of_20000(aws):
    wanted = range(7, 20_000, 2_000)
    for p in wanted:
        aws.put(f"t/p={p}/f", parquet(v=[p]))
    aws.table(
        {"v": "bigint"}, {"p": "int"}, {(str(p),): f"s3://lake/t/p={p}" for p in range(20_000)}
    )
    lake = connect(aws)
    lake.register("wanted", pa.table({"k": wanted}))
    assert rows(lake.sql("SELECT sum(v) FROM db.t JOIN wanted ON p = k")) == [(sum(wanted),)]
    assert [len(reply["Partitions"]) for reply in aws.replies("GetPartitions")] == [10]


def test_many_keys_and_many_partitions_keep_within_glue_s_limits(aws):
    names = [f"a-rather-long-name-{n:04}" for n in range(1300)]
    for name in names[::650]:
        aws.put(f"t/p={name}/f", parquet(v=[1]))
    aws.table({"v": "bigint"}, {"p": "string"}, {(n,): f"s3://lake/t/p={n}" for n in names})
    aws.intercept = lambda request: (
        (200, b"<ListBucketResult/>")
        if "list-type" in request.path and not any(n in request.path for n in names[::650])
        else None
    )
    lake = connect(aws)
    lake.register("wanted", pa.table({"k": names[::10]}))
    assert rows(lake.sql("SELECT count(*) FROM db.t JOIN wanted ON p = k")) == [(2,)]
    asked = [
        json.loads(body)["Expression"]
        for name, _, body, _ in aws.requests
        if name == "GetPartitions"
    ]
    assert len(asked) == 2 and max(map(len, asked)) <= 2048
    result = lake.sql("SELECT count(v) FROM db.t")
    assert rows(result) == [(2,)] and result.pruning.directories_seen == 1300


@pytest.mark.parametrize(
    ("kind", "values", "condition", "expected"),
    [
        ("string", ["o'neil", "a b", "é", "a"], "p IN ('o''neil', 'é')", [0, 2]),
        ("string", ["2024-01-09", "2024-02-01", NULL, "é"], "p >= '2024-02'", [1, 3]),
        ("date", ["2024-01-09", "2024-02-01"], "p > '2024-01-09'", [1]),
        ("int", ["09", "10", "-3"], "p <> 10", [0, 2]),
        ("decimal(4,1)", ["1.5", "2"], "p = 2", [1]),
        (
            "timestamp",
            ["2024-01-09 10:00:00", "2024-01-09 11:00:00.0"],
            "p > '2024-01-09 10:30:00'",
            [1],
        ),
        ("boolean", ["true", "false"], "NOT p", [1]),
    ],
)
def test_keys_of_each_type_filter_rightly(aws, kind, values, condition, expected):
    for n in range(len(values)):
        aws.put(f"t/{n}/f", parquet(v=[n]))
    aws.table(
        {"v": "bigint"}, {"p": kind}, {(p,): f"s3://lake/t/{n}" for n, p in enumerate(values)}
    )
    assert rows(connect(aws).sql(f"SELECT v FROM db.t WHERE {condition}")) == [
        (n,) for n in expected
    ]


@pytest.mark.parametrize(
    ("serde", "properties", "content", "expected"),
    [
        (
            SIMPLE,
            {},
            b'1\x01"a",b\n\\N\x01\n3\n4\x01\\N\x01more',
            [(1, '"a",b'), (3, None), (4, None), (None, "")],
        ),
        (
            SIMPLE,
            {"field.delim": "\t", "serialization.null.format": ""},
            b"1\t\r\n\r\n2\tb\r",
            [(1, None), (2, "b")],
        ),
        (
            SIMPLE,
            {"serialization.format": "124", "escape.delim": "\\"},
            b"1|a\\|b\\\\\n",
            [(1, "a|b\\")],
        ),
        (
            SIMPLE,
            {"field.delim": ",", "serialization.last.column.takes.rest": "true"},
            b"1,a,b\n",
            [(1, "a,b")],
        ),
        (
            SIMPLE,
            {"field.delim": ",", "skip.header.line.count": "2", "skip.footer.line.count": "2"},
            gzip.compress(b"Title\ns,n\n1,a\n\ntotal,1\n"),
            [(1, "a")],
        ),
        (
            CSV,
            {"separatorChar": ";", "skip.header.line.count": "3"},
            b'Title\n\nn;s\n"1"; "a;\\"b""c" \n;\n',
            [(1, 'a;"b"c'), (None, "")],
        ),
        (JSON, {}, b'{"N": 1, "S": "a", "more": 0}\n{"n": "2", "s": 5}\n', [(1, "a"), (2, "5")]),
        (JSON, {"mapping.s": "Some Key"}, b'{"n": 1, "s": "no", "some key": "a"}\n', [(1, "a")]),
    ],
)
def test_text_is_read_by_its_serde_s_properties(aws, serde, properties, content, expected):
    aws.put("t/000000_0", content)
    aws.table({"n": "int", "s": "string"}, storage=text(serde, properties))
    lake = connect(aws)
    assert rows(lake.sql("SELECT * FROM db.t")) == expected
    assert rows(lake.sql("SELECT count(*) FROM db.t")) == [(len(expected),)]


def test_a_large_text_file_is_split_between_lines(aws):
    aws.put("t/f", b"".join(b"%d\x012024-03-01\x011.5\r\n" % n for n in range(5000)))
    aws.table({"n": "int", "day": "date", "x": "decimal(3,1)"}, storage=text(SIMPLE, {}))
    lake = connect(aws)
    lake.sql("SET datafusion.optimizer.repartition_file_min_size = 1")
    result = lake.sql("SELECT sum(n), max(day), sum(x) FROM db.t")
    assert rows(result) == [(sum(range(5000)), datetime.date(2024, 3, 1), Decimal(7500))]


@pytest.mark.parametrize(
    ("serde", "kind", "name", "content", "cause"),
    [
        (SIMPLE, "int", "f", b"n\n1\n", "has 'n'"),
        (SIMPLE, "decimal(3,1)", "f", b"99.95\n", "has '99.95'"),
        (SIMPLE, "array<int>", "f", b"1\x022\n", "Column 'n'"),
        (SIMPLE, "string", "f.deflate", b"x\x9c", "deflate"),
        (CSV, "string", "f", b'"a\nb"\n', "line break"),
        (CSV, "string", "f", b'"a"b\n', "closing quote"),
        (JSON, "timestamp", "f", b'{"n": 1700000000}', "has 1700000000"),
    ],
)
def test_text_that_would_be_misread_is_an_error(aws, serde, kind, name, content, cause):
    aws.put(f"t/{name}", content)
    aws.table({"n": kind}, storage=text(serde, {}))
    with pytest.raises(datafusion_dpp.Error, match=f"(?s)s3://lake/t/{name}.*{cause}"):
        rows(connect(aws).sql("SELECT * FROM db.t"))


def test_projection_reads_the_projected_folders_and_no_others(aws):
    kept = ["eu/2024/03/01/h00", "eu/2024/03/03/h12", "us/2024/03/01/h06"]
    for folder in [
        *kept,
        "asia/2024/03/01/h00",
        "eu/2023/12/31/h00",
        "eu/2024/03/02/h00",
        "eu/2024/03/01/h07",
        "eu/2999/01/01/h00",
        "eu/junk",
    ]:
        aws.put(f"logs/{folder}/f", parquet(v=[folder]))
    projection = {
        "enabled": "true",
        "zone.type": "enum",
        "zone.values": "eu,us",
        "day.type": "date",
        "day.format": "yyyy/MM/dd",
        "day.range": "2024/03/01,NOW",
        "day.interval": "2",
        "day.interval.unit": "DAYS",
        "hour.type": "integer",
        "hour.range": "0,23",
        "hour.interval": "6",
        "hour.digits": "2",
    }
    properties = {f"projection.{key}": value for key, value in projection.items()}
    properties["storage.location.template"] = "s3://lake/logs/${zone}/${day}/h${hour}/"
    aws.table(
        {"v": "string"}, {"hour": "int", "day": "string", "zone": "string"}, Parameters=properties
    )
    lake = connect(aws)
    assert rows(lake.sql("SELECT v FROM db.t")) == [(folder,) for folder in kept]
    lake.register("wanted", pa.table({"k": ["2024/03/03", "2024/03/02"]}))
    assert rows(lake.sql("SELECT t.* FROM db.t JOIN wanted ON day = k")) == [
        (kept[1], 12, "2024/03/03", "eu")
    ]
    assert not aws.replies("GetPartitions")


def test_projection_takes_its_values_literally_or_refuses_them(aws):
    for folder in "m=01/k=a", "m=10/k=a", "m=10/k=b/c":
        aws.put(f"t/{folder}/f", parquet(v=[1]))
    projection = {"enabled": "true", "m.type": "enum", "m.values": "01,02,10", "k.type": "injected"}
    aws.table(
        {"v": "bigint"},
        {"m": "int", "k": "string"},
        Parameters={f"projection.{key}": value for key, value in projection.items()},
    )
    assert rows(connect(aws).sql("SELECT m FROM db.t WHERE k = 'a'")) == [(1,), (10,)]
    with pytest.raises(datafusion_dpp.UnsupportedError, match="b/c"):
        rows(connect(aws).sql("SELECT m FROM db.t WHERE k = 'b/c'"))


@pytest.mark.parametrize("place", ["dbfs:/mnt/t", "hdfs://host/t", "file:/not/mounted/t"])
def test_a_place_that_cannot_be_reached_is_no_empty_table(aws, place):
    aws.table(
        {"v": "bigint"},
        {"p": "int"},
        {("1",): f"{place}/p=1"},
        storage=PARQUET | {"Location": place},
    )
    with pytest.raises(datafusion_dpp.Error, match="Cannot read (dbfs|hdfs)|does not exist"):
        rows(connect(aws).sql("SELECT count(*) FROM db.t"))


def test_delta_and_iceberg_open_as_what_they_are(aws, tmp_path):
    for v in 1, 2:
        write_deltalake(tmp_path, pa.table({"v": [v]}), mode="overwrite")
    aws.table(
        {"col": "array<string>"},
        name="delta",
        storage={
            "Location": "s3://lake/delta-__PLACEHOLDER__",
            "SerdeInfo": {"Parameters": {"path": str(tmp_path)}},
        },
        Parameters={"spark.sql.sources.provider": "DELTA"},
    )
    keys = {
        "client.access-key-id": "x",
        "client.secret-access-key": "x",
        "client.region": "us-east-1",
    }
    catalog = load_catalog(
        "glue",
        type="glue",
        warehouse="s3://lake",
        **keys,
        **{"glue.endpoint": aws.direct, "s3.endpoint": aws.direct},
    )
    table = catalog.create_table("db.ice", pa.schema({"v": pa.int64()}))
    lake = connect(aws)
    assert rows(lake.sql("SELECT * FROM db.ice")) == []
    table.append(pa.table({"v": [1, 2, 3]}))
    first = table.current_snapshot().snapshot_id
    table.delete("v = 1")
    assert rows(lake.sql("SELECT v FROM db.ice JOIN db.delta USING (v)")) == [(2,)]
    assert rows(
        lake.sql(
            f"SELECT v FROM db.ice VERSION AS OF {first} JOIN db.delta VERSION AS OF 0 USING (v)"
        )
    ) == [(1,)]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"TableType": "VIRTUAL_VIEW"}, "view"),
        ({"Parameters": {"transactional": "TRUE"}}, "transactional"),
        ({"storage": text("org.apache.hadoop.hive.ql.io.orc.OrcSerde", {})}, "ORC"),
        (
            {
                "storage": PARQUET
                | {"InputFormat": "org.apache.hudi.hadoop.HoodieParquetInputFormat"}
            },
            "Hoodie",
        ),
        (
            {
                "storage": PARQUET
                | {"InputFormat": "org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat"}
            },
            "Symlink",
        ),
        ({"Parameters": {"parquet.column.index.access": "true"}}, "index.access"),
    ],
)
def test_what_cannot_be_read_is_named(aws, more, cause):
    aws.table({"v": "bigint"}, **more)
    with pytest.raises(datafusion_dpp.UnsupportedError, match=f"(?s)db.t.*{cause}"):
        connect(aws).sql("SELECT * FROM db.t")


def test_a_partition_with_a_separator_of_its_own_is_not_read_with_its_table_s(aws):
    aws.put("t/p=1/f", b"x|y\n")
    aws.table({"a": "string"}, {"p": "int"}, storage=text(SIMPLE, {"field.delim": ","}))
    own = text(SIMPLE, {"serialization.format": "|"}) | {"Location": "s3://lake/t/p=1"}
    partition = {"Values": ["1"], "StorageDescriptor": own}
    aws.glue.create_partition(DatabaseName="db", TableName="t", PartitionInput=partition)
    with pytest.raises(datafusion_dpp.UnsupportedError, match="such as a separator"):
        rows(connect(aws).sql("SELECT a FROM db.t"))


def test_a_partition_of_another_format_fails_only_the_queries_that_need_it(aws):
    aws.put("t/p=1/f", parquet(v=[1]))
    aws.table({"v": "bigint"}, {"p": "int"}, {("1",): "s3://lake/t/p=1"})
    other = {
        "Values": ["2"],
        "StorageDescriptor": text(SIMPLE, {}) | {"Location": "s3://lake/t/p=2"},
    }
    aws.glue.create_partition(DatabaseName="db", TableName="t", PartitionInput=other)
    assert rows(connect(aws).sql("SELECT v FROM db.t WHERE p % 2 = 1")) == [(1,)]
    with pytest.raises(datafusion_dpp.UnsupportedError, match="another SerDe"):
        rows(connect(aws).sql("SELECT v FROM db.t"))


def test_tables_are_listed_without_being_loaded(aws, folder):
    aws.table({"v": "bigint"}, {"p": "int"})
    aws.table({}, name="broken", TableType="VIRTUAL_VIEW")
    lake = connect(aws, folder)
    names = {(schema, table) for _, schema, table, _ in rows(lake.sql("SHOW TABLES"))}
    assert names >= {("db", "t"), ("db", "broken"), ("public", "sales")}
    assert [row[2] for row in rows(lake.sql("SHOW TABLES IN db"))] == ["broken", "t"]
    assert rows(lake.sql("SHOW DATABASES")) == [("db",), ("public",)]
    assert not aws.replies("GetTable")
    assert rows(lake.sql("DESCRIBE db.t")) == [("p", "Int32", "YES"), ("v", "Int64", "YES")]
    assert len(rows(lake.sql("SHOW COLUMNS FROM db.t"))) == 2
    assert {reply["Table"]["Name"] for reply in aws.replies("GetTable")} == {"t"}
    assert (
        len(rows(lake.sql("SELECT * FROM information_schema.columns WHERE table_schema = 'db'")))
        == 2
    )


def test_a_database_may_be_the_default_or_be_named_public(aws, folder):
    aws.put("t/f", parquet(qty=[3]))
    aws.table({"qty": "bigint"})
    aws.glue.create_database(DatabaseInput={"Name": "public"})
    stored = aws.glue.get_table(DatabaseName="db", Name="t")["Table"]["StorageDescriptor"]
    aws.glue.create_table(
        DatabaseName="public", TableInput={"Name": "t", "StorageDescriptor": stored}
    )
    lake = connect(aws, folder)
    assert rows(lake.sql("SELECT city FROM public.t JOIN shops USING (qty)")) == [("c3",)]
    lake.sql("SET datafusion.catalog.default_schema = 'db'")
    assert rows(lake.sql(f"SELECT city FROM t JOIN '{folder}/shops' USING (qty)")) == [("c3",)]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO db.t VALUES (1)",
        "INSERT OVERWRITE db.t VALUES (1)",
        "DELETE FROM db.t",
        "UPDATE db.t SET v = 2",
        "DROP TABLE IF EXISTS db.t",
        "CREATE TABLE db.u AS SELECT 1",
        "CREATE OR REPLACE VIEW db.t AS SELECT 1",
        "DROP SCHEMA db CASCADE",
    ],
)
def test_writes_are_refused(aws, sql):
    aws.put("t/f", parquet(v=[7]))
    aws.table({"v": "bigint"})
    lake = connect(aws)
    with pytest.raises(datafusion_dpp.UnsupportedError, match="read-only"):
        lake.sql(sql)
    assert rows(lake.sql("SELECT * FROM db.t")) == [(7,)]


def test_throttling_is_retried_and_no_secret_is_shown(aws):
    refusals = [(400, {"__type": "ThrottlingException"}), (503, b"")] * 2
    aws.intercept = lambda request: refusals and refusals.pop()
    aws.options["aws_session_token"] = "the-session"
    lake = connect(aws)
    assert not refusals
    aws.intercept = lambda request: (
        400,
        {"__type": "InvalidSignatureException", "message": str(request.headers)},
    )
    with pytest.raises(datafusion_dpp.StoreError, match="InvalidSignature") as caught:
        lake.sql("SELECT * FROM db.t")
    assert aws.url in str(caught.value) and "the-session" not in str(caught.value)


@pytest.mark.parametrize("catalog", ["glue://?endpoint=http://{}", "thrift://{}", "http://{}"])
@pytest.mark.parametrize("is_listening", [False, True])
def test_a_catalog_that_is_down_or_silent_fails_with_its_address(catalog, is_listening):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(datafusion_dpp.StoreError, match=address):
            datafusion_dpp.connect(catalog=catalog.format(address))
