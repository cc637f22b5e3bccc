"""What deployments add to a catalog: drifted types, Spark's properties, and odd partitions."""

import datetime
import json
import socketserver
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import rows
from deltalake import write_deltalake
from servers import parquet
from test_glue import CSV, JSON, SIMPLE, connect, text

import datafusion_dpp

NOON = datetime.datetime(2024, 3, 1, 12)


def query(aws, sql):
    return rows(connect(aws).sql(sql))


def refused(aws, sql, cause):
    with pytest.raises(datafusion_dpp.Error, match=cause) as caught:
        query(aws, sql)
    assert "'dpp." not in str(caught.value), "a catalog's table takes no options"


@pytest.mark.parametrize(
    ("kind", "stored", "read"),
    [
        ("bigint", pa.array([2.0]), 2),
        ("int", pa.array([2]), 2),
        ("double", pa.array([2], "int32"), 2.0),
        ("decimal(9,2)", pa.array([Decimal("1.500")]), Decimal("1.50")),
        ("string", pa.array([7]), "7"),
        ("timestamp", pa.array([NOON], pa.timestamp("ns", "Asia/Tokyo")), NOON),
        ("array<bigint>", pa.array([[1.0]]), [1]),
        ("bigint", pa.array([1.75]), None),
        ("bigint", pa.array(["012"]), None),
        ("float", pa.array([0.1]), None),
        ("double", pa.array([2**53 + 1]), None),
        ("decimal(9,2)", pa.array([Decimal("1.555")]), None),
        ("boolean", pa.array([2]), None),
        ("timestamp", pa.array([1_700_000_000_000]), None),
        ("bigint", pa.array([NOON]), None),
        ("date", pa.array([NOON]), None),
        ("struct<a:int>", pa.array([{"a": 1.5}]), None),
    ],
)
def test_a_catalog_s_type_keeps_a_value_or_names_its_file(aws, kind, stored, read):
    aws.put("t/f", parquet(id=[1], v=stored))
    aws.table({"id": "bigint", "v": kind})
    assert query(aws, "SELECT id FROM db.t") == [(1,)]
    if read is None:
        refused(aws, "SELECT v FROM db.t", "(?s)t/f.*'v'")
    else:
        assert query(aws, "SELECT v FROM db.t") == [(read,)]


def test_char_has_no_padding(aws):
    aws.put("t/a/f", parquet(code=["ab   "]))
    aws.put("t/b/f", parquet(code=["ab"]))
    aws.table(
        {"code": "char(5)"}, {"p": "char(3)"}, {(f"{p}  ",): f"s3://lake/t/{p}" for p in "ab"}
    )
    assert query(aws, "SELECT code, count(*) FROM db.t GROUP BY code") == [("ab", 2)]
    for condition in (
        "code = 'ab'",
        "code = 'ab '",
        "code IN ('ab   ', 'x')",
        "code IN (SELECT 'ab')",
    ):
        assert query(aws, f"SELECT p FROM db.t WHERE {condition} AND p = 'a'") == [("a",)]
    assert len(query(aws, "SELECT * FROM partitions('db.t')")) == 2
    refused(aws, "DELETE FROM db.t WHERE code = 'ab'", "read-only")


def test_a_column_or_a_partition_that_cannot_be_read_fails_only_what_needs_it(aws):
    aws.put("t/p=1/f", parquet(v=[1], odd=[{"a": 1}]))
    places = {(p,): f"s3://lake/t/p={p}" for p in ("1", "unknown")}
    aws.table({"v": "bigint", "odd": "uniontype<int>"}, {"p": "int"}, places)
    assert query(aws, "SELECT * EXCLUDE (odd) FROM db.t WHERE p + 0 = 1") == [(1, 1)]
    refused(aws, "SELECT v FROM db.t", "unknown")
    refused(aws, "SELECT v FROM db.t WHERE p + 0 = 1 AND odd IS NULL", "uniontype")


def test_a_delta_folder_is_not_read_as_plain_partitions(aws, tmp_path):
    for v in 1, 2:
        write_deltalake(
            tmp_path, pa.table({"v": [v], "p": [1]}), mode="overwrite", partition_by=["p"]
        )
    for file in tmp_path.glob("*/*"):
        aws.put(f"t/{file.relative_to(tmp_path)}", file.read_bytes())
    aws.table({"v": "bigint"}, {"p": "int"}, {("1",): "s3://lake/t/p=1"})
    refused(aws, "SELECT v FROM db.t", "Delta")


def test_spark_s_schema_and_path_win(aws):
    fields = [
        {"name": "V", "type": "long"},
        {"name": "l", "type": {"type": "array", "elementType": "short"}},
    ]
    schema = json.dumps({"type": "struct", "fields": fields})
    properties = {
        f"spark.sql.sources.schema.part.{n}": part
        for n, part in enumerate([schema[:20], schema[20:]])
    }
    storage = text(SIMPLE, {"path": "s3://lake/moved"}) | {
        "InputFormat": "org.apache.hadoop.mapred.SequenceFileInputFormat"
    }
    aws.put("t/f", parquet(V=[0]))
    aws.put("moved/f", parquet(V=[1], l=[[2]]))
    aws.table(
        {"col": "array<string>"},
        storage=storage,
        Parameters=properties | {"spark.sql.sources.provider": "parquet"},
    )
    assert query(aws, "SELECT * FROM db.t") == [(1, [2])]


