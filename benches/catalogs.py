"""q6 with its sales in an Iceberg table, and in Glue."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
import pyarrow.compute
import pyarrow.dataset
from moto.server import create_backend_app
from pyiceberg.catalog import load_catalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from werkzeug.serving import make_server

import lakes
from engines import OURS, s3, two_workers
from lakes import Q6, Q6_TABLES
from report import Report, same_answer

KEY = "ss_sold_date_sk"


class AsIfOnS3(PyArrowFileIO):  # type: ignore[misc]
    """Writes s3://lake into a folder, since the meter keeps no writes."""

    def parse_location(self, location: str, *_: object) -> tuple[str, str, str]:
        return "file", "", location.replace("s3://lake", self.properties["folder"])


def with_iceberg_sales(full: Path) -> Path:
    def make(lake: Path) -> None:
        lakes.link_dimensions(full, lake)
        settings = {
            "py-io-impl": f"{__name__}.AsIfOnS3",
            "folder": str(lake),
            "warehouse": "s3://lake",
        }
        catalog = load_catalog("lake", type="sql", uri=f"sqlite:///{lake}/.catalog", **settings)
        catalog.create_namespace("db")
        sales = pyarrow.dataset.dataset(full / "store_sales", partitioning="hive").to_table()
        table = catalog.create_table("db.store_sales", sales.schema)
        table.update_spec().add_identity(KEY).commit()
        # One commit, and so one manifest, for each 30 days.
        periods = pyarrow.compute.divide(sales[KEY], 30).fill_null(0)
        for period in sorted(periods.unique().to_pylist()):
            table.append(sales.filter(pyarrow.compute.equal(periods, period)))

    return lakes.made_once(f"{full.name}-iceberg", make)


@contextmanager
def glue_with_sales(lake: Path) -> Iterator[str]:
    """moto, where a request takes the meter's 30 ms, or longer if moto itself does."""
    moto = create_backend_app("glue")

    def delayed(*request: Any) -> Any:  # noqa: ANN401
        start, reply = time.perf_counter(), moto(*request)
        time.sleep(max(0, start + 0.030 - time.perf_counter()))
        return reply

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    glue = boto3.client(
        "glue", "us-east-1", endpoint_url=url, aws_access_key_id="x", aws_secret_access_key="x"
    )
    folders = sorted((lake / "store_sales").glob("*=*"))
    names = {"int32": "int", "int64": "bigint", "decimal128(7, 2)": "decimal(7,2)"}
    columns = [
        {"Name": f.name, "Type": names[str(f.type)]}
        for f in pyarrow.dataset.dataset(folders[0]).schema
    ]

    def stored(folder: Path) -> dict[str, object]:
        serde = {
            "SerializationLibrary": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe"
        }
        return {
            "Location": f"s3://lake/{folder.relative_to(lake)}",
            "SerdeInfo": serde,
            "Columns": columns,
        }

    table = {
        "Name": "store_sales",
        "PartitionKeys": [{"Name": KEY, "Type": "bigint"}],
        "StorageDescriptor": stored(lake / "store_sales"),
    }
    glue.create_database(DatabaseInput={"Name": "db"})
    glue.create_table(DatabaseName="db", TableInput=table)
    # moto refuses a filter on a number beside the partition of NULL, which q6 does not need.
    partitions = [
        {"Values": [f.name.split("=")[1]], "StorageDescriptor": stored(f)}
        for f in folders
        if "HIVE" not in f.name
    ]
    glue.batch_create_partition(
        DatabaseName="db", TableName="store_sales", PartitionInputList=partitions
    )
    try:
        yield f"--catalog=glue://?endpoint={url}"
    finally:
        server.shutdown()


def catalogs(report: Report) -> None:
    """q6 at scale 1 on S3 with its sales in Iceberg and in Glue, beside plain directories."""
    plain_lake = lakes.tpcds(1, tables=Q6_TABLES)
    lake = with_iceberg_sales(plain_lake)
    metadata = max(lake.glob("db/store_sales/metadata/*.metadata.json")).relative_to(lake)
    with s3(plain_lake) as plain_store, s3(lake) as store, glue_with_sales(plain_lake) as glue:
        [plain] = report.measure("q6, plain", [OURS], plain_store, Q6)
        for name, engine, place, table in [
            ("Iceberg", OURS, store, f"'s3://lake/{metadata}'"),
            ("Glue", OURS.plus(glue), plain_store, "db.store_sales"),
        ]:
            sql = Q6.replace("store_sales", table)
            [ours] = report.measure(f"q6, {name}", [engine], place, sql)
            with two_workers(place) as workers:
                [spread] = report.measure(
                    f"q6, {name}", [engine.plus(workers, name="workers")], place, sql
                )
            report.check(
                f"q6, {name}",
                all(
                    same_answer(plain.cold.runs[0].rows, t.cold.runs[0].rows)
                    for t in (ours, spread)
                ),
            )
            report.at_most(f"cold, {name} / plain", ours.cold.seconds / plain.cold.seconds, 1.5)
