"""Each block of SQL in the manual runs, on a lake that has the tables which it names."""

import datetime
import re

import deltalake
import pyarrow as pa
import pytest
from conftest import DAYS, ROOT, write
from pyiceberg.catalog.sql import SqlCatalog

import datafusion_dpp

BLOCKS = [
    pytest.param(page.stem, block, id=f"{page.stem}-{number}")
    for page in sorted(ROOT.glob("docs/*.md"))
    for number, block in enumerate(re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL))
]
NOON = datetime.datetime(2024, 3, 1, 12)
SALE = {"id": 1, "shop": "north", "customer": 7, "item": 2, "promo": 3, "amount": 20}
TABLES = {
    "days": {"day": DAYS[0], "holiday": True},
    "d": {"k": 1, "holiday": True},
    "f": {"p": 1, "v": 2},
    "accounts": {"account_id": 1, "tier": "enterprise"},
    "erasure_requests": {"id": 7},
    "events": {"customer": 7, "user_id": 1, "amount": 5},
    "prices": {"seen": NOON, "valid_to": datetime.datetime(9999, 12, 31)},
    "promotions": {"promo": 3, "name": "spring"},
    "refunds": {"id": 7},
    "stock": {"item": 2},
    "suspects": {"id": 7},
    "users": {"user_id": 1, "account_id": 1},
    "visits": {"region": "eu", "day": DAYS[0]},
}


def put(file, row):
    write(file, **{name: [value] for name, value in row.items()})


def fill(lake, page, block):
    """Returns statements to run first, and what is to stand for each of the block's own names."""
    for name, row in TABLES.items():
        put(lake / name / "f.parquet", row)
    # The examples of inserts have a table of two columns.
    sale = {"amount": 20} if "INTO sales VALUES" in block else SALE
    for name in ["arrivals", "changes", "corrected"]:
        put(lake / name / "f.parquet", sale | {"day": DAYS[0]})
    rows = pa.Table.from_pylist([sale | {"day": DAYS[0]}])
    for path, text in [
        ("wanted.csv", "day\n2024-03-01\n"),
        ("export/a.csv", "a,b\n1,2\n"),
        ("hudi_table/.hoodie/hoodie.properties", "hoodie.table.name=t"),
        *[("logs/x/a.json", '{"id": 1}\n')] * (page == "sources"),
    ]:
        (lake / path).parent.mkdir(exist_ok=True, parents=True)
        (lake / path).write_text(text)
    deltalake.write_deltalake(lake / "delta_table", rows)
    now = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=30)
    names = {"s3://lake": str(lake), "2024-03-01 09:00": f"{now:%Y-%m-%d %H:%M:%S}"}
    if page == "delta":
        for _ in range(4):
            deltalake.write_deltalake(lake / "sales", rows, mode="append")
    elif page == "iceberg":
        catalog = SqlCatalog("c", uri="sqlite://", warehouse=f"file://{lake}")
        catalog.create_namespace("sales")
        table = catalog.create_table("sales.orders", rows.schema, f"file://{lake}/orders")
        table.append(rows)
        snapshot = table.current_snapshot().snapshot_id
        table.manage_snapshots().create_tag(snapshot, "audited").commit()
        newest = table.metadata_location.rpartition("/")[2]
        names |= {"5836209174412236741": str(snapshot), "00012-5f1c.metadata.json": newest}
        location = f"{lake}/orders/metadata/{newest}"
        table = f"CREATE EXTERNAL TABLE sales.orders STORED AS PARQUET LOCATION '{location}'"
        return ["CREATE SCHEMA sales", table], names
    elif page == "tables" and "declared" in block:
        put(lake / "sales/year=2024/month=3/f.parquet", sale)
    elif "Starts a table" not in block:
        put(lake / f"sales/day={DAYS[0]}/f.parquet", sale)
    if page == "layouts":
        put(lake / "logs/acme/2024/03/01/09/f.parquet", {"v": 1})
        put(lake / f"clicks/dt={DAYS[0]}/bucket=1/f.parquet", {"event_time": NOON, "user_id": 1})
    if page == "catalogs":
        views = ["sales.days AS FROM days", "sales.daily_totals AS FROM sales"]
        return ["CREATE SCHEMA sales", *(f"CREATE VIEW {view}" for view in views)], names
    return [], names


@pytest.mark.parametrize(("page", "block"), BLOCKS)
def test_a_block_runs(page, block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setup, names = fill(tmp_path, page, block)
    for name, own in names.items():
        block = block.replace(name, own)
    lake = datafusion_dpp.connect(tmp_path)
    for sql in setup:
        lake.sql(sql)
    statements = re.findall(r"(.*?);( +--[^\n]*)?\n", block, re.DOTALL)
    assert statements
    for sql, comment in statements:
        if made := re.search(r"CREATE EXTERNAL TABLE (\w+)", sql):
            lake.sql(f"DROP TABLE IF EXISTS {made[1]}")
        if "An error" in comment:
            with pytest.raises(datafusion_dpp.Error, match="(?i)overflow|hudi|12.75"):
                lake.sql(sql).to_arrow()
        else:
            lake.sql(sql).to_arrow()
