"""Iceberg's metadata as real writers leave it, and what `history()` and `partitions()` show."""

import datetime
import json
import shutil
import struct
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import rows
from pyiceberg.transforms import BucketTransform, MonthTransform
from test_iceberg import create
from test_iceberg_deletes import read, write

import datafusion_dpp

SEEN = datetime.datetime(2024, 3, 1, 9, 0, 0, 123456)
LATER = datetime.datetime(2024, 4, 1)


class Table:
    """Two commits of pyiceberg, whose metadata a test may then alter."""

    def __init__(self, folder):
        batches = [
            pa.table({"id": ids, "seen": times})
            for ids, times in (([1, 2], [SEEN, SEEN]), ([3], [LATER]))
        ]
        self.table, self.file = create(folder, batches[0].schema), folder / "altered.metadata.json"
        for batch in batches:
            self.table.append(batch)
        self.metadata = json.loads(self.table.metadata.model_dump_json())
        self.list = self.metadata["snapshots"][-1]["manifest-list"].removeprefix("file://")

    def alter(self, listed=lambda manifest: None, file=lambda file: None):
        manifests, *form = read(self.list)
        for manifest in manifests:
            entries, *own_form = read(
                path := Path(manifest["manifest_path"].removeprefix("file://"))
            )
            for entry in entries:
                file(entry["data_file"])
            write(path, entries, *own_form)
            manifest["manifest_length"] = path.stat().st_size
            listed(manifest)
        write(self.list, manifests, *form)

    def add_column(self, kind, default=None):
        self.metadata["schemas"][-1]["fields"].append(
            {"id": 3, "name": "x", "type": kind, "initial-default": default}
        )

    def sql(self, sql):
        self.file.write_text(json.dumps(self.metadata))
        lake = datafusion_dpp.connect()
        lake.sql("SET dpp.min_skipped_size = 0")
        return rows(lake.sql(sql.replace("$T", f"'{self.file}'")))


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path)


def cut_to_milliseconds(file):
    for bound in file["upper_bounds"][1], file["lower_bounds"][1]:
        bound["value"] = struct.pack("<q", struct.unpack("<q", bound["value"])[0] // 1000 * 1000)


def reverse_bounds(file):
    file["lower_bounds"][0]["value"], file["upper_bounds"][0]["value"] = (
        struct.pack("<q", 9),
        struct.pack("<q", 0),
    )


@pytest.mark.parametrize(
    "change",
    [
        {"file": lambda file: file.update(file_size_in_bytes=50_000)},
        {"file": lambda file: file.update(file_size_in_bytes=100)},
        {"file": lambda file: file.update(record_count=3)},
        {
            "file": lambda file: file.update(record_count=3),
            "listed": lambda m: m.update(added_rows_count=3),
        },
        {"listed": lambda manifest: manifest.update(existing_files_count=5, manifest_length=10**6)},
        {"file": cut_to_milliseconds},
        {"file": reverse_bounds},
    ],
)
def test_misleading_metadata_changes_no_row(table, change):
    table.alter(**change)
    assert table.sql("SELECT count(*) FROM $T") == [(3,)]
    assert table.sql("SELECT id FROM $T WHERE id = 2 AND seen > '2024-03-01 09:00:00.1234'") == [
        (2,)
    ]
    assert table.sql("SELECT id FROM $T ORDER BY id DESC LIMIT 2") == [(2,), (3,)]


def test_the_bounds_of_a_geometry_are_not_its_bytes(table):
    def as_geometry(file):
        path = Path(file["file_path"].removeprefix("file://"))
        stored = pq.read_table(path)
        field = pa.field("x", pa.binary(), metadata={"PARQUET:field_id": "3"})
        pq.write_table(stored.append_column(field, [[b"\x01"] * len(stored)]), path)
        for end in "lower_bounds", "upper_bounds":
            file[end].append({"key": 3, "value": struct.pack("<dd", 30, 10)})

    table.add_column("geometry")
    table.alter(file=as_geometry)
    assert table.sql("SELECT count(*) FROM $T WHERE x = X'01'") == [(3,)]


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        ("decimal(12, 8)", "0E-8", Decimal(0)),
        ({"type": "list", "element-id": 4, "element": "int"}, [7], [7]),
        ("int", "seven", None),
        ("hyperloglog", None, None),
        ({"type": "tensor"}, None, None),
    ],
)
def test_an_odd_column_fails_at_most_the_statements_that_read_it(table, kind, default, expected):
    table.add_column(kind, default)
    assert table.sql("SELECT sum(id) FROM $T") == [(6,)]
    if expected is None:
        with pytest.raises(datafusion_dpp.UnsupportedError, match="Column 'x'"):
            table.sql("SELECT * FROM $T")
    else:
        assert table.sql("SELECT x FROM $T WHERE id = 1") == [(expected,)]


