"""Tables that Spark has written into a real Hive Metastore. `.ci/servers` runs these."""

import datetime
import os
import re
import socket
import socketserver
import subprocess
import threading
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest
from conftest import rows, write
from pyspark.sql import SparkSession
from servers import free_port, wait_for_port

import datafusion_dpp


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "Run .ci/servers"
    folder, port = tmp_path_factory.mktemp("metastore"), free_port()
    settings = {
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": folder,
        "hive.async.log.enabled": "false",
    }
    properties = "".join(
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
    )
    (folder / "hive-site.xml").write_text(f"<configuration>{properties}</configuration>")
    classes = f"{folder}:{Path(pyspark.__file__).parent}/jars/*"
    command = [
        "java",
        "-cp",
        classes,
        "org.apache.hadoop.hive.metastore.HiveMetaStore",
        "-p",
        str(port),
    ]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port)
            yield port
        finally:
            server.kill()


@pytest.fixture(scope="module")
def spark(port, tmp_path_factory):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    settings = {
        "spark.hadoop.hive.metastore.uris": f"thrift://127.0.0.1:{port}",
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.session.timeZone": "UTC",
        "spark.ui.enabled": "false",
    }
    with (
        SparkSession.builder.master("local[1]")
        .config(map=settings)
        .enableHiveSupport()
        .getOrCreate() as session
    ):
        session.sql("CREATE DATABASE db")
        yield session


@pytest.fixture
def lake(port):
    """Its requests pass a relay, which notes them in `sent`."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server:
                back = threading.Thread(
                    target=lambda: [
                        *map(self.request.sendall, iter(lambda: server.recv(65536), b""))
                    ]
                )
                back.start()
                while chunk := self.request.recv(65536):
                    sent.extend(chunk)
                    server.sendall(chunk)
                server.shutdown(socket.SHUT_RDWR)
                back.join()

    sent = bytearray()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        made = datafusion_dpp.connect(catalog=f"thrift://127.0.0.1:{relay.server_address[1]}")
        made.sent = sent
        yield made
        relay.shutdown()


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        ("by_hive", "STORED AS PARQUET"),
        ("by_spark", ""),
        ("plain", "STORED AS TEXTFILE"),
        ("escaped", r"ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\'"),
    ],
)
def test_a_pruned_join_gives_the_rows_that_spark_wrote(spark, lake, name, storage):
    spark.sql(
        f"CREATE TABLE db.{name} (Note STRING, x DECIMAL(5, 2), t TIMESTAMP) "
        f"{'' if storage else 'USING parquet'} PARTITIONED BY (day DATE, shop STRING) {storage}"
    )
    shops = ["a/b=c", "50% é", "plain", None]
    day, time = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 9, 30)
    values = ", ".join(
        f"('a,b', 1.25, TIMESTAMP '{time}', DATE '{day}', {repr(shop) if shop else 'NULL'})"
        for shop in shops
    )
    spark.sql(
        f"INSERT INTO db.{name} VALUES {values}, (NULL, NULL, NULL, DATE '2024-03-02', 'plain')"
    )
    lake.register("wanted", pa.table({"d": [day] * 3, "s": [*shops[:2], None]}))
    result = lake.sql(
        f"SELECT {name}.* FROM db.{name} JOIN wanted ON day = d AND (shop IS NOT DISTINCT FROM s)"
    )
    assert rows(result) == sorted(
        [("a,b", Decimal("1.25"), time, day, shop) for shop in [*shops[:2], None]], key=repr
    )
    assert result.pruning.directories_kept == 3
    assert rows(lake.sql(f"SELECT count(*), count(note), count(shop) FROM db.{name}")) == [
        (5, 4, 4)
    ]
    assert name in [row[2] for row in rows(lake.sql("SHOW TABLES IN db"))]


def test_a_join_fetches_the_details_of_only_its_ten_partitions_of_20000(spark, lake, tmp_path):
    spark.sql(
        f"CREATE EXTERNAL TABLE db.wide (v BIGINT) PARTITIONED BY (p INT) "
        f"STORED AS PARQUET LOCATION '{tmp_path}'"
    )
    for start in range(0, 20_000, 1000):
        spark.sql(
            "ALTER TABLE db.wide ADD "
            + " ".join(f"PARTITION (p = {p})" for p in range(start, start + 1000))
        )
    wanted = range(7, 20_000, 2_000)
    for p in wanted:
        write(tmp_path / f"p={p}/f.parquet", v=[p])
    lake.register("wanted", pa.table({"k": wanted}))
    assert rows(lake.sql("SELECT sum(v) FROM db.wide JOIN wanted ON p = k")) == [(sum(wanted),)]
    assert sorted(map(int, re.findall(rb"p=(\d+)", lake.sent))) == list(wanted)
    assert rows(lake.sql("SELECT count(*) FROM db.wide WHERE p < 1000")) == [(1,)]


def test_what_cannot_be_read_is_named(spark, lake):
    spark.sql("CREATE TABLE db.o (v INT) STORED AS ORC")
    spark.sql("CREATE VIEW db.v AS SELECT 1 / 2 AS v")
    for name, cause in (
        ("db.o", "ORC"),
        ("db.v", "division"),
        ("db.none", "not found"),
        ("none.t", "not found"),
    ):
        with pytest.raises(datafusion_dpp.Error, match=cause):
            lake.sql(f"SELECT * FROM {name}")


def test_spark_s_own_form_of_a_table_and_a_view_of_it(spark, lake):
    spark.sql(
        "CREATE TABLE db.own (Id BIGINT, seen TIMESTAMP_NTZ, code CHAR(4), wait INTERVAL DAY, "
        "p INT) USING parquet PARTITIONED BY (p) CLUSTERED BY (Id) INTO 2 BUCKETS"
    )
    spark.sql(
        "INSERT INTO db.own SELECT id, TIMESTAMP_NTZ '2024-03-01 09:00:00', 'ab', "
        "INTERVAL '1' DAY, id % 4 FROM range(12)"
    )
    spark.sql("USE db")
    spark.sql(
        """CREATE VIEW totals (part, total, last) AS
        SELECT p, SUM(`Id`) a, max(seen) b FROM own WHERE code = "ab" GROUP BY p"""
    )
    spark.sql("CREATE VIEW top AS SELECT * FROM spark_catalog.db.totals WHERE total > 12")
    for sql in "SELECT id, seen, p FROM db.own WHERE code = 'ab'", "SELECT * FROM db.top":
        assert rows(lake.sql(sql)) == sorted(map(tuple, spark.sql(sql).collect()), key=repr)
    lake.register("wanted", pa.table({"k": [2]}))
    result = lake.sql("SELECT total FROM db.top JOIN wanted ON part = k")
    assert rows(result) == [(18,)] and result.pruning.directories_kept == 1
    with pytest.raises(datafusion_dpp.Error, match="wait"):
        rows(lake.sql("SELECT * FROM db.own"))
