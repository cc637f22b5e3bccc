//! Helps a top-n or an extreme to rule files out before their data is fetched.
//!
//! Such an operator tightens the scan's filter as rows arrive. So few large files are opened ahead
//! until they prove needed, and for a top-n the best come first. A small file costs one request
//! either way.

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use futures::{FutureExt, StreamExt, stream};

use super::open::FileOpener;
use super::spec::ScanSpec;
use crate::format::SMALL_FILE;
use crate::settings::DppOptions;

pub(super) fn is_large(file: &PartitionedFile) -> bool {
    file.object_meta.size > SMALL_FILE
}

/// Whether the scan's filter may yet change. A join's is final once the join asks for rows.
pub(super) fn may_tighten(config: &FileScanConfig) -> bool {
    let is_open = |part: &PhysicalExprRef| {
        let dynamic = part.downcast_ref::<DynamicFilterPhysicalExpr>();
        dynamic.is_some_and(|filter| filter.wait_complete().now_or_never().is_none())
    };
    config
        .file_source
        .filter()
        .is_some_and(|filter| split_conjunction(&filter).into_iter().any(is_open))
}

/// `files` in the order of the sort above the scan, as far as their footers tell it.
pub(super) async fn best_first(
    scan: &ScanSpec,
    files: Vec<PartitionedFile>,
    context: &TaskContext,
) -> Result<Vec<PartitionedFile>> {
    let opener = &FileOpener::try_new(&scan.table, &scan.config, 0, context)?;
    let concurrency = DppOptions::of(context.session_config().options()).read_concurrency;
    let bounded = stream::iter(files).map(|file| async move {
        if is_large(&file) {
            opener.with_bounds(file).await
        } else {
            file
        }
    });
    let files = bounded.buffered(concurrency.max(1)).collect().await;
    Ok(scan.config.file_source.reorder_files(files))
}