@pytest.mark.parametrize(
    ("columns", "properties", "cause"),
    [
        ({"id": "string"}, {}, None),
        ({"key": "string", "note": "string"}, {"numFiles": "1"}, None),
        ({"note": "string"}, {}, "other places"),
        ({"id": "string", "note": "string"}, {"skip.header.line.count": "2"}, "other properties"),
    ],
)
def test_a_partition_s_own_columns_and_properties(aws, columns, properties, cause):
    storage = text(CSV, {}) | {"Parameters": {"skip.header.line.count": "1"}}
    aws.put("t/p=1/f", "id\na\n")
    aws.table({"id": "string", "note": "string"}, {"p": "int"}, storage=storage)
    own = {
        "Location": "s3://lake/t/p=1",
        "Columns": [{"Name": n, "Type": t} for n, t in columns.items()],
    }
    partition = {"Values": ["1"], "StorageDescriptor": storage | own, "Parameters": properties}
    aws.glue.create_partition(DatabaseName="db", TableName="t", PartitionInput=partition)
    if cause:
        refused(aws, "SELECT * FROM db.t", cause)
    else:
        assert query(aws, "SELECT * FROM db.t") == [("a", None, 1)]


def test_a_malformed_line_is_a_row_of_nulls_if_the_table_says_so(aws):
    aws.put("t/f", '[INFO] start\n{"v": 1}\n{"v": \n{"v": 2}')
    aws.table({"v": "int"}, storage=text(JSON, {"ignore.malformed.json": "TRUE"}))
    assert query(aws, "SELECT count(*), sum(v) FROM db.t") == [(4, 3)]
    aws.put("t/g", "{'v': 3}")
    refused(aws, "SELECT sum(v) FROM db.t", "t/g")


@pytest.mark.parametrize(
    ("template", "folders", "expected"),
    [
        ("${n}_${k}", ["07_a", "100_a-b", "7_a", "07_c"], [(100, "a-b"), (7, "a")]),
        ("${k}-${n}", ["a-07", "a-b-08"], [(7, "a"), (8, "a-b")]),
        ("${k}/${n}-${k}", ["a/07-a", "a/08-a-b"], [(7, "a")]),
    ],
)
def test_a_projected_name_may_hold_several_keys(aws, template, folders, expected):
    for folder in folders:
        aws.put(f"t/{folder}/f", parquet(v=[1]))
    rules = {
        "enabled": "true",
        "n.type": "integer",
        "n.range": "0,200",
        "n.digits": "2",
        "k.type": "enum",
        "k.values": "a,a-b",
    }
    properties = {f"projection.{key}": value for key, value in rules.items()}
    aws.table(
        {"v": "bigint"},
        {"n": "int", "k": "string"},
        Parameters=properties | {"storage.location.template": f"s3://lake/t/{template}"},
    )
    assert query(aws, "SELECT n, k FROM db.t") == expected
    for n, k in expected:
        assert query(aws, f"SELECT v FROM db.t WHERE n = {n} AND k = '{k}'") == [(1,)]


@pytest.mark.parametrize("separator", ":/")
def test_a_catalog_within_an_account(aws, separator):
    datafusion_dpp.connect(
        catalog=f"glue://123456789012{separator}s3tablescatalog/b", storage_options=aws.options
    )
    assert {json.loads(body)["CatalogId"] for _, _, body, _ in aws.requests} == {
        "123456789012:s3tablescatalog/b"
    }


def test_glue_is_signed_by_the_profile_though_the_bucket_is_public(aws, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(
        "[default]\naws_access_key_id = of-profile\naws_secret_access_key = x\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    options = {"aws_endpoint": aws.url, "skip_signature": True}
    datafusion_dpp.connect(catalog="glue://", storage_options=options)
    assert "Credential=of-profile/" in aws.requests[0][1]["authorization"]


def test_a_partition_in_a_bucket_of_another_region(aws):
    def redirect(request):
        if (
            request.path.startswith("/far")
            and "/eu-north-1/" not in request.headers["authorization"]
        ):
            return 301, b"", {"x-amz-bucket-region": "eu-north-1"}

    aws.s3.create_bucket(Bucket="far")
    aws.put("f/f", parquet(v=[1]), bucket="far")
    aws.table({"v": "bigint"}, {"p": "int"}, {("1",): "s3://far/f"})
    aws.intercept = redirect
    assert query(aws, "SELECT v FROM db.t") == [(1,)]


def test_a_dropped_connection_to_a_metastore_is_made_again():
    class Metastore(socketserver.BaseRequestHandler):
        def handle(self):
            calls.append(self.request.recv(65536))
            if len(calls) > 2:
                no_databases = b"\x0f\0\0\x0b\0\0\0\0\0"
                self.request.sendall(b"\x80\x01\0\x02" + calls[-1][4:-1] + no_databases)

    calls = []
    with socketserver.TCPServer(("127.0.0.1", 0), Metastore) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        datafusion_dpp.connect(catalog=f"thrift://127.0.0.1:{server.server_address[1]}")
        server.shutdown()
    assert len(calls) == 3
