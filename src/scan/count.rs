//! Counts a file's rows while files are being chosen, and reads no more than that takes.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use futures::TryStreamExt;

use super::open::FileOpener;
use super::spec::ScanSpec;
use crate::format::Wanted;

pub(super) struct RowCounter(Arc<FileOpener>);

impl RowCounter {
    /// Counts the rows that pass `predicate`, which is over the table's columns.
    pub(super) fn try_new(
        scan: &ScanSpec,
        predicate: Option<&PhysicalExprRef>,
        context: &TaskContext,
    ) -> Result<Self> {
        let passes = predicate.map(|p| ProjectionExpr::new(Arc::clone(p), "passes"));
        let mut config = scan.unprojected.as_ref().clone();
        config.file_source = (config
            .file_source
            .try_pushdown_projection(&ProjectionExprs::new(passes))?)
        .ok_or_else(|| internal_datafusion_err!("A file format takes no projection"))?;
        let scan = ScanSpec {
            config,
            wanted: Wanted::Named,
            ..scan.clone()
        };
        Ok(Self(Arc::new(FileOpener::try_new(&scan, 0, context)?)))
    }

    /// The count, or some number of at least `enough`.
    pub(super) async fn count(&self, file: &PartitionedFile, enough: usize) -> Result<usize> {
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
