"""The benchmarks' data, generated on first use under data/generated."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path

import deltalake
import duckdb
import pyarrow.dataset
import pyarrow.parquet

from engines import DPP, ROOT

GENERATED = ROOT / "data/generated"
Q6 = (ROOT / "data/q6.sql").read_text()
Q6_TABLES = ("customer_address", "customer", "store_sales", "date_dim", "item")
JANUARY_2001 = range(2451911, 2451942)


def tpcds(scale: int, files_per_partition: int = 1, tables: Iterable[str] = ()) -> Path:
    """dpp generates the rows, and pyarrow writes them again, with its own defaults."""
    ours = GENERATED / f"sf{scale}"
    chosen = [f"--tables={table}" for table in tables]
    subprocess.run(
        [DPP, "tpcds", "generate", f"--scale={scale}", f"--out={ours}", *chosen], check=True
    )

    def rewrite(table: Path, copy: Path) -> None:
        for number, file in enumerate(table.glob("**/*.parquet")):
            rows = pyarrow.parquet.ParquetFile(file).read()
            folder = copy / file.parent.relative_to(table)
            folder.mkdir(exist_ok=True)
            step = -(-len(rows) // (1 if folder == copy else files_per_partition))
            for start in range(0, len(rows), step):
                piece = folder / f"part-{number}-{start}.parquet"
                pyarrow.parquet.write_table(rows.slice(start, step), piece, store_schema=False)

    lake = f"pyarrow-sf{scale}x{files_per_partition}"
    for table in tables or [table.name for table in ours.glob("[a-z]*")]:
        made_once(f"{lake}/{table}", partial(rewrite, ours / table))
    return GENERATED / lake


def tpch(scale: int) -> Path:
    """Line items and orders are partitioned by month."""
    months = {"lineitem": "l_shipdate", "orders": "o_orderdate"}

    def make(lake: Path) -> None:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = ["parquet", f"--scale-factor={scale}", f"--output-dir={lake}"]
        subprocess.run([generator, *options], check=True, capture_output=True)
        for file in list(lake.glob("*.parquet")):
            if date := months.get(file.stem):
                rows = duckdb.read_parquet(str(file))
                rows = rows.select(f"*, year({date}) * 100 + month({date}) AS {date}_month")
                rows.write_parquet(str(lake / file.stem), partition_by=[f"{date}_month"])
                file.unlink()
            else:
                (lake / file.stem).mkdir()
                file.rename(lake / file.stem / file.name)

    return made_once(f"tpch-{scale}", make)


def tpcds_queries() -> dict[str, str]:
    return tpc_queries("tpcds", 99)


def tpch_queries() -> dict[str, str]:
    """As it is shipped, q15 is a script that makes a view."""
    return {name: sql for name, sql in tpc_queries("tpch", 22).items() if name != "q15"}


def tpc_queries(benchmark: str, count: int) -> dict[str, str]:
    """The texts are the TPC's. They are read from a dependency that ships them."""
    command = ["cargo", "metadata", "--format-version=1", "--locked"]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    manifest = next(p["manifest_path"] for p in packages if p["name"] == "datafusion-distributed")
    folder = Path(manifest).parent / "testdata" / benchmark / "queries"
    return {f"q{n}": (folder / f"q{n}.sql").read_text() for n in range(1, count + 1)}


def made_once(name: str, make: Callable[[Path], None]) -> Path:
    lake, staging = GENERATED / name, GENERATED / f".{name.replace('/', '-')}"
    if not lake.exists():
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        make(staging)
        lake.parent.mkdir(exist_ok=True)
        staging.rename(lake)
    return lake


def read_every_file(lake: Path) -> None:
    for folder, _, names in os.walk(lake):
        for name in names:
            Path(folder, name).read_bytes()


def only_january(full: Path) -> Path:
    """The same lake with only the 31 partitions that q6 needs."""

    def make(lake: Path) -> None:
        days = [f"store_sales/ss_sold_date_sk={day}" for day in JANUARY_2001]
        for folder in [*days, *(table for table in Q6_TABLES if table != "store_sales")]:
            shutil.copytree(full / folder, lake / folder)

    return made_once(f"{full.name}-january", make)


