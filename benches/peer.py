"""Runs queries with DuckDB, deltalake or our Python package, or q6 with Polars.

The arguments and the output are those of dpp. Each engine is imported only if it is used,
since the others would count towards its memory.
"""

import argparse
import csv
import importlib
import os
import re
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

TABLES = ("customer_address", "customer", "store_sales", "date_dim", "item")
OTHER_TABLES = """call_center catalog_page catalog_returns catalog_sales customer_demographics
    household_demographics income_band inventory promotion reason ship_mode store store_returns
    time_dim warehouse web_page web_returns web_sales web_site
    lineitem nation orders part partsupp region supplier events keys_10 keys_1000 keys_100000
    accounts calendar campaigns products users"""

Query = Callable[[str], Sequence[Sequence[object]]]


def open_duckdb(lake: str, threads: int | None, memory_limit: str | None) -> Query:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    if memory_limit:
        connection.execute(f"SET memory_limit = '{memory_limit}iB'")
        connection.execute(f"SET temp_directory = '{tempfile.gettempdir()}/duckdb-spills'")
    if threads:
        connection.execute(f"SET threads = {threads}")
        connection.execute("SET parquet_metadata_cache = true")
        connection.execute("SET enable_http_metadata_cache = true")
    if lake.startswith("s3://"):
        package = Path(str(files("duckdb_extension_httpfs")))
        connection.load_extension(str(next(package.rglob("httpfs.duckdb_extension"))))
        connection.execute(
            f"""CREATE SECRET (TYPE s3, KEY_ID 'benchmark', SECRET 'benchmark', USE_SSL false,
                URL_STYLE 'path', ENDPOINT '{os.environ["AWS_ENDPOINT"].removeprefix("http://")}')"""
        )

    # A view would list its files once more, when it is created.
    def with_tables(sql: str) -> str:
        scans = [
            f"{table} AS NOT MATERIALIZED "
            f"(FROM read_parquet('{lake}/{table}/**/*.parquet', hive_partitioning = true))"
            for table in (*TABLES, *OTHER_TABLES.split())
            if re.search(rf"\b{table}\b", sql)
        ]
        return f"WITH {', '.join(scans)} FROM ({sql.strip().rstrip(';')})"

    return lambda sql: connection.execute(with_tables(sql)).fetchall()


def open_deltalake(lake: str) -> Query:
    """For `clustered` and `merge`. It joins only Delta tables, so the keys have a log too."""
    import deltalake
    import pyarrow

    def query(sql: str) -> Sequence[Sequence[object]]:
        if sql.startswith("MERGE"):
            return merge_with_deltalake(lake, sql.partition(" ON ")[2].partition("WHEN")[0])
        builder = deltalake.QueryBuilder()
        for table in re.findall(r"(?:FROM|JOIN) (\w+)", sql):
            builder.register(table, deltalake.DeltaTable(f"{lake}/{table}"))
        return [list(row.values()) for row in pyarrow.table(builder.execute(sql)).to_pylist()]

    return query


def merge_with_deltalake(lake: str, condition: str) -> Sequence[Sequence[object]]:
    """As its manual advises, the condition lists the partitions, and the source is in memory."""
    import deltalake
    import pyarrow.parquet

    url = f"{os.environ['AWS_ENDPOINT']}/{lake.removeprefix('s3://')}/changes.parquet"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        changes = pyarrow.parquet.read_table(pyarrow.BufferReader(reply.read()))
    days = ", ".join(map(str, changes["ss_sold_date_sk"].unique().to_pylist()))
    merge = deltalake.DeltaTable(f"{lake}/store_sales").merge(
        changes,
        f"{condition} AND t.ss_sold_date_sk IN ({days})",
        source_alias="s",
        target_alias="t",
        streamed_exec=False,
    )
    counts = merge.when_matched_update_all().when_not_matched_insert_all().execute()
    return [[counts["num_target_rows_updated"] + counts["num_target_rows_inserted"]]]


def open_package(lake: str) -> Query:
    connection = sys.modules["datafusion_dpp"].connect(lake)
    return lambda sql: [list(row.values()) for row in connection.sql(sql).to_arrow().to_pylist()]


def open_polars(lake: str) -> Query:
    """Polars' SQL has no correlated subqueries, so this is q6 in its own API."""
    import polars as pl

    address, customer, sales, dates, item = (
        pl.scan_parquet(f"{lake}/{table}/**/*.parquet", hive_partitioning=table == "store_sales")
        for table in TABLES
    )
    month = dates.filter(d_year=2001, d_moy=1).select("d_month_seq").unique()
    days = dates.join(month, on="d_month_seq").select(pl.col("d_date_sk").cast(pl.Int64))
    price = pl.col("i_current_price").cast(pl.Float64)
    dear = item.drop_nulls("i_category").filter(price > 1.2 * price.mean().over("i_category"))
    q6 = (
        sales.join(days, left_on="ss_sold_date_sk", right_on="d_date_sk")
        .join(dear, left_on="ss_item_sk", right_on="i_item_sk")
        .join(customer, left_on="ss_customer_sk", right_on="c_customer_sk")
        .join(address, left_on="c_current_addr_sk", right_on="ca_address_sk")
        .group_by("ca_state")
        .len()
        .filter(pl.col("len") >= 10)
        .sort("len", "ca_state", nulls_last=True)
        .head(100)
    )
    return lambda _sql: q6.collect(engine="streaming").rows()


def main() -> None:
    engines: dict[str, Callable[[str], Query]] = {
        "duckdb": lambda lake: open_duckdb(lake, args.threads, args.memory_limit),
        "deltalake": open_deltalake,
        "polars": open_polars,
        "package": open_package,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    parser.add_argument("--lake", required=True)
    parser.add_argument("--threads", type=int, help="for DuckDB; also turns on its metadata caches")
    parser.add_argument("--memory-limit", help="for DuckDB")
    parser.add_argument("-f", dest="files", type=Path, action="append")
    args = parser.parse_args()
    # No engine is charged for the time of its imports.
    modules = {"package": ["datafusion_dpp"], "deltalake": ["deltalake", "pyarrow.parquet"]}
    for module in modules.get(args.engine, [args.engine]):
        importlib.import_module(module)
    query: Query | None = None
    for file in args.files:
        sql = file.read_text()
        start = time.perf_counter()
        query = query or engines[args.engine](args.lake)
        rows = query(sql)
        seconds = time.perf_counter() - start
        csv.writer(sys.stdout).writerows([["header"], *rows])
        sys.stdout.flush()
        print(f"{len(rows)} rows in {seconds:.4f} s", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
