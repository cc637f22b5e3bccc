"""Delete files and version 3. DuckDB writes them, but for equality deletes, which it cannot."""

import datetime
import uuid
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import rows
from rest_catalog import RestCatalog, duckdb_with_iceberg
from servers import serving

import datafusion_dpp

COLUMNS = {"id": "long", "p": "int", "s": "string"}
FILL = "INSERT INTO db.t SELECT n, n % 3, 's' || nullif(n % 5, 0) FROM range({}, {}) a(n)"


@pytest.fixture
def catalog(tmp_path):
    with serving(made := RestCatalog(tmp_path)) as url:
        made.duckdb, made.lake = duckdb_with_iceberg(), datafusion_dpp.connect(catalog=url)
        made.attach = f"""ATTACH '' AS ice
            (TYPE iceberg, ENDPOINT '{url}', AUTHORIZATION_TYPE 'none'); USE ice.db"""
        yield made


def read(path):
    with open(path, "rb") as file:
        reader = fastavro.reader(file)
        return (
            list(reader),
            reader.writer_schema,
            {k: v for k, v in reader.metadata.items() if not k.startswith("avro.")},
        )


def write(path, records, schema, metadata):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, records, metadata=metadata)


def entries(table):
    manifests, *_ = read(table["snapshots"][-1]["manifest-list"])
    return [
        entry["data_file"] for manifest in manifests for entry in read(manifest["manifest_path"])[0]
    ]


def agree(catalog, *queries):
    for sql in queries:
        assert rows(catalog.lake.sql(sql)) == sorted(
            catalog.duckdb.sql(sql).fetchall(), key=repr
        ), sql


@pytest.mark.parametrize(("version", "kind"), [(2, "parquet"), (3, "puffin")])
@pytest.mark.parametrize("keys", [[], ["p"]])
def test_rows_that_are_deleted_by_position_are_gone(catalog, version, kind, keys):
    table = catalog.create("t", version, COLUMNS, keys)
    for sql in [
        catalog.attach,
        FILL.format(0, 9000),
        "DELETE FROM db.t WHERE id % 7 = 0 OR id > 8990",
        FILL.format(9000, 9010),
        "UPDATE db.t SET s = 'new' WHERE id IN (1, 8500, 9001)",
        "DELETE FROM db.t WHERE id = 9009",
    ]:
        catalog.duckdb.execute(sql)
    assert {file["file_format"].lower() for file in entries(table) if file["content"] == 1} == {
        kind
    }
    agree(
        catalog,
        "SELECT * FROM db.t",
        "SELECT count(*), max(id) FROM db.t",
        "SELECT id FROM db.t ORDER BY id LIMIT 3",
        "SELECT id, s FROM db.t JOIN (VALUES (7), (8), (8500)) a(k) ON id = k",
        "SELECT count(*) FROM db.t JOIN (VALUES (1)) a(k) ON p = k",
    )
    first = table["snapshots"][0]["snapshot-id"]
    assert rows(catalog.lake.sql(f"SELECT count(*) FROM db.t VERSION AS OF {first}")) == [(9000,)]

    for file in entries(table):
        if file["content"] == 1:
            path = Path(file["file_path"])
            path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(datafusion_dpp.Error, match="deleted rows"):
        rows(datafusion_dpp.connect().sql(f"SELECT count(*) FROM '{catalog.save('t')}'"))


def test_version_3_has_defaults_and_nanoseconds(catalog):
    catalog.create("t", 3, {"id": "long", "seen": "timestamp_ns"})
    for sql in [
        catalog.attach,
        "INSERT INTO db.t VALUES (1, '2024-03-01 00:00:00.000000001')",
        "ALTER TABLE db.t ADD COLUMN day DATE DEFAULT '2024-03-02'",
        "INSERT INTO db.t VALUES (2, NULL, NULL)",
    ]:
        catalog.duckdb.execute(sql)
    day = datetime.date(2024, 3, 2)
    assert rows(catalog.lake.sql("SELECT id, CAST(seen AS BIGINT) % 10, day FROM db.t")) == [
        (1, 1, day),
        (2, None, None),
    ]
    agree(
        catalog,
        f"SELECT id FROM db.t WHERE day = '{day}'",
        "SELECT id FROM db.t WHERE day IS NULL",
        "SELECT count(day) FROM db.t",
    )


