"""Random values of every type go through every statement and format, and DuckDB reads them back.

For a long run: DPP_WRITES=3000 pytest -s python/tests/test_round_trips.py
"""

import datetime
import json
import math
import os
import random
from collections import Counter
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import datafusion_dpp

TEXTS = ["a", "01234", "1.10", " padded ", 'a,"b";\\c', "two\nlines", "é𝄞", "NULL", "#", "Total"]
EPOCH = datetime.datetime(1970, 1, 1)


def integer(bits, is_signed=True):
    least = -(2 ** (bits - 1)) * is_signed
    return lambda r: r.choice([least, least + 2**bits - 1, r.randrange(100)])


def double(r):
    return r.choice(
        [0.1, 1e300, 5e-324, -2.5, r.random(), r.choice([math.nan, math.inf, 1.0, 7.0])]
    )


def text(r):
    return r.choice([*TEXTS, *TEXTS, ""])


def moment(r):
    return EPOCH + datetime.timedelta(microseconds=r.randrange(-(10**15), 8 * 10**15))


#: Each type, DuckDB's name for it if text can hold it, an ordinary value, and how to draw one.
TYPES = [
    (pa.bool_(), "BOOLEAN", True, lambda r: r.random() < 0.5),
    (pa.int8(), "BIGINT", 1, integer(8)),
    (pa.int32(), "BIGINT", 1, integer(32)),
    (pa.int64(), "BIGINT", 1, integer(64)),
    (pa.uint64(), None, 1, integer(64, is_signed=False)),
    (pa.float32(), None, 0.5, lambda r: r.choice([0.25, -3.0, math.inf, math.nan])),
    (pa.float64(), "DOUBLE", 0.5, double),
    (pa.decimal128(9, 2), None, Decimal(1), lambda r: Decimal(r.randrange(10**9)).scaleb(-2)),
    (pa.decimal128(38, 0), None, Decimal(1), lambda r: Decimal(r.randrange(-(10**37), 10**37))),
    (pa.string(), "VARCHAR", "word", text),
    (pa.binary(), None, b"a", lambda r: r.randbytes(r.randrange(4))),
    (pa.date32(), "DATE", EPOCH.date(), lambda r: r.choice([moment(r).date(), datetime.date.max])),
    (pa.time64("us"), None, datetime.time(1), lambda r: moment(r).time()),
    (pa.timestamp("us"), "TIMESTAMP", EPOCH.replace(microsecond=1), moment),
    (pa.timestamp("us", "UTC"), None, EPOCH, moment),
    (pa.list_(pa.int64()), "BIGINT[]", [1], lambda r: [None, 2**63 - 1, 0][r.randrange(4) :]),
    (
        pa.struct({"x": pa.float64(), "s": pa.string()}),
        "STRUCT(x DOUBLE, s VARCHAR)",
        {"x": 0.5, "s": "a"},
        lambda r: {"x": double(r), "s": text(r)},
    ),
    (
        pa.map_(pa.string(), pa.int64()),
        None,
        [("a", 1)],
        lambda r: [("k", None), ("l", 2)][r.randrange(3) :],
    ),
]
#: `new` has the ids 3 and 4. Each statement, and what it does to the rows, by their ids.
STATEMENTS = {
    "INSERT INTO t SELECT * FROM new": lambda old, new: [*old.values(), *new.values()],
    "INSERT OVERWRITE t SELECT * FROM new": lambda old, new: [old[2], *new.values()],
    "INSERT OVERWRITE t PARTITION (p = 1) SELECT id, v FROM new": lambda old, new: [
        old[2],
        *new.values(),
    ],
    "INSERT OVERWRITE t SELECT * FROM t": lambda old, new: old.values(),
    "DELETE FROM t WHERE id = 0": lambda old, new: [old[1], old[2], old[3]],
    "UPDATE t SET p = 2 WHERE id = 1": lambda old, new: (old | {1: (*old[1][:2], 2)}).values(),
    "UPDATE t SET v = new.v FROM new WHERE t.id = new.id": lambda old, new: (
        old | {3: new[3]}
    ).values(),
    "MERGE INTO t USING new ON t.id = new.id "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *": lambda old, new: (
        old | new
    ).values(),
    "COPY new TO '{lake}/copy/' STORED AS {format} PARTITIONED BY (p)": lambda old, new: (
        new.values()
    ),
}


def table_of(rows, data_type):
    ids, values, partitions = zip(*rows, strict=True)
    return pa.table({"id": ids, "v": pa.array(values, data_type), "p": partitions})


