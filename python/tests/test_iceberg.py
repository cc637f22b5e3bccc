"""Iceberg tables that pyiceberg writes, against the rows that it reads from them.

For a long run: `DPP_HISTORIES=500 pytest python/tests/test_iceberg.py`.
"""

import datetime
import json
import os
import random
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import rows
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import EqualTo, GreaterThan
from pyiceberg.manifest import DataFile
from pyiceberg.transforms import parse_transform
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

import datafusion_dpp

TIMES = [
    datetime.datetime(*parts)
    for parts in [(2024, 3, 1, 9, 30), (2024, 3, 1, 10), (1969, 12, 31, 23, 59), (2025, 1, 1)]
]
OF_TIME = ["identity", "bucket[3]", "year", "month", "day"]
#: Each column's type, values and transforms.
COLUMNS = {
    "n": (pa.int32(), [-11, -1, 0, 7, 10], ["identity", "bucket[3]", "truncate[5]"]),
    "tag": (
        pa.string(),
        ["a b", "50%", "x/y", "k=v", "q?#", "éé€z", "", "z" * 40],
        ["identity", "bucket[3]", "truncate[2]"],
    ),
    "day": (pa.date32(), [time.date() for time in TIMES], OF_TIME),
    "wall": (pa.timestamp("us"), TIMES, [*OF_TIME, "hour"]),
    "seen": (
        pa.timestamp("us", "UTC"),
        [time.replace(tzinfo=datetime.UTC) for time in TIMES],
        [*OF_TIME, "hour"],
    ),
    "price": (
        pa.decimal128(9, 2),
        [Decimal("-1.50"), Decimal("1.28"), Decimal("20.00")],
        ["identity", "bucket[3]", "truncate[100]"],
    ),
    "paid": (pa.bool_(), [True, False], ["identity"]),
    "x": (pa.float32(), [0.5, -2.0, float("inf")], []),
    "raw": (pa.binary(), [b"\x00\xff", b"abc"], ["bucket[3]"]),
    "line": (pa.struct({"qty": pa.int64(), "note": pa.string()}), [{"qty": 1}, {"note": "n"}], []),
    "parts": (pa.list_(pa.struct({"k": pa.int64()})), [[], [{"k": 1}]], []),
    "labels": (pa.map_(pa.string(), pa.int64()), [[], [("a", 1), ("b", None)]], []),
}


def create(folder, schema, **properties):
    catalog = load_catalog(
        "test", type="sql", uri=f"sqlite:///{folder}/.db", warehouse=f"file://{folder}"
    )
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema, properties=properties)


class History:
    def __init__(self, folder, seed):
        self.rng, self.next_id, self.names = random.Random(seed), 0, 0
        chosen = self.rng.sample(list(COLUMNS), 6)
        schema = pa.schema({"id": pa.int64()} | {name: COLUMNS[name][0] for name in chosen})
        merging = {
            "commit.manifest-merge.enabled": str(seed % 3 == 0),
            "commit.manifest.min-count-to-merge": "2",
        }
        self.table = create(
            folder, schema, **{"format-version": str(1 + min(seed % 4, 1))}, **merging
        )
        #: Which of COLUMNS each field id takes its values from.
        self.kinds = {self.table.schema().find_field(name).field_id: name for name in chosen}

    def fields(self):
        return [field for field in self.table.schema().fields if field.name != "id"]

    def new_name(self):
        self.names += 1
        free = [name for name in COLUMNS if name not in self.table.schema().column_names]
        return self.rng.choice([f"c{self.names}", *free[:1]])

    def append(self):
        ids = range(self.next_id, self.next_id + self.rng.randrange(1, 9))
        self.next_id = ids.stop
        columns = {
            f.name: self.rng.choices([None, *COLUMNS[self.kinds[f.field_id]][1]], k=len(ids))
            for f in self.fields()
        }
        self.table.append(pa.table({"id": ids} | columns, self.table.schema().as_arrow()))

    def delete(self):
        self.table.delete(
            self.rng.choice([EqualTo, GreaterThan])("id", self.rng.randrange(self.next_id + 1))
        )

    def change_spec(self):
        current = self.table.spec().fields
        fields = [
            f
            for f in self.fields()
            if COLUMNS[self.kinds[f.field_id]][2]
            and all(f.field_id != c.source_id for c in current)
        ]
        with self.table.update_spec() as update:
            if current and (not fields or self.rng.random() < 0.3):
                update.remove_field(self.rng.choice(current).name)
            elif fields:
                field = self.rng.choice(fields)
                self.names += 1
                update.add_field(
                    field.name,
                    parse_transform(self.rng.choice(COLUMNS[self.kinds[field.field_id]][2])),
                    f"part{self.names}",
                )

    def change_schema(self):
        field, name = self.rng.choice(self.fields()), self.new_name()
        is_source = any(
            f.source_id == field.field_id
            for spec in self.table.specs().values()
            for f in spec.fields
        )
        wider = {"n": LongType(), "x": DoubleType(), "price": DecimalType(20, 2)}.get(
            self.kinds[field.field_id]
        )
        with self.table.update_schema() as update:
            match self.rng.randrange(5):
                case 0 if not is_source and len(self.fields()) > 2:
                    update.delete_column(field.name)
                case 1:
                    update.add_column(name, StringType())
                case 2 | 3 if wider and not is_source:
                    update.update_column(field.name, wider)
                case 2:
                    update.move_first(field.name)
                case _:
                    update.rename_column(field.name, name)
        self.kinds = {f.field_id: "tag" for f in self.fields()} | self.kinds


