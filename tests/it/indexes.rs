//! One suite for every kind of index. A new kind adds a way to write its tables, and a line to `suite!`.

#[path = "../../examples/own_index.rs"]
#[expect(dead_code)]
pub(crate) mod example;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::FieldRef;
use datafusion_dpp::{
    ErrorKind, PartitionedListingTable, PruningReport, SessionContextExt, TableError,
};
use serde_json::json;

use crate::support::files::{write_partitions, write_table};
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, shapes, try_rows};

/// Stores `rows`, partitioned by their last `levels` columns, and makes them the table `name`.
trait WriteTable: AsyncFn(&Lake, &str, &RecordBatch, usize) {}
impl<T: AsyncFn(&Lake, &str, &RecordBatch, usize)> WriteTable for T {}

macro_rules! suite {
    ($kind:ident, $write:expr) => {
        suite!($kind, $write, joins_prune_it, it_can_go_to_workers, a_top_n_reads_few_partitions,
            its_partitions_can_be_listed, a_failed_read_names_the_file);
    };
    ($kind:ident, $write:expr, $($test:ident),+) => {
        mod $kind {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test($write).await;
                }
            )+
        }
    };
}

suite!(directories, super::write_directories);
#[cfg(feature = "delta")]
suite!(delta, super::write_delta);
#[cfg(feature = "iceberg")]
suite!(iceberg, super::write_iceberg);
#[cfg(feature = "catalogs")]
suite!(registered_partitions, super::write_registered);
suite!(from_outside, super::write_json);

async fn register(lake: &Lake, name: &str) {
    let url = format!("{ORIGIN}/{name}");
    lake.ctx
        .register_partitioned(name, &url, Default::default())
        .await
        .unwrap();
}

async fn write_directories(lake: &Lake, name: &str, rows: &RecordBatch, levels: usize) {
    write_table(lake.store.as_ref(), name, rows, levels).await;
    register(lake, name).await;
}

#[cfg(feature = "delta")]
async fn write_delta(lake: &Lake, root: &str, rows: &RecordBatch, levels: usize) {
    let store = lake.store.as_ref();
    let log = crate::support::delta_log::DeltaLog { store, root };
    log.write_table(rows, levels).await;
    register(lake, root).await;
}

#[cfg(feature = "iceberg")]
async fn write_iceberg(lake: &Lake, name: &str, rows: &RecordBatch, levels: usize) {
    crate::support::iceberg::write_table(lake.store.as_ref(), name, rows, levels).await;
    register(lake, name).await;
}

#[cfg(feature = "catalogs")]
async fn write_registered(lake: &Lake, name: &str, rows: &RecordBatch, levels: usize) {
    let files = write_partitions(lake.store.as_ref(), name, rows, levels).await;
    let metastore = crate::support::metastore::Metastore::start();
    metastore.register(name, rows.schema().fields(), levels, &files);
    let attached = datafusion::prelude::SessionContext::new_with_config_rt(
        Default::default(),
        lake.ctx.runtime_env(),
    );
    let catalog = datafusion_dpp::Catalog::new(&metastore.url).unwrap();
    attached.attach_catalog(catalog).await.unwrap();
    let missing = attached
        .sql("SELECT * FROM lake.nowhere")
        .await
        .unwrap_err();
    assert_eq!(ErrorKind::of(&missing), Some(ErrorKind::TableNotFound));
    let table = attached
        .table_provider(format!("lake.{name}"))
        .await
        .unwrap();
    lake.ctx.register_table(name, table).unwrap();
}

async fn write_json(lake: &Lake, name: &str, rows: &RecordBatch, levels: usize) {
    let files = write_partitions(lake.store.as_ref(), name, rows, levels).await;
    let files = files.iter().map(|file| {
        let values = file
            .values
            .iter()
            .map(|value| (!value.is_null()).then(|| value.to_string()));
        json!({"path": file.path, "size": file.size, "rows": file.rows, "values": Vec::from_iter(values)})
    });
    let described = |fields: &[FieldRef]| {
        Vec::from_iter(
            fields
                .iter()
                .map(|f| json!([f.name(), f.data_type().to_string()])),
        )
    };
    let (columns, keys) = rows
        .schema_ref()
        .fields()
        .split_at(rows.num_columns() - levels);
    let document = json!({"columns": described(columns), "keys": described(keys), "files": Vec::from_iter(files)});
    open_json(lake, name, &document).await;
}

async fn open_json(lake: &Lake, name: &str, document: &serde_json::Value) {
    let (state, url, json) = (
        lake.ctx.state(),
        format!("{ORIGIN}/{name}/"),
        document.to_string(),
    );
    let index = example::JsonIndex::open(&state, &url, json.as_bytes())
        .await
        .unwrap();
    let table = PartitionedListingTable::from_index(Arc::new(index));
    lake.ctx.register_table(name, Arc::new(table)).unwrap();
}

