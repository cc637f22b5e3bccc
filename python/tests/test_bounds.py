"""The arguments of `connect` that bound what a connection may use."""

import json
import os
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import rows
from deltalake import write_deltalake

import datafusion_dpp


def test_memory_threads_and_the_folder_for_spills(tmp_path):
    lake = datafusion_dpp.connect(memory_limit="64M", threads=3, temp_dir=tmp_path / "spill")
    assert rows(lake.sql("SHOW datafusion.execution.target_partitions"))[0][1] == "1"
    batches = lake.sql(
        "SELECT repeat('x', 200) || value AS s FROM range(400000) ORDER BY value % 1000, s"
    ).batches()
    first = next(batches)
    files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert any(file.startswith(str(tmp_path / "spill")) for file in files)
    assert not any((tmp_path / "spill").iterdir())
    assert len(first) + sum(map(len, batches)) == 400_000
    with pytest.raises(datafusion_dpp.Error, match="memory_limit"):
        rows(lake.sql("SELECT array_agg(repeat('x', 200) || value) FROM range(1000000)"))
    many = datafusion_dpp.connect(threads=3)
    assert rows(many.sql("SHOW datafusion.execution.target_partitions"))[0][1] == "3"
    with pytest.raises(datafusion_dpp.Error, match="threads"):
        datafusion_dpp.connect(threads=-1)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM '{}/items'",
        "SELECT * FROM partitions('\"{}/items\"')",
        "CREATE VIEW v AS SELECT * FROM '{}/items/*/*.parquet'",
        "INSERT INTO '{}/items' VALUES (1, 1)",
        "CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '{}/items'",
        "COPY (SELECT 1) TO '{}/new.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{}/new.csv'",
        "SET datafusion.runtime.temp_directory = '{}/new'",
        "PREPARE p AS SET datafusion.runtime.temp_directory = '{}/new'",
        "RESET datafusion.runtime.memory_limit",
    ],
)
def test_without_paths_sql_reaches_only_the_tables_that_it_is_given(folder, sql):
    lake, before = datafusion_dpp.connect(folder, paths=False), set(folder.rglob("*"))
    with pytest.raises(datafusion_dpp.Error, match="not found|Paths are turned off"):
        rows(lake.sql(sql.format(folder)))
    assert rows(lake.sql("SELECT count(*) FROM sales")) == [(20,)]
    assert set(folder.rglob("*")) == before


def test_a_log_that_passes_the_limit_names_its_table_and_the_argument(tmp_path):
    write_deltalake(tmp_path, pa.table({"note": ["a"]}))
    stats = json.dumps({"numRecords": 1, "maxValues": {"note": "z" * 20_000}})
    file = {
        "partitionValues": {},
        "size": 1,
        "modificationTime": 0,
        "dataChange": True,
        "stats": stats,
    }
    actions = (json.dumps({"add": {"path": f"{n}.parquet", **file}}) for n in range(1000))
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text("\n".join(actions))
    count = f"SELECT count(*) FROM '{tmp_path}'"
    assert rows(datafusion_dpp.connect(memory_limit="64M").sql(count)) == [(1001,)]
    with pytest.raises(
        datafusion_dpp.Error, match=f"list of files of .*{tmp_path.name}.*memory_limit"
    ):
        rows(datafusion_dpp.connect(memory_limit="16M").sql(count))
