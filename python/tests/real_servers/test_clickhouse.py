"""Iceberg tables that three releases of ClickHouse write. `.ci/servers` runs these."""

import io
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from conftest import ROOT, rows

import datafusion_dpp

COLUMNS = """id Int64, n Nullable(Int32), s Nullable(String), x Float64, d Date32, t DateTime64(6),
    a Array(Int64)"""
FILL = """INSERT INTO t SELECT number, nullif(number % 3, 0), concat('s', toString(number % 2)),
    number / 4, toDate32('2024-03-01') + number % 2 * 40,
    toDateTime64('2024-03-01 09:00:00.123456', 6) + number * 3600, [number] FROM numbers({}, {})"""
WRITER = """
import sys, chdb.session
session = chdb.session.Session()
for sql in sys.argv[1:]:
    result = session.query(sql, "Parquet")
sys.stdout.buffer.write(result.bytes())
"""
LAYOUTS = [
    "",
    "PARTITION BY identity(n)",
    "PARTITION BY (identity(s), identity(id))",
    "PARTITION BY icebergBucket(3, id)",
    "SETTINGS iceberg_format_version = 1",
]
CHANGES = ["ALTER TABLE t DELETE WHERE id = 3", "ALTER TABLE t UPDATE x = 9 WHERE id = 4"]
CASES = [
    *((release, layout, []) for release in ("25.8", "26.3", "26.11") for layout in LAYOUTS),
    *(
        (release, layout, CHANGES[: 1 if release == "25.8" else 2])
        for release in ("25.8", "26.3", "26.11")
        for layout in ("", "PARTITION BY identity(s)")
    ),
    *(
        ("26.11", f"PARTITION BY {key}", [])
        for key in (
            "d",
            "t",
            "toRelativeHourNum(t)",
            "toMonthNumSinceEpoch(d)",
            "icebergTruncate(4, id)",
        )
    ),
]


@pytest.mark.parametrize(("release", "layout", "changes"), CASES)
def test_a_table_gives_its_writer_s_rows(tmp_path, release, layout, changes):
    statements = [
        "SET allow_experimental_insert_into_iceberg = 1",
        f"CREATE TABLE t ({COLUMNS}) ENGINE = IcebergLocal('{tmp_path}/t/') {layout}",
        FILL.format(0, 6),
        FILL.format(6, 4),
        *changes,
        "SELECT * FROM t",
    ]
    environment = os.environ | {
        "PYTHONPATH": f"{ROOT}/target/tools/clickhouse-{release}",
        "TZ": "UTC",
    }
    written = subprocess.check_output(
        [sys.executable, "-c", WRITER, *statements], cwd=tmp_path, env=environment
    )
    lake = datafusion_dpp.connect(tmp_path)
    lake.register("expected", pq.read_table(io.BytesIO(written)))
    for sql in (
        "SELECT id, n, s, x, d, CAST(t.t AS TIMESTAMP) AS t, a FROM {} t",
        "SELECT count(*) FROM {}",
        "SELECT id FROM {} WHERE n IS NULL",
        "SELECT id FROM {} WHERE n = 1 OR n IS NULL",
        "SELECT id FROM {} t WHERE d = '2024-03-01' AND t.t > '2024-03-01 10:00:00'",
        "SELECT id FROM {} JOIN (VALUES (5, 's1'), (8, 's0')) k(id, s) USING (id, s)",
        "SELECT id FROM {} ORDER BY id DESC LIMIT 7",
    ):
        expected = rows(lake.sql(sql.format("expected")))
        assert expected and rows(lake.sql(sql.format("t"))) == expected, sql
