"""A real REST catalog: that of SeaweedFS. `.ci/servers` runs this."""

import os
import subprocess

import boto3
import pyarrow as pa
import pytest
from conftest import rows
from pyiceberg.catalog import load_catalog
from servers import wait_for_port

import datafusion_dpp

S3, REST = "http://127.0.0.1:8333", "http://127.0.0.1:8181"
KEYS = {"aws_access_key_id": "the-key", "aws_secret_access_key": "the-secret"}


@pytest.fixture
def catalog(tmp_path):
    flags = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=8",
        "-volume.max=50",
    ]
    command = [
        "weed",
        "server",
        f"-dir={tmp_path}",
        *flags,
        "-s3",
        "-s3.port=8333",
        "-s3.port.iceberg=8181",
    ]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env={name.upper(): key for name, key in KEYS.items()} | {"PATH": os.environ["PATH"]},
    ) as server:
        try:
            wait_for_port(8181)
            boto3.client("s3tables", "us-east-1", endpoint_url=S3, **KEYS).create_table_bucket(
                name="lake"
            )
            store = {
                "s3.endpoint": S3,
                "s3.access-key-id": KEYS["aws_access_key_id"],
                "s3.secret-access-key": KEYS["aws_secret_access_key"],
                "s3.region": "us-east-1",
            }
            yield load_catalog("real", type="rest", uri=REST, prefix="lake", **store)
        finally:
            server.kill()


def test_a_pruned_join_gives_the_rows_that_pyiceberg_wrote(catalog):
    sales = pa.table({"p": [n % 5 for n in range(50)], "v": range(50)})
    catalog.create_namespace("db")
    table = catalog.create_table("db.sales", sales.schema)
    table.update_spec().add_identity("p").commit()
    table.append(sales)
    lake = datafusion_dpp.connect(
        catalog=f"{REST}?prefix=lake", storage_options=KEYS | {"aws_endpoint": S3}
    )
    lake.register("wanted", pa.table({"k": [3]}))
    sql = "SELECT sum(v) FROM db.sales JOIN wanted ON p = k"
    assert rows(result := lake.sql(sql)) == [(sum(range(3, 50, 5)),)]
    assert result.pruning.files_selected == 1
    table.delete("v > 10")
    assert rows(lake.sql(sql)) == [(11,)]
    assert [row[2] for row in rows(lake.sql("SHOW TABLES IN db"))] == ["sales"]
