"""A small partitioned lake, with NULLs, repeats, and times around a change of the clocks."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

DAYS = [date(2024, 2, 29), date(2024, 3, 9), date(2024, 3, 10), date(2024, 12, 31)]
HOURS = [0, 1, 5, 12, 23, 24, 36, 48, 24 * 31, 24 * 45]
TIMES = [datetime(2024, 3, 8, 23, 30, 15) + timedelta(hours=hours) for hours in HOURS]
TEXTS = ["", "a", "ab", "Ab c", " pad ", "é𝄞z", "a%_", "4000123412349876"]
PRICES = [Decimal(text) for text in ["0", "0.10", "1.25", "2.50", "-3.75", "19.99", "1234.56"]]
COSTS = [*PRICES, Decimal("1234567890123456.78"), Decimal("123456789012345678901")]

# Each column's kind for the generator, its Arrow type, and the values that it draws from.
COLUMNS = {
    "item": ("int", pa.int64(), [1, 2, 3, 4, 9]),
    "qty": ("int", pa.int32(), [-2, 0, 1, 2, 3, 10]),
    "price": ("decimal", pa.decimal128(10, 2), PRICES),
    "cost": ("wide", pa.decimal128(30, 4), COSTS),
    "rate": ("double", pa.float64(), [-1.5, 0.0, -0.0, math.nan, 0.25, 1.25, 2.5, 100.0]),
    "note": ("text", pa.string(), TEXTS),
    "name": ("text", pa.string(), TEXTS),
    "placed": ("time", pa.timestamp("us"), TIMES),
    "shipped": ("time", pa.timestamp("us"), TIMES),
    "seen": ("instant", pa.timestamp("us", "UTC"), [time.replace(tzinfo=UTC) for time in TIMES]),
    "tags": ("list", pa.list_(pa.int64()), [[], [1], [1, 2], [3, 1, 1], [2, None]]),
    "paid": ("bool", pa.bool_(), [True, False]),
    "day": ("date", pa.date32(), DAYS),
    "region": ("text", pa.string(), ["eu", "us"]),
}

# Each table's rows, its stored columns after `id`, and its partition columns.
TABLES = {
    "sales": (18, "item qty price rate note placed shipped seen tags paid", "day"),
    "items": (7, "item name cost qty", "region"),
    "days": (4, "day name paid", ""),
    "returns": (9, "item price note placed", "region day"),
    "ledger": (8, "qty price cost note placed seen", "region"),
}

# The table that statements write. It may become empty, so it is declared.
TARGET = "ledger"
DECLARATION = """(id BIGINT, qty INT, price DECIMAL(10, 2), cost DECIMAL(30, 4), note VARCHAR,
    placed TIMESTAMP(6), seen TIMESTAMPTZ(6), region VARCHAR)
    STORED AS PARQUET PARTITIONED BY (region)"""


def kinds_of(table):
    _, stored, keys = TABLES[table]
    return {"id": "int"} | {name: COLUMNS[name][0] for name in f"{stored} {keys}".split()}


def draw(table, seed):
    count, stored, keys = TABLES[table]
    chance = random.Random(f"{seed}/{table}")
    columns = {"id": pa.array(range(count))}
    for name in f"{stored} {keys}".split():
        _, arrow_type, values = COLUMNS[name]
        drawn = [chance.choice(values) if chance.random() < 0.85 else None for _ in range(count)]
        columns[name] = pa.array([values[0], *drawn[1:]], arrow_type)
    return pa.table(columns)


def write(lake, table, rows):
    pq.write_to_dataset(rows, lake / table, partition_cols=TABLES[table][2].split() or None)
