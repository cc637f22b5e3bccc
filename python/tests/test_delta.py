"""Random histories of Delta tables, against the rows that `deltalake` reads from them.

For a long run: `DPP_HISTORIES=500 pytest python/tests/test_delta.py`.
"""

import datetime
import decimal
import json
import os
import random
import re

import pyarrow as pa
import pytest
from deltalake import DeltaTable, Field, QueryBuilder, TableFeatures, write_deltalake
from deltalake.exceptions import DeltaError

import datafusion_dpp

STEPS = 10
TIMES = [datetime.datetime(2024, 3, 1, 9, 30, 15, 123456), datetime.datetime(1969, 12, 31, 23)]
COLUMNS = {
    "n": (pa.int32(), [-1, 0, 7]),
    "tag": (pa.string(), ["a b", "50%", "a%20b", "x/y", "k=v", "q?#", "é"]),
    "day": (pa.date32(), [datetime.date(2024, 3, 1), datetime.date(9999, 12, 31)]),
    "paid": (pa.bool_(), [True, False]),
    "price": (pa.decimal128(9, 2), [decimal.Decimal("1.50"), decimal.Decimal("20.00")]),
    "seen": (pa.timestamp("us", "UTC"), TIMES),
    "wall": (pa.timestamp("us"), TIMES),
    "x": (pa.float64(), [0.5, -2.0, float("inf")]),
    "raw": (pa.binary(), [b"\x00\xff", b"abc"]),
    "line": (pa.struct({"qty": pa.int64(), "note": pa.string()}), [{"qty": 1}, {"note": "n"}]),
    "parts": (pa.list_(pa.struct({"k": pa.int64()})), [[], [{"k": 1}, None]]),
    "labels": (pa.map_(pa.string(), pa.int64()), [[], [("a", 1), ("b", None)]]),
}
KEYS = ["n", "tag", "day", "paid", "price", "seen", "wall"]
SETTINGS = [
    {},
    {"delta.columnMapping.mode": "name"},
    {"delta.columnMapping.mode": "id"},
    {"delta.enableDeletionVectors": "true"},
    {"delta.enableChangeDataFeed": "true"},
    {"delta.checkpointInterval": "2", "delta.logRetentionDuration": "interval 0 days"},
    {"delta.checkpoint.writeStatsAsStruct": "true", "delta.checkpoint.writeStatsAsJson": "false"},
]
FEATURES = ["V2Checkpoint", "DomainMetadata", "VariantType", "DeletionVectors", "GeneratedColumns"]


class History:
    def __init__(self, path, seed):
        self.path, self.rng, self.next_id = path, random.Random(seed), 0
        self.choose_columns()
        settings = SETTINGS[seed % len(SETTINGS)]
        write_deltalake(path, self.rows(), partition_by=self.keys, configuration=settings)

    def choose_columns(self):
        self.names = self.rng.sample(list(COLUMNS), 5)
        self.keys = [name for name in self.names if name in KEYS][: self.rng.randrange(3)]

    def rows(self):
        count = self.rng.randrange(1, 9)
        self.next_id += count
        columns = {}
        for name in self.names:
            kind, values = COLUMNS[name]
            columns[name] = pa.array(self.rng.choices([*values, None], k=count), kind)
        return pa.table({**columns, "id": range(self.next_id - count, self.next_id)})

    def step(self):
        """Makes one change, unless `deltalake` cannot make it to a table with these features."""
        table, rng = DeltaTable(self.path), self.rng
        some = f"id % 3 = {rng.randrange(3)}"
        changes = [
            lambda: write_deltalake(table, self.rows(), mode="append"),
            lambda: write_deltalake(table, self.rows(), mode="append"),
            lambda: write_deltalake(table, self.rows(), mode="overwrite"),
            lambda: write_deltalake(table, self.rows(), mode="overwrite", predicate="id > 3"),
            lambda: self.change_columns(table, "append", "merge"),
            lambda: self.change_columns(table, "overwrite", "overwrite"),
            lambda: self.merge(table),
            lambda: table.delete(some),
            lambda: table.update({"id": "id + 1000"}, predicate=some),
            lambda: table.optimize.compact(),
            lambda: table.optimize.z_order(["id"]),
            lambda: table.restore(rng.randrange(table.version() + 1)),
            lambda: table.create_checkpoint(),
            lambda: table.compact_logs(0, table.version()),
            lambda: table.vacuum(0, dry_run=False, enforce_retention_duration=False),
            lambda: table.alter.add_columns([Field(f"added{table.version()}", "long")]),
            lambda: table.alter.add_constraint({f"positive{table.version()}": "id >= 0"}),
            lambda: table.alter.add_feature(getattr(TableFeatures, rng.choice(FEATURES)), True),
        ]
        names, keys = self.names, self.keys
        try:
            rng.choice(changes)()
        except (DeltaError, ValueError):
            self.names, self.keys = names, keys
            return False
        return True

    def change_columns(self, table, mode, schema_mode):
        if schema_mode == "overwrite":
            self.choose_columns()
        else:
            self.names = list(dict.fromkeys([*self.names, self.rng.choice(list(COLUMNS))]))
        rows = self.rows()
        write_deltalake(table, rows, mode=mode, schema_mode=schema_mode, partition_by=self.keys)

    def merge(self, table):
        self.next_id = max(0, self.next_id - 3)
        merger = table.merge(self.rows(), "s.id = t.id", source_alias="s", target_alias="t")
        merger.when_matched_delete().when_not_matched_insert_all().execute()


