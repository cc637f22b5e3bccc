"""A night's changes, merged into `store_sales` on S3."""

import os
from pathlib import Path

import deltalake
import duckdb
import pyarrow.dataset

import lakes
from engines import DELTALAKE, OURS, run_in_one_process, s3
from report import Report, Series

DAY = "ss_sold_date_sk"
DAYS = (2451920, 2451921, 2451922)
KEY = (DAY, "ss_item_sk", "ss_ticket_number")
CHANGES = 1000
ON = " AND ".join(f"t.{column} = s.{column}" for column in KEY)
MERGE = f"""MERGE INTO store_sales t USING changes s ON {ON}
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
TOTALS = f"""SELECT count(*), count(*) FILTER (WHERE ss_quantity = -1), sum(ss_net_paid)
    FROM store_sales WHERE {DAY} IN {DAYS}"""


def with_changes(scale: int) -> Path:
    """The deltalake package writes the sales. `plain` has the same files, without their log."""

    def make(lake: Path) -> None:
        full = lakes.tpcds(scale, tables=["store_sales"]) / "store_sales"
        sales, delta = (
            pyarrow.dataset.dataset(full, partitioning="hive"),
            lake / "delta/store_sales",
        )
        days = sorted(sales.files)
        # The package holds every open partition in memory, so it gets a hundred at a time.
        for start in range(0, len(days), 100):
            part = pyarrow.dataset.dataset(
                days[start : start + 100],
                sales.schema,
                partitioning="hive",
                partition_base_dir=str(full),
            )
            deltalake.write_deltalake(delta, part.to_table(), partition_by=[DAY], mode="append")
        deltalake.DeltaTable(delta).create_checkpoint()
        for file in delta.glob("*=*/*.parquet"):
            copy = lake / "plain/store_sales" / file.relative_to(delta)
            copy.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, copy)
        # Nine in ten change a sale, and the others are new.
        files = [f"{delta}/{DAY}={day}/*.parquet" for day in DAYS]
        changes = duckdb.sql(f"""SELECT * REPLACE (-1 AS ss_quantity,
                ss_ticket_number * if(row_number() OVER () % 10 = 0, -1, 1) AS ss_ticket_number)
            FROM (FROM read_parquet({files})
                ORDER BY hash(ss_item_sk, ss_ticket_number) LIMIT {CHANGES})""")
        for kind in ("delta", "plain"):
            changes.write_parquet(f"{lake}/{kind}/changes.parquet")

    return lakes.made_once(f"sf{scale}-merge", make)


def merge(report: Report) -> None:
    """1,000 changed rows of three days at scale 10, against the deltalake package's merge."""
    lake, totals = with_changes(10), []
    ours, theirs = Series(), Series()
    for _ in range(report.repeats):
        for engine, kind, series in ((OURS, "plain", ours), (DELTALAKE, "delta", theirs)):
            # A new meter has the table as it was.
            with s3(lake / kind) as store:
                series.runs.extend(run_in_one_process(engine, store, [MERGE]))
                totals.append(run_in_one_process(OURS, store, [TOTALS])[0].rows)
    print(f"{'dpp':<12}{ours}\n{'deltalake':<12}{theirs}")
    report.check("merge", totals[0][0][1] == str(CHANGES) and all(t == totals[0] for t in totals))
    report.at_most("time, dpp / deltalake", ours.seconds / theirs.seconds, 0.5)
    # Opening a table reads a sample from three partitions, whatever the statement.
    with s3(lake / "plain", latency_ms=0) as store:
        _, run = run_in_one_process(OURS, store, [f"EXPLAIN {MERGE}", MERGE])
    report.at_most("partitions read", run.counts["partitions_read"], len(DAYS))
