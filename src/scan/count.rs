//! Counts a file's rows, and reads no more than that takes.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::ProjectionExpr;
use futures::TryStreamExt;

use super::open::FileOpener;
use super::spec::{ScanSpec, with_outputs};
use crate::format::Wanted;

pub(crate) struct RowCounter(Arc<FileOpener>);

impl RowCounter {
    /// Counts the rows that pass `predicate`, which is over the table's columns.
    pub(crate) fn try_new(
        scan: &ScanSpec,
        predicate: Option<&PhysicalExprRef>,
        context: &TaskContext,
    ) -> Result<Self> {
        let passes = predicate.map(|p| ProjectionExpr::new(Arc::clone(p), "passes"));
        let scan = ScanSpec {
            config: with_outputs(&scan.unprojected, Vec::from_iter(passes))?,
            wanted: Wanted::Named,
            ..scan.clone()
        };
        Ok(Self(Arc::new(FileOpener::try_new(&scan, 0, context)?)))
    }

    /// The count, or some number of at least `enough`.
    pub(crate) async fn count(&self, file: &PartitionedFile, enough: usize) -> Result<usize> {
        let mut batches = self.0.open(file.clone());
        let mut count = 0;
        while count < enough
            && let Some(batch) = batches.try_next().await?
        {
            count += passing(&batch)?;
        }
        Ok(count)
    }
}

fn passing(batch: &RecordBatch) -> Result<usize> {
    Ok(match batch.columns().first() {
        Some(passes) => as_boolean_array(passes)?.true_count(),
        None => batch.num_rows(),
    })
}