def comparable(rows):
    return rows.column_names, sorted(map(repr, rows.to_pylist()))


def expected(table, sql):
    return comparable(pa.table(QueryBuilder().register("t", table).execute(sql).read_all()))


def queries(table):
    yield "SELECT * FROM t"
    yield "SELECT count(*) AS n FROM t"
    yield "SELECT id FROM t ORDER BY id DESC LIMIT 2"
    for key in table.metadata().partition_columns:
        yield f"SELECT id FROM t JOIN (SELECT {key} AS k FROM t WHERE id % 4 = 0) ON {key} = k"
        yield f"SELECT id FROM t WHERE {key} IS NULL"
        yield f"SELECT DISTINCT {key} FROM t ORDER BY {key} DESC NULLS LAST LIMIT 2"


@pytest.mark.parametrize("seed", range(int(os.environ.get("DPP_HISTORIES", 14))))
def test_every_version_has_the_writer_s_own_rows(tmp_path, seed):
    history = History(tmp_path / "t", seed)
    # One connection follows the log from commit to commit, and another reads it afresh.
    following, changes, earlier = datafusion_dpp.connect(tmp_path), 0, None
    while changes < STEPS:
        changes += history.step()
        table = DeltaTable(history.path)
        for sql in queries(table):
            assert comparable(following.sql(sql).to_arrow()) == expected(table, sql), sql
        fresh, everything = datafusion_dpp.connect(tmp_path), expected(table, "SELECT * FROM t")
        assert comparable(fresh.sql("SELECT * FROM t").to_arrow()) == everything
        if earlier and is_readable(history.path, earlier[0]):
            then = fresh.sql("SELECT * FROM t VERSION AS OF $v", {"v": earlier[0]})
            assert comparable(then.to_arrow()) == earlier[1]
        earlier = table.version(), everything


def is_readable(path, version):
    """A vacuum may have removed the version's files, or a clean-up its part of the log."""
    try:
        return bool(expected(DeltaTable(path, version), "SELECT * FROM t"))
    except Exception:
        return False


def test_a_table_outlives_the_clean_up_of_its_log_and_keeps_its_name(tmp_path):
    for v in (1, 2, 3):
        write_deltalake(tmp_path / "Sales", pa.table({"v": [v]}), mode="append")
    lake = datafusion_dpp.connect(tmp_path)
    lake.sql("DESCRIBE sales").to_arrow()
    DeltaTable(tmp_path / "Sales").create_checkpoint()
    for version in (0, 1):
        (tmp_path / f"Sales/_delta_log/{version:020}.json").unlink()
    assert len(lake.sql("SELECT * FROM sales").to_arrow()) == 3

    DeltaTable(tmp_path / "Sales").alter.add_columns([Field("w", "long")])
    for name in ("sales", '"Sales"'):
        assert lake.sql(f"SELECT * FROM {name}").to_arrow().column_names == ["v", "w"]


def test_history_gives_what_time_travel_takes(tmp_path):
    for mode in "append", "append", "overwrite":
        write_deltalake(tmp_path / "t", pa.table({"v": [1]}), mode=mode)
    lake = datafusion_dpp.connect(tmp_path)
    history = lake.sql("SELECT * FROM history('t')").to_arrow().to_pylist()
    assert [(row["version"], row["operation"], row["is_current"]) for row in history] == [
        (n, "WRITE", n == 2) for n in range(3)
    ]
    for row, count in zip(history, [1, 2, 1], strict=True):
        result = lake.sql(f"SELECT * FROM t TIMESTAMP AS OF '{row['committed_at']}'")
        assert len(result.to_arrow()) == count


def test_a_file_that_is_removed_by_its_url_stays_removed(tmp_path):
    write_deltalake(tmp_path, pa.table({"v": [1]}))
    (file,) = tmp_path.glob("*.parquet")
    write_deltalake(tmp_path, pa.table({"v": [2]}), mode="append")
    removal = {"remove": {"path": file.as_uri(), "dataChange": True}}
    (tmp_path / f"_delta_log/{2:020}.json").write_text(json.dumps(removal))
    lake = datafusion_dpp.connect()
    for clause, values in ("", [2]), ("VERSION AS OF 1", [1, 2]):
        assert (
            sorted(lake.sql(f"SELECT v FROM '{tmp_path}' {clause}").to_arrow()["v"].to_pylist())
            == values
        )


def test_a_partition_s_time_is_in_the_session_s_zone_and_its_empty_text_is_null(tmp_path):
    nine = datetime.datetime(2024, 3, 1, 9, tzinfo=datetime.UTC)
    write_deltalake(
        tmp_path / "t", pa.table({"v": [1], "at": [nine], "s": [""]}), partition_by=["at", "s"]
    )
    log = tmp_path / f"t/_delta_log/{0:020}.json"
    log.write_text(re.sub(r'"at":"[^"]*"', '"at":"2024-03-01 09:00:00"', log.read_text()))
    lake = datafusion_dpp.connect(tmp_path)
    for zone, hours in ("UTC", 0), ("America/Los_Angeles", 8):
        lake.sql(f"SET datafusion.execution.time_zone = '{zone}'")
        found = lake.sql("SELECT at, s FROM t").to_arrow().to_pylist()
        assert found == [{"at": nine + datetime.timedelta(hours=hours), "s": None}]
