//! Runs the `sqllogictest` files in `tests/sql`, each on an empty lake at `spy://lake`.
//!
//! Each runs twice: with `with_strict_sql`, under the label `strict`, and without it, as `lenient`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion_dpp::{SessionContextExt, SessionStateBuilderExt};
use object_store::memory::InMemory;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::files::cells;
use crate::support::{Lake, in_time};

struct Session(Lake);

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let ctx = &self.0.ctx;
        let frame = ctx
            .execute_statement(ctx.parse_statements(sql).remove(0)?)
            .await?;
        let types = vec![DefaultColumnType::Any; frame.schema().fields().len()];
        let batches = in_time(frame.collect()).await?;
        let rows = batches
            .iter()
            .flat_map(|batch| cells(batch, "NULL"))
            .collect();
        Ok(DBOutput::Rows { types, rows })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn every_file_holds() {
    let files = Vec::from_iter(
        std::fs::read_dir("tests/sql")
            .unwrap()
            .map(|file| file.unwrap().path()),
    );
    assert!(!files.is_empty());
    for (file, label) in files
        .iter()
        .flat_map(|file| [(file, "strict"), (file, "lenient")])
    {
        let mut runner = Runner::new(|| async {
            let lake = Lake::with(Arc::new(InMemory::new()), |builder| match label {
                "strict" => builder.with_strict_sql(),
                _ => builder,
            });
            let _ = lake.ctx.clone().with_path_tables();
            Ok(Session(lake))
        });
        runner.add_label(label);
        if let Err(error) = runner.run_file_async(file).await {
            panic!("{label}: {error}");
        }
    }
}