def by_id(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("DPP_HISTORIES", 12))))
def test_a_random_history_gives_pyiceberg_s_rows(tmp_path, seed):
    history, lake = History(tmp_path, seed), datafusion_dpp.connect()
    rng, table = history.rng, history.table
    steps = (
        [history.append] * 3 + [history.change_spec, history.change_schema] * 2 + [history.delete]
    )
    for step in [history.change_spec, history.append, *rng.choices(steps, k=9), history.append]:
        step()
    name, expected = f"'{table.metadata_location}'", by_id(table.scan().to_arrow())
    assert by_id(lake.sql(f"SELECT * FROM {name}").to_arrow()) == expected
    assert rows(lake.sql(f"SELECT count(*) FROM {name}")) == [(len(expected),)]
    earlier = rng.choice(table.snapshots()).snapshot_id
    assert by_id(lake.sql(f"SELECT * FROM {name} VERSION AS OF {earlier}").to_arrow()) == by_id(
        table.scan(snapshot_id=earlier).to_arrow()
    )

    lake.sql("SET dpp.min_skipped_size = 0")
    for field in history.fields():
        kind, values, transforms = COLUMNS[history.kinds[field.field_id]]
        if not transforms:
            continue
        keys = [*rng.sample(values, 2), None][: rng.randrange(1, 4)]
        lake.register("keys", pa.table({"k": pa.array(keys, kind)}))
        for operator, holds in {
            "=": lambda v, k: v is not None and v == k,
            "IS NOT DISTINCT FROM": lambda v, k: v == k,
            "<": lambda v, k: None not in (v, k) and v < k,
            ">=": lambda v, k: None not in (v, k) and v >= k,
        }.items():
            found = rows(
                lake.sql(f"SELECT id FROM {name} JOIN keys ON ({field.name} {operator} k)")
            )
            assert sorted(found) == [
                (row["id"],) for row in expected for k in keys if holds(row[field.name], k)
            ], (field, operator, keys)


def test_a_join_fetches_only_the_manifests_that_hold_its_ten_partitions_of_20000(tmp_path):
    table = create(tmp_path, pa.schema({"p": pa.int64(), "v": pa.int64()}))
    table.update_spec().add_identity("p").commit()
    table.append(pa.table({"p": [-1], "v": [1]}))
    [model] = (task.file for task in table.scan().plan_files())
    wanted = [*range(10, 15), *range(19_000, 19_005)]
    for p in wanted:
        shutil.copy(model.file_path.removeprefix("file://"), tmp_path / f"{p}.parquet")
    for start in range(0, 20_000, 1000):
        with table.transaction() as commit, commit.update_snapshot().fast_append() as append:
            for p in range(start, start + 1000):
                described = {
                    name: getattr(model, name)
                    for name in ("content", "file_format", "record_count", "file_size_in_bytes")
                }
                append.append_data_file(
                    DataFile.from_args(
                        file_path=f"{tmp_path}/{p}.parquet", partition=Record(p), **described
                    )
                )
    for manifest in table.current_snapshot().manifests(table.io):
        if int.from_bytes(manifest.partitions[0].lower_bound, "little") not in (0, 19_000):
            os.remove(manifest.manifest_path.removeprefix("file://"))
    lake = datafusion_dpp.connect()
    lake.register("wanted", pa.table({"k": wanted}))
    assert rows(
        lake.sql(f"SELECT sum(v), sum(p) FROM '{table.metadata_location}' JOIN wanted ON p = k")
    ) == [(10, sum(wanted))]


