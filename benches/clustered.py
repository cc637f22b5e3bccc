"""A join on a column that a table is sorted by, but not partitioned by."""

from pathlib import Path

import deltalake
import duckdb
import pyarrow
import pyarrow.parquet

import lakes
from engines import DELTALAKE, OURS, STOCK, TUNED_DUCKDB, Store, s3
from report import Report

ROWS, FILES, GROUP_ROWS = 50_000_000, 100, 100_000
KEY_COUNTS = (10, 1_000, 100_000)
RUN_STARTS = (1_230_000, 12_340_000, 23_450_000, 34_560_000, 45_670_000)
NEEDED_COLUMNS = ("id", "amount", "quantity")

#: With a list of 100,000 keys, stock overflows its stack.
STOCK_WITH_LISTS = STOCK.plus(
    "-cSET datafusion.execution.parquet.max_in_list_size = 10000",
    "-cSET datafusion.optimizer.hash_join_inlist_pushdown_max_distinct_values = 10000",
    "-cSET datafusion.optimizer.hash_join_inlist_pushdown_max_size = 100000000",
    name="stock, long lists",
)


def keys(count: int) -> list[int]:
    return [start + step for start in RUN_STARTS for step in range(count // len(RUN_STARTS))]


def write_plain(lake: Path) -> None:
    (lake / "events").mkdir()
    for start in range(0, ROWS, ROWS // FILES):
        rows = duckdb.sql(
            f"""SELECT id, (hash(id, 1) % 1000000000)::BIGINT AS amount,
                (hash(id, 2) % 1000000)::BIGINT AS quantity, hash(id, 3) / 1e19 AS score,
                (hash(id, 4) % 1000)::INT AS shop, hex(hash(id, 5)) AS token,
                'note ' || hash(id, 6) % 100000 AS note
                FROM range({start}, {start + ROWS // FILES}) t(id) ORDER BY id"""
        ).to_arrow_table()
        file = lake / f"events/{start:08}.parquet"
        pyarrow.parquet.write_table(rows, file, row_group_size=GROUP_ROWS)
    for count in KEY_COUNTS:
        (lake / f"keys_{count}").mkdir()
        table = pyarrow.table({"k": keys(count)})
        pyarrow.parquet.write_table(table, lake / f"keys_{count}/keys.parquet")


def with_delta_log(plain: Path) -> Path:
    """The same files, with a log."""

    def make(lake: Path) -> None:
        for file in plain.rglob("*.parquet"):
            link = lake / file.relative_to(plain)
            link.parent.mkdir(exist_ok=True)
            link.hardlink_to(file)
        for table in lake.iterdir():
            deltalake.convert_to_deltalake(table)

    return lakes.made_once("clustered-delta", make)


def footer_and_needed_bytes(lake: Path, count: int) -> tuple[int, int]:
    """The size of all footers, and of the needed columns in the row groups that hold a match."""
    footers, needed, matching = 0, 0, {key // GROUP_ROWS for key in keys(count)}
    for file in lake.glob("events/*.parquet"):
        footer = pyarrow.parquet.read_metadata(file)
        footers += footer.serialized_size
        for group in map(footer.row_group, range(footer.num_row_groups)):
            chunks = [group.column(at) for at in range(group.num_columns)]
            if chunks[0].statistics.min // GROUP_ROWS in matching:
                needed += sum(
                    c.total_compressed_size for c in chunks if c.path_in_schema in NEEDED_COLUMNS
                )
    return footers, needed + (lake / f"keys_{count}/keys.parquet").stat().st_size


def measure(report: Report, kind: str, lake: Path, store: Store) -> None:
    duckdbs = TUNED_DUCKDB[store.name]
    peers = [*duckdbs, STOCK_WITH_LISTS] if kind == "plain" else [*duckdbs, DELTALAKE]
    for count in KEY_COUNTS:
        sql = f"SELECT sum(amount), sum(quantity) FROM keys_{count} JOIN events ON id = k"
        ours, *others = report.measure(f"{kind}, {count}", [OURS, *peers], store, sql, 0)
        ratio = min(peer.cold.seconds for peer in others) / ours.cold.seconds
        is_headline = store.name == "S3" and count == 1_000
        report.at_least("best peer / dpp", ratio, 5 if is_headline else 1)
        if store.name == "S3":
            footers, needed = footer_and_needed_bytes(lake, count)
            fetched = ours.cold.count("bytes") - footers
            report.at_most("bytes beyond footers / needed", fetched / needed, 1.5)


def clustered(report: Report) -> None:
    """Few keys against 50 million sorted rows, as plain Parquet and as Delta."""
    plain = lakes.made_once("clustered", write_plain)
    lakes.read_every_file(plain)
    for kind, lake in (("plain", plain), ("Delta", with_delta_log(plain))):
        measure(report, kind, lake, Store(str(lake)))
        with s3(lake) as store:
            measure(report, kind, lake, store)