def save(table, file):
    file.parent.mkdir(parents=True)
    if file.suffix == ".parquet":
        pq.write_table(table, file)
    elif file.suffix == ".csv":
        pyarrow.csv.write_csv(table, file)
    else:
        file.write_text("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()))


def read(folder, kind, duckdb_type):
    columns = {"id": "BIGINT", "v": duckdb_type}
    options = {
        "parquet": "",
        "csv": f", columns = {columns}, header = true, auto_detect = false, "
        "allow_quoted_nulls = false",
        "json": f", columns = {columns}",
    }[kind]
    files = f"read_{kind}('{folder}/*/*.{kind}', hive_partitioning = true{options})"
    with duckdb.connect() as peer:
        return peer.sql(f"SELECT id, v, p FROM {files}").to_arrow_table()


def refusal_of(lake, seed):
    r = random.Random(seed)
    kind, (sql, effect) = r.choice(["parquet", "csv", "json"]), r.choice(list(STATEMENTS.items()))
    fits = {
        "parquet": lambda own, name: True,
        "csv": lambda own, name: name and not pa.types.is_nested(own),
        "json": lambda own, name: name and not pa.types.is_temporal(own),
    }[kind]
    data_type, duckdb_type, ordinary, draw = r.choice([t for t in TYPES if fits(*t[:2])])

    def value(is_new):
        drawn = draw(r) if r.random() < 0.9 else None
        is_no_json = kind == "json" and any(word in repr(drawn) for word in ("nan", "inf"))
        return value(is_new) if is_no_json and not is_new else drawn

    old = {
        0: (0, ordinary, 1),
        1: (1, value(False), 1),
        3: (3, value(False), 1),
        2: (2, ordinary, 2),
    }
    new = {n: (n, value(True), 1) for n in (3, 4)}
    for p in (1, 2):
        rows = table_of([row for row in old.values() if row[2] == p], data_type).drop_columns("p")
        save(rows, lake / f"t/p={p}/a.{kind}")
    pq.write_table(table_of(new.values(), data_type), lake / "new.parquet")
    try:
        datafusion_dpp.connect(lake).sql(sql.format(lake=lake, format=kind))
        expected, refusal = effect(old, new), None
    except datafusion_dpp.Error as error:
        expected, refusal = old.values(), str(error).splitlines()[-1]
    folder = lake / ("copy" if sql.startswith("COPY") and not refusal else "t")
    found, expected = read(folder, kind, duckdb_type), table_of(expected, data_type)
    found, expected = (
        sorted(map(repr, t.cast(expected.schema).to_pylist())) for t in (found, expected)
    )
    assert found == expected, f"seed {seed}, {kind}: {sql}"
    return refusal


def test_every_value_reads_back_or_is_refused(tmp_path):
    count = int(os.environ.get("DPP_WRITES", 200))
    refusals = Counter(refusal_of(tmp_path / str(seed), seed) for seed in range(count))
    print(refusals)
    assert refusals[None] >= 0.9 * count, refusals


def test_the_rows_that_a_parquet_file_keeps_have_its_own_schema(tmp_path):
    nanoseconds = pa.array([1700000000123456789, 1, 2], pa.timestamp("ns"))
    columns = {
        "id": pa.array([1, 2, 3], pa.int16()),
        "at": nanoseconds,
        "key": pa.array([bytes(16)] * 3, pa.uuid()),
        "document": pa.array(["{}", None, "[1]"], pa.json_()),
        "items": [[[1], []], None, [None, [2, None]]],
    }
    table = pa.table(columns).replace_schema_metadata({"owner": "sales"})
    table = table.cast(
        table.schema.set(0, table.schema[0].with_metadata({"PARQUET:field_id": "7"}))
    )
    (tmp_path / "t").mkdir()
    options = {"use_deprecated_int96_timestamps": True, "compression": "zstd", "row_group_size": 2}
    pq.write_table(table, tmp_path / "t/a.parquet", **options)
    before = pq.ParquetFile(tmp_path / "t/a.parquet")
    spared = before.read().take([0, 2])
    lake = datafusion_dpp.connect(tmp_path)

    with pytest.raises(datafusion_dpp.Error, match="INT96"):
        lake.sql("INSERT OVERWRITE t SELECT * FROM t")
    lake.sql("DELETE FROM t WHERE id = 2")

    [after] = map(pq.ParquetFile, (tmp_path / "t").glob("*.parquet"))
    assert after.read().equals(spared, check_metadata=True)
    assert after.schema.equals(before.schema)
    assert after.metadata.row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(
    "value",
    [
        "UUID '00000000-0000-0000-0000-000000000001'",
        "'{}'::JSON",
        "TIMETZ '09:00:00+00'",
        "[uuid()]",
        "{'a': 1}::VARIANT",
    ],
)
def test_changed_rows_keep_their_logical_types(tmp_path, value):
    source = f"SELECT range id, {value} x, range p FROM range(2)"
    duckdb.sql(f"COPY ({source}) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY p)")
    read = f"SELECT x::VARCHAR, typeof(x) FROM '{tmp_path}/t/p=0/*.parquet'"
    before, lake = duckdb.sql(read).fetchall(), datafusion_dpp.connect(tmp_path)
    lake.sql("UPDATE t SET id = 7")
    assert duckdb.sql(read).fetchall() == before


def test_an_interval_keeps_its_months(tmp_path):
    source = "SELECT 1 id, INTERVAL '14 months 2 days 3 seconds' x, [x] l"
    duckdb.sql(f"COPY ({source}) TO '{tmp_path}/t.parquet'")
    found = (
        datafusion_dpp.connect(tmp_path)
        .sql("SELECT x, l[1] AS y FROM t WHERE x > INTERVAL '1 year'")
        .to_arrow()
    )
    assert [tuple(column[0].as_py()) for column in found.columns] == [(14, 2, 3 * 10**9)] * 2


def test_a_csv_time_with_an_offset_stays_an_instant(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.csv").write_text("id,at\n1,2024-01-01 10:00:00+02:00\n")
    datafusion_dpp.connect(tmp_path).sql("INSERT INTO t SELECT 2, at FROM t")
    assert [file.read_text() for file in tmp_path.glob("t/part-*")] == [
        "id,at\n2,2024-01-01T08:00:00Z\n"
    ]


def test_a_date_in_json_is_not_spelt_otherwise(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/a.json").write_text('{"id": 1, "day": "2024/03/01"}\n')
    with pytest.raises(datafusion_dpp.Error, match="exact_text"):
        datafusion_dpp.connect(tmp_path).sql("UPDATE t SET id = 2")


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", "b"]),
        pa.array([0, 0], pa.date64()),
        pa.array([0, 1], pa.timestamp("s", "Asia/Tokyo")),
    ],
)
def test_pyarrow_finds_its_own_types_in_changed_rows(tmp_path, column):
    pq.write_to_dataset(pa.table({"id": [1, 2], "x": column}), tmp_path / "t")
    before = pq.read_table(tmp_path / "t")
    datafusion_dpp.connect(tmp_path).sql("UPDATE t SET id = id + 0")
    assert pq.read_table(tmp_path / "t", filters=[("id", ">", 0)]) == before


def test_pandas_finds_its_own_types_and_index_in_changed_rows(tmp_path):
    frame = pd.DataFrame({"n": pd.array([2**60 + 1, None], "Int64")}, pd.Index([7, 3], name="k"))
    (tmp_path / "t").mkdir()
    frame.to_parquet(tmp_path / "t/a.parquet")
    datafusion_dpp.connect(tmp_path).sql("UPDATE t SET n = n + 0")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t"), frame)


def test_copied_text_is_no_view_to_pyarrow(tmp_path):
    datafusion_dpp.connect().sql(
        f"COPY (SELECT CAST('a' AS VARCHAR) AS s) TO '{tmp_path}/a.parquet'"
    )
    assert pq.read_schema(tmp_path / "a.parquet").types == [pa.string()]


def test_an_integer_key_is_refused_beside_its_spelling_as_a_fraction(tmp_path):
    duckdb.sql(f"COPY (SELECT 1 v, 2::DOUBLE p) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY p)")
    with pytest.raises(datafusion_dpp.Error, match="'2.0'"):
        datafusion_dpp.connect(tmp_path).sql("INSERT OVERWRITE t PARTITION (p = 2) SELECT 8")


def test_a_partitioned_copy_stores_a_date64_as_a_date(tmp_path):
    lake = datafusion_dpp.connect()
    source = "SELECT arrow_cast(DATE '2024-03-01', 'Date64') AS d, 1 AS p"
    lake.sql(f"COPY ({source}) TO '{tmp_path}/t/' STORED AS PARQUET PARTITIONED BY (p)")
    read = f"SELECT d::VARCHAR, p FROM '{tmp_path}/t/*/*.parquet'"
    assert duckdb.sql(read).fetchall() == [("2024-03-01", 1)]
    assert lake.sql(f"SELECT p FROM '{tmp_path}/t/' WHERE d > DATE '2024-01-01'").to_arrow()[0]