def test_a_snapshot_may_name_its_manifests_itself(table):
    snapshot = table.metadata["snapshots"][-1]
    snapshot["manifests"] = [manifest["manifest_path"] for manifest in read(table.list)[0]]
    del snapshot["manifest-list"]
    assert table.sql("SELECT count(*), sum(id) FROM $T") == [(3, 6)]


def test_a_failed_commit_s_draft_leaves_the_version_certain(table, tmp_path):
    (folder := tmp_path / "plain/metadata").mkdir(parents=True)
    table.sql("SELECT 1")
    for name in "v1", "v2", uuid.uuid4():
        shutil.copy(table.file, folder / f"{name}.metadata.json")
    assert table.sql(f"SELECT count(*) FROM '{folder.parent}'") == [(3,)]
    shutil.copy(table.file, folder / f"00003-{uuid.uuid4()}.metadata.json")
    with pytest.raises(datafusion_dpp.UnsupportedError, match="only its catalog knows"):
        table.sql(f"SELECT count(*) FROM '{folder.parent}'")


def test_history_gives_what_time_travel_takes(table):
    first, second = (snapshot["snapshot-id"] for snapshot in table.metadata["snapshots"])
    table.metadata["refs"] |= {"2024": {"snapshot-id": first, "type": "tag"}}
    history = sorted(table.sql("SELECT * FROM history($T)"), key=lambda row: row[1])
    assert [(row[0], *row[2:]) for row in history] == [
        (first, "append", False, "2024"),
        (second, "append", True, "main"),
    ]
    for clause in (
        f"VERSION AS OF {first}",
        "VERSION AS OF '2024'",
        f"TIMESTAMP AS OF '{history[0][1]}'",
    ):
        assert table.sql(f"SELECT count(*) FROM $T {clause}") == [(2,)]
    assert table.sql("SELECT count(*) FROM $T VERSION AS OF 'main'") == [(3,)]
    with pytest.raises(datafusion_dpp.TableNotFoundError, match="april"):
        table.sql("SELECT count(*) FROM $T VERSION AS OF 'april'")


def test_partitions_shows_the_hidden_ones(table):
    with table.table.update_spec() as spec:
        spec.add_field("seen", MonthTransform(), "month").add_field(
            "id", BucketTransform(1), "part"
        )
    table.table.append(pa.table({"id": [4, 5, 6], "seen": [SEEN, SEEN, LATER]}))
    table.metadata = json.loads(table.table.metadata.model_dump_json())
    found = table.sql(
        "SELECT month, part, files, rows FROM partitions($T) "
        "WHERE bytes > 0 AND last_modified > '2025-01-01'"
    )
    assert found == [("2024-03", 0, 1, 2), ("2024-04", 0, 1, 1), (None, None, 2, 3)]


def test_an_imported_file_has_its_partition_s_value(table):
    def imported(file):
        path = Path(file["file_path"].removeprefix("file://"))
        if file["partition"]:
            pq.write_table(pa.table({"id": [0], "seen": [LATER]}), path)
            file["lower_bounds"][0]["value"] = file["upper_bounds"][0]["value"] = struct.pack(
                "<q", 0
            )

    table.table.update_spec().add_identity("id").commit()
    table.table.append(pa.table({"id": [9], "seen": [LATER]}))
    table.metadata = json.loads(table.table.metadata.model_dump_json())
    table.list = table.metadata["snapshots"][-1]["manifest-list"].removeprefix("file://")
    names = [{"field-id": n, "names": [name]} for n, name in enumerate(["id", "seen"], 1)]
    table.metadata["properties"]["schema.name-mapping.default"] = json.dumps(names)
    table.alter(file=imported)
    assert table.sql("SELECT id FROM $T WHERE id > 2") == [(3,), (9,)]


def test_files_without_ids_or_a_mapping_go_by_name_while_that_is_certain(table):
    def without_ids(file):
        path = file["file_path"].removeprefix("file://")
        pq.write_table(pa.table(pq.read_table(path).to_pydict()), path)

    table.alter(file=without_ids)
    assert table.sql("SELECT sum(id) FROM $T") == [(6,)]
    table.metadata["schemas"].append(
        {"schema-id": 1, "fields": [{"id": 9, "name": "id", "type": "long"}]}
    )
    table.metadata["current-schema-id"] = 1
    with pytest.raises(datafusion_dpp.Error, match="no field ids"):
        table.sql("SELECT sum(id) FROM $T")
