//! What the scans and writes of one table share.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use object_store::ObjectMeta;

use super::derived::DerivedPartitions;
use super::lessons::UnsampledFile;
use super::options::PartitionedListingOptions;
use crate::format::{Format, is_named_for, is_unsampled};
use crate::layout::{DirectoryFilter, Layout, Lister, ListingCache, Walker};
use crate::metrics::ScanMetrics;
use crate::settings::DppOptions;

#[derive(Debug)]
pub(crate) struct TableFiles {
    pub(crate) layout: Arc<Layout>,
    pub(crate) format: Box<dyn Format>,
    pub(super) schema: TableSchema,
    pub(super) derived: DerivedPartitions,
    pub(super) listings: Arc<ListingCache>,
    /// What the table was opened with, and how many of the session's lessons it has had.
    pub(super) options: PartitionedListingOptions,
    pub(super) lessons: usize,
}

impl TableFiles {
    /// The number of columns in the files, which the partition columns follow.
    pub(super) fn file_columns(&self) -> usize {
        self.schema.file_schema().fields().len()
    }

    /// Whether a column of the table is a partition column, or one that such a column derives from.
    pub(super) fn is_prunable(&self, column: usize) -> bool {
        column >= self.file_columns() || self.derived.has_source(column)
    }

    pub(super) fn lister(&self, metrics: &ScanMetrics, context: &TaskContext) -> Result<Lister> {
        let location = &self.layout.location;
        let options = DppOptions::of(context.session_config().options());
        let lister = Lister::new(location.store(&context.runtime_env())?, location);
        let mut lister = lister.with_cache(&self.listings, &options);
        lister.opening = context.session_config().get_extension();
        lister.listings = metrics.listings.clone();
        Ok(lister)
    }

    pub(super) fn walker(
        &self,
        lister: Lister,
        filter: Arc<dyn DirectoryFilter>,
        sizes: &[(usize, usize)],
        metrics: &Arc<ScanMetrics>,
        context: &TaskContext,
    ) -> Arc<Walker> {
        Arc::new(Walker {
            layout: Arc::clone(&self.layout),
            lister,
            filter,
            options: DppOptions::of(context.session_config().options()),
            sizes: sizes.to_vec(),
            metrics: Arc::clone(metrics),
        })
    }
}

/// `error` with the path of the `file` that could not be read.
pub(super) fn unreadable(
    layout: &Layout,
    format: &Arc<dyn FileFormat>,
    file: &ObjectMeta,
    error: DataFusionError,
) -> DataFusionError {
    let mut context = format!("Cannot read {}", layout.location.describe(&file.location));
    if is_unsampled(&error) {
        return UnsampledFile::error(&layout.location, file, &error).context(context);
    }
    let is_store_s_fault = matches!(error.find_root(), DataFusionError::ObjectStore(_));
    if !is_store_s_fault && !is_named_for(format, file.location.filename().unwrap_or_default()) {
        context +=
            ". If it is not data, choose the files with the table option 'dpp.file_extension'";
    }
    error.context(context)
}