def delete_equal(table, partition, file_format="PARQUET", **values):
    """Commits one file of equality deletes, for one partition or for all."""
    ids = [list(COLUMNS).index(name) + 1 for name in values]
    fields = [
        pa.field(name, pa.array(v).type, metadata={"PARQUET:field_id": str(n)})
        for (name, v), n in zip(values.items(), ids, strict=True)
    ]
    path = f"{table['location']}/data/{uuid.uuid4()}"
    pq.write_table(keys := pa.table(values, pa.schema(fields)), path)

    number = table["last-sequence-number"] = table["last-sequence-number"] + 1
    manifests, list_schema, list_metadata = read(table["snapshots"][-1]["manifest-list"])
    model = next(manifest for manifest in manifests if manifest["content"] == 0)
    [entry, *_], schema, metadata = read(model["manifest_path"])
    if not partition:
        file_schema = next(f for f in schema["fields"] if f["name"] == "data_file")["type"]
        next(f for f in file_schema["fields"] if f["name"] == "partition")["type"]["fields"] = []
    file = dict.fromkeys(entry["data_file"]) | {
        "content": 2,
        "file_path": path,
        "file_format": file_format,
        "partition": partition,
        "record_count": len(keys),
        "file_size_in_bytes": Path(path).stat().st_size,
        "equality_ids": ids,
    }
    spec = 0 if partition else 1
    metadata |= {"content": "deletes", "partition-spec-id": str(spec)} | (
        {} if partition else {"partition-spec": "[]"}
    )
    write(
        f"{path}.avro", [dict.fromkeys(entry) | {"status": 1, "data_file": file}], schema, metadata
    )
    manifest = model | {
        "manifest_path": f"{path}.avro",
        "manifest_length": Path(f"{path}.avro").stat().st_size,
        "content": 1,
        "partition_spec_id": spec,
        "partitions": None,
        "sequence_number": number,
        "min_sequence_number": number,
        "added_files_count": 1,
        "added_rows_count": len(keys),
    }
    write(f"{path}.list", [*manifests, manifest], list_schema, list_metadata)
    table["snapshots"].append(
        table["snapshots"][-1]
        | {"snapshot-id": number, "sequence-number": number, "manifest-list": f"{path}.list"}
    )
    table["current-snapshot-id"] = number


def test_equality_deletes_apply_to_older_files_of_their_partition(catalog):
    table = catalog.create("t", 2, COLUMNS, ["p"])
    catalog.duckdb.execute(f"{catalog.attach}; {FILL.format(0, 30)}")
    delete_equal(table, {"p": 1}, id=[1, 4])
    delete_equal(table, {}, id=[5, 6, 7], s=[None, "s1", None])
    catalog.duckdb.execute(FILL.format(4, 6))
    left = sorted([*set(range(30)) - {1, 4, 5, 6}, 4, 5])
    assert sorted(rows(catalog.lake.sql("SELECT id FROM db.t"))) == [(n,) for n in left]
    assert rows(catalog.lake.sql("SELECT count(*) FROM db.t WHERE p = 0")) == [(9,)]
    agree(catalog, "SELECT * FROM db.t")
    delete_equal(table, {"p": 1}, id=[2])

    # The deletes still hold once their column has been dropped.
    table["schemas"].append(
        {"type": "struct", "schema-id": 1, "fields": table["schemas"][0]["fields"][:2]}
    )
    table["current-schema-id"] = 1
    assert sorted(rows(catalog.lake.sql("SELECT * FROM db.t"))) == [(n, n % 3) for n in left]

    delete_equal(table, {}, "AVRO", id=[0])
    with pytest.raises(datafusion_dpp.UnsupportedError, match="AVRO"):
        rows(catalog.lake.sql("SELECT count(*) FROM db.t"))
