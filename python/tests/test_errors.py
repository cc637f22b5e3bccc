import pytest
from conftest import write

import datafusion_dpp


def failure(lake, sql, kind):
    with pytest.raises(kind) as caught:
        lake.sql(sql).to_arrow()
    assert isinstance(caught.value, datafusion_dpp.Error)
    assert "External error" not in str(caught.value)
    return caught.value


def test_a_missing_table(lake, folder):
    by_name = failure(lake, "SELECT * FROM nowhere", datafusion_dpp.TableNotFoundError)
    assert by_name.path.endswith("nowhere")
    by_path = failure(lake, f"SELECT * FROM '{folder}/gone'", datafusion_dpp.TableNotFoundError)
    assert by_path.path == f"{folder}/gone"


def test_a_schema_conflict_names_the_file_and_the_cause(lake, folder):
    write(folder / "items/id=3/f.parquet", qty=[[1]])
    error = failure(lake, "SELECT qty FROM items", datafusion_dpp.SchemaConflictError)
    assert error.path == f"{folder}/items/id=3/f.parquet"
    assert "qty" in str(error.__cause__)


def test_an_unsupported_feature(lake, folder):
    error = failure(lake, "SELECT * FROM sales VERSION AS OF 1", datafusion_dpp.UnsupportedError)
    assert error.path == f"{folder}/sales"


def test_a_fault_of_the_store(folder):
    (folder / "items/id=3/loop").symlink_to("loop")
    lake = datafusion_dpp.connect(folder)
    error = failure(lake, "SELECT qty FROM items", datafusion_dpp.StoreError)
    assert error.path.startswith(f"{folder}/items")


def test_any_other_failure_has_no_path(lake):
    error = failure(lake, "SELECT nothing FROM sales", datafusion_dpp.Error)
    assert (type(error), error.path) == (datafusion_dpp.ProgrammingError, None)