#[tokio::test]
async fn bounds_and_deleted_rows_travel_with_a_file_from_outside() {
    let lake = Lake::new();
    let rows =
        crate::support::files::batch_of("SELECT value AS id, value / 10 AS p FROM range(30)").await;
    let stored = write_partitions(lake.store.as_ref(), "t", &rows, 1).await;
    let files = stored.iter().zip([0, 10, 20]).map(|(file, first)| {
        let ranges = json!({"id": [first.to_string(), (first + 9).to_string()]});
        json!({"path": file.path, "size": file.size, "rows": file.rows, "values": [], "ranges": ranges, "deleted": [5, 2, 5]})
    });
    let document =
        json!({"columns": [["id", "Int64"]], "keys": [], "files": Vec::from_iter(files)});
    open_json(&lake, "t", &document).await;
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["24"]);

    lake.set("dpp.min_skipped_size = 0").await;
    lake.store.take();
    let sql = "SELECT id FROM (VALUES (2), (3), (24)) v(k) JOIN t ON id = k";
    assert_eq!(lake.rows(sql).await, ["24", "3"]);
    assert_eq!(
        Vec::from_iter(lake.store.take().partitions()),
        ["t/p=0", "t/p=2"]
    );
    assert_mentions(
        &lake.error("DELETE FROM t").await,
        &["spy://lake/t", "read-only"],
    );
}

#[cfg(all(feature = "delta", feature = "iceberg"))]
#[tokio::test]
async fn the_files_that_a_log_or_a_manifest_lists_count_as_memory() {
    async fn check(write: impl WriteTable) {
        let mut reserved = vec![];
        for files in [4, 40] {
            let lake = Lake::new();
            let sql = format!("SELECT value AS id, value AS p FROM range({files})");
            write(&lake, "t", &crate::support::files::batch_of(&sql).await, 1).await;
            assert_eq!(lake.rows("SELECT id FROM t").await.len(), files);
            reserved.push(lake.ctx.runtime_env().memory_pool.reserved());
        }
        assert!(reserved[1] > 5 * reserved[0], "{reserved:?}");
    }
    check(write_delta).await;
    check(write_iceberg).await;
}

async fn with_shapes(lake: Lake, write: impl WriteTable) -> Lake {
    for (name, rows, levels) in shapes::tables().await {
        write(&lake, name, &rows, levels).await;
        lake.reference.register_batch(name, rows).unwrap();
    }
    lake
}

async fn joins_prune_it(write: impl WriteTable) {
    let lake = with_shapes(Lake::new(), write).await;
    for (name, case) in shapes::cases()
        .iter()
        .filter(|(_, case)| case.set.is_empty())
    {
        let touched = lake.touched(&case.sql).await;
        assert!(
            case.reads.is_none_or(|most| touched <= most),
            "{name} touched {touched}"
        );
    }
    let (_, plan) = lake
        .check("SELECT id FROM f JOIN d ON p = k WHERE grp = 3")
        .await;
    let report = PruningReport::of(&plan);
    let counts = &report
        .tables
        .iter()
        .find(|t| t.name.ends_with("/f"))
        .unwrap()
        .counts;
    assert_eq!(
        (
            counts.directories_seen,
            counts.directories_kept,
            counts.files_selected
        ),
        (40, 4, 4)
    );
}

async fn it_can_go_to_workers(write: impl WriteTable) {
    let lake = with_shapes(resolving_lake(), write).await;
    let (log, plan) = lake
        .check("SELECT id FROM fn JOIN d ON p IS NOT DISTINCT FROM k WHERE grp IN (3, 99)")
        .await;
    assert_eq!(log.partitions().len(), 2);
    datafusion_proto::bytes::physical_plan_to_bytes(plan).unwrap();
}

async fn a_top_n_reads_few_partitions(write: impl WriteTable) {
    let lake = with_shapes(Lake::new(), write).await;
    for (sql, most) in [
        ("SELECT max(p) FROM f", 1),
        ("SELECT y, m, v FROM g ORDER BY y DESC, m LIMIT 2", 3),
        ("SELECT y, max(m) FROM g WHERE m < 7 GROUP BY y", 4),
        ("SELECT p FROM fn ORDER BY p NULLS FIRST LIMIT 1", 1),
    ] {
        assert!(lake.touched(sql).await <= most, "{sql}");
    }
}

async fn its_partitions_can_be_listed(write: impl WriteTable) {
    let lake = with_shapes(Lake::new(), write).await;
    let sql = "SELECT y, m, files FROM partitions('g') WHERE y = 2021 AND m > 10";
    assert_eq!(lake.rows(sql).await, ["2021|11|1", "2021|12|1"]);
}

async fn a_failed_read_names_the_file(write: impl WriteTable) {
    let lake = with_shapes(Lake::new(), write).await;
    lake.store.faults.lock().reading = Some("p=17/");
    let error = try_rows(&lake.ctx, "SELECT sum(v) FROM f")
        .await
        .unwrap_err();
    let known = TableError::of(&error).unwrap();
    assert_eq!(
        (known.kind(), known.path()),
        (ErrorKind::Store, "spy://lake/f/p=17/data.parquet")
    );
    assert_eq!(
        lake.rows("SELECT sum(v) FROM f WHERE p <> 17").await,
        ["234"]
    );
}