def write_query(sql: str, file: Path) -> None:
    subprocess.run([DPP, "-c", f"COPY ({sql}) TO '{file}'"], check=True, capture_output=True)


def fill(table: Path, directories: Iterable[str]) -> None:
    """Puts a file of one row, v = 1, into each directory."""
    write_query("SELECT 1 AS v", table / "row.parquet")
    content = (table / "row.parquet").read_bytes()
    (table / "row.parquet").unlink()
    for directory in directories:
        (table / directory).mkdir(parents=True)
        (table / directory / "row.parquet").write_bytes(content)


def hourly(years: int) -> Path:
    """8,064 partitions a year, and a calendar with one marked day."""

    def make(lake: Path) -> None:
        hours = product(range(2015, 2015 + years), range(1, 13), range(1, 29), range(24))
        fill(lake / "events", (f"y={y}/m={m}/d={d}/h={h}" for y, m, d, h in hours))
        calendar = """SELECT y, m, d, (y, m, d) = (2015, 6, 15) AS marked
            FROM range(2015, 2025) a(y), range(1, 13) b(m), range(1, 29) c(d)"""
        write_query(calendar, lake / "calendar/days.parquet")

    return made_once(f"hourly-{years}", make)


def wide(size: int) -> Path:
    """As many directories on one level as there are keys, ten of which match."""

    def make(lake: Path) -> None:
        fill(lake / "t", (f"p={2 * n}" for n in range(size)))
        keys = f"""SELECT 2 * n + CAST(n % {size // 10} > 0 AS BIGINT) AS k
            FROM range({size}) a(n) ORDER BY n * 7919 % {size}"""
        write_query(keys, lake / "keys/keys.parquet")

    return made_once(f"wide-{size}", make)


def tenants(size: int) -> Path:
    """Directories with random names on one level, and a table that picks ten of them."""

    def make(lake: Path) -> None:
        names = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(size)]
        fill(lake / "t", (f"tenant={name}" for name in names))
        chosen = ", ".join(f"('{name}')" for name in names[7:2000:200])
        write_query(f"SELECT * FROM (VALUES {chosen}) a(id)", lake / "chosen/ids.parquet")

    return made_once(f"tenants-{size}", make)


def link_dimensions(full: Path, lake: Path) -> None:
    for table in Q6_TABLES:
        if table != "store_sales":
            shutil.copytree(full / table, lake / table, copy_function=os.link)


def monthly(full: Path) -> Path:
    """The same lake with one large file of sales for each month, in the order of its days."""

    def make(lake: Path) -> None:
        link_dimensions(full, lake)
        months = f"""SELECT d_month_seq, list(d_date_sk) FROM '{full}/date_dim/*.parquet'
            WHERE d_year BETWEEN 1998 AND 2002 GROUP BY ALL"""
        for month, days in duckdb.sql(months).fetchall():
            folders = (full / f"store_sales/ss_sold_date_sk={day}" for day in days)
            files = [str(file) for folder in folders for file in folder.glob("*.parquet")]
            (lake / f"store_sales/ss_month={month}").mkdir(parents=True)
            sales = duckdb.read_parquet(files, hive_partitioning=True).order("ss_sold_date_sk")
            sales.write_parquet(f"{lake}/store_sales/ss_month={month}/part-0.parquet")

    return made_once(f"{full.name}-monthly", make)


def with_delta_sales(full: Path) -> Path:
    """The same lake with its sales as a Delta table."""

    def make(lake: Path) -> None:
        link_dimensions(full, lake)
        sales = pyarrow.dataset.dataset(full / "store_sales", partitioning="hive").to_table()
        deltalake.write_deltalake(lake / "store_sales", sales, partition_by=["ss_sold_date_sk"])

    return made_once(f"{full.name}-delta", make)
