//! One suite for every kind of index. A new kind adds a way to write its tables, and a line to `suite!`.

use datafusion::arrow::array::RecordBatch;
use datafusion_dpp::{ErrorKind, PruningReport, SessionContextExt, TableError};

use crate::support::files::write_table;
use crate::support::{Lake, ORIGIN, resolving_lake, shapes, try_rows};

/// Stores `rows` as the table `name`, partitioned by their last `levels` columns.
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

async fn write_directories(lake: &Lake, name: &str, rows: &RecordBatch, levels: usize) {
    write_table(lake.store.as_ref(), name, rows, levels).await;
}

#[cfg(feature = "delta")]
async fn write_delta(lake: &Lake, root: &str, rows: &RecordBatch, levels: usize) {
    let store = lake.store.as_ref();
    let log = crate::support::delta_log::DeltaLog { store, root };
    log.write_table(rows, levels).await;
}

async fn with_shapes(lake: Lake, write: impl WriteTable) -> Lake {
    for (name, rows, levels) in shapes::tables().await {
        write(&lake, name, &rows, levels).await;
        lake.reference.register_batch(name, rows).unwrap();
        let url = format!("{ORIGIN}/{name}");
        let registering = lake
            .ctx
            .register_partitioned(name, &url, Default::default());
        registering.await.unwrap();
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