def test_files_without_ids_go_by_the_name_mapping(tmp_path):
    rows_of_hive = pa.table({"a": [1], "s": [{"b": 2}]})
    pq.write_table(rows_of_hive, tmp_path / "f.parquet")
    table = create(tmp_path, rows_of_hive.schema)
    table.add_files([f"{tmp_path}/f.parquet"])
    table.update_schema().rename_column("a", "c").rename_column("s.b", "d").commit()
    assert datafusion_dpp.connect().sql(
        f"SELECT * FROM '{table.metadata_location}'"
    ).to_arrow().to_pylist() == [{"c": 1, "s": {"d": 2}}]


def test_a_member_s_default_does_not_show_through_a_null_struct(tmp_path):
    written = pa.table({"s": [{"a": 1}, None]})
    table = create(tmp_path, written.schema)
    table.append(written)
    metadata = json.loads(
        (file := Path(table.metadata_location.removeprefix("file://"))).read_text()
    )
    added = {"id": 9, "name": "b", "type": "int", "required": False, "initial-default": 7}
    metadata["schemas"][0]["fields"][0]["type"]["fields"].append(added)
    file.write_text(json.dumps(metadata | {"format-version": 3}))
    assert rows(datafusion_dpp.connect().sql(f"SELECT s['a'], s['b'] FROM '{file}'")) == [
        (1, 7),
        (None, None),
    ]


@pytest.mark.parametrize("codec", ["null", "gzip", "bzip2", "snappy", "zstd"])
def test_manifests_of_each_codec(tmp_path, codec):
    table = create(
        tmp_path, pa.schema({"v": pa.int64()}), **{"write.avro.compression-codec": codec}
    )
    table.append(pa.table({"v": [1]}))
    assert rows(datafusion_dpp.connect().sql(f"SELECT v FROM '{table.metadata_location}'")) == [
        (1,)
    ]


def test_a_folder_opens_only_if_its_current_version_is_certain(tmp_path):
    table, versions = create(tmp_path, pa.schema({"v": pa.int64()})), []
    for v in 1, 2:
        table.append(pa.table({"v": [v]}))
        versions.append(Path(table.metadata_location.removeprefix("file://")))
    lake, folder = datafusion_dpp.connect(tmp_path / "db"), versions[0].parent
    with pytest.raises(datafusion_dpp.UnsupportedError, match="catalog.*metadata file"):
        lake.sql("SELECT * FROM t")
    contents = [version.read_bytes() for version in versions]
    for file in folder.glob("*.metadata.json"):
        file.unlink()
    for number, content, total in zip((9, 10), contents, (1, 3), strict=True):
        (folder / f"v{number}.metadata.json").write_bytes(content)
        assert rows(lake.sql("SELECT sum(v) FROM t")) == [(total,)]
    assert len(rows(lake.sql("SELECT v FROM t TIMESTAMP AS OF '2999-01-01 09:00'"))) == 2
    then = datetime.datetime.fromtimestamp(
        table.snapshots()[0].timestamp_ms / 1000 + 0.0005, datetime.UTC
    )
    assert rows(lake.sql(f"SELECT v FROM t TIMESTAMP AS OF '{then}'")) == [(1,)]
    with pytest.raises(datafusion_dpp.UnsupportedError, match="Iceberg"):
        lake.sql("INSERT INTO t VALUES (3)")


@pytest.mark.parametrize("pattern", ["snap-*.avro", "*-m0.avro", "00001-*.json"])
def test_damaged_metadata_is_an_error_that_names_the_file(tmp_path, pattern):
    table = create(tmp_path, pa.schema({"v": pa.int64()}))
    table.append(pa.table({"v": [1]}))
    [file] = tmp_path.rglob(pattern)
    whole = file.read_bytes()
    damaged = [b"", whole[:-1], whole[: len(whole) // 2]]
    if pattern.endswith("avro"):
        # The first block begins with its count of records and its size.
        start = whole.index(whole[-16:]) + 16
        damaged += [whole[:start] + bytes([count]) + whole[start + 1 :] for count in (0, 1, 100)]
        damaged += [whole[: start + 1] + b"\xfe\x7f" + whole[start + 3 :]]
    for content in damaged:
        file.write_bytes(content)
        with pytest.raises(datafusion_dpp.Error, match=file.name):
            rows(datafusion_dpp.connect().sql(f"SELECT * FROM '{table.metadata_location}'"))
