//! Rules large files out before their data is fetched.
//!
//! A top-n or an extreme tightens the scan's filter as rows arrive. So few large files are opened
//! ahead until they prove needed, and the best come first. A small file costs one request either way.

use std::cmp::Ordering;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSource;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, split_conjunction};
use datafusion::physical_plan::SortOrderPushdownResult;
use futures::{FutureExt, StreamExt, stream};

use super::open::FileOpener;
use super::read_ahead::ReadAhead;
use super::spec::ScanSpec;
use crate::format::SMALL_FILE;
use crate::keys::column;
use crate::prunable::{Top, file_scan_outputs};
use crate::settings::DppOptions;

pub(super) fn is_large(file: &PartitionedFile) -> bool {
    file.object_meta.size > SMALL_FILE
}

/// The parts of the scan's filter that may yet change. A join's is final once the join asks for rows.
fn open_filters(config: &FileScanConfig) -> Vec<PhysicalExprRef> {
    let is_open = |part: &&PhysicalExprRef| {
        let dynamic = part.downcast_ref::<DynamicFilterPhysicalExpr>();
        dynamic.is_some_and(|filter| filter.wait_complete().now_or_never().is_none())
    };
    let filter = config.file_source.filter();
    let parts = filter.iter().flat_map(split_conjunction);
    parts.filter(is_open).cloned().collect()
}

pub(super) fn may_tighten(config: &FileScanConfig) -> bool {
    !open_filters(config).is_empty()
}

/// Whether to fetch the footers of large files concurrently, before the files are opened. Read-ahead
/// charges a file its whole size, so it would rule them out only a few at a time.
///
/// It does not pay if a dynamic filter may rule files out by their partition values alone.
pub(super) fn pays_to_read_footers_first(scan: &ScanSpec) -> bool {
    let config = &scan.config;
    let Some(filter) = config.file_source.filter() else {
        return false;
    };
    let is_stored = |column: &Column| column.index() < config.file_schema().fields().len();
    let reads_no_partition = |part: &PhysicalExprRef| collect_columns(part).iter().all(is_stored);
    !scan.table().location.is_local()
        && config.limit.is_none()
        && collect_columns(&filter).iter().any(is_stored)
        && open_filters(config).iter().all(reads_no_partition)
        && (reads_no_partition(&filter) || scan.is_pruned_by_every_join())
}

/// Gives each large one of `files` the bounds in its footer, as far as the session has
/// connections to spare.
pub(super) async fn with_bounds(
    scan: &ScanSpec,
    files: Vec<PartitionedFile>,
    context: &TaskContext,
) -> Result<Vec<PartitionedFile>> {
    let opener = &FileOpener::try_new(scan, 0, context)?;
    let options = DppOptions::of(context.session_config().options());
    let read_ahead = &ReadAhead::new(0, 1, &options, context);
    let bounded = stream::iter(files).map(|file| async move {
        match (is_large(&file) && file.statistics.is_none())
            .then(|| read_ahead.try_admit(0))
            .flatten()
        {
            Some(_permit) => opener.with_bounds(file).await,
            None => file,
        }
    });
    Ok(bounded
        .buffered(options.read_concurrency.max(1))
        .collect()
        .await)
}

/// `files`, each large one as the byte ranges of the row groups that its keys may want. Read-ahead then
/// charges only for those. A file for which the session has no connection to spare is left to its reader.
pub(super) async fn narrowed(
    scan: &ScanSpec,
    files: Vec<PartitionedFile>,
    context: &TaskContext,
) -> Result<Vec<PartitionedFile>> {
    let opener = &FileOpener::try_new(scan, 0, context)?;
    let options = DppOptions::of(context.session_config().options());
    let read_ahead = &ReadAhead::new(0, 1, &options, context);
    let ranges = stream::iter(files).map(|file| async move {
        match is_large(&file).then(|| read_ahead.try_admit(0)).flatten() {
            Some(_permit) => opener.narrow(file).await,
            None => vec![file],
        }
    });
    let location = &scan.table().location;
    let concurrency = match location.is_local() {
        true => location.list_concurrency(&options),
        false => options.read_concurrency.max(1),
    };
    Ok(ranges.buffered(concurrency).concat().await)
}

/// The `scan` with the most promising files and row groups first. DataFusion tells a scan the order of the `top` rows
/// only if no filter lies between them.
pub(super) fn with_best_first(scan: &ScanSpec, top: Top) -> Option<ScanSpec> {
    let config = &scan.config;
    (!scan.has_wanted_order && config.output_ordering.is_empty()).then_some(())?;
    let is_key =
        |output: &PhysicalExprRef| output.downcast_ref().map(Column::index) == Some(top.column);
    let at = file_scan_outputs(config)
        .iter()
        .position(|output| output.as_ref().is_some_and(is_key))?;
    let key = PhysicalSortExpr::new(
        column(config.projected_schema().ok()?.as_ref(), at),
        top.order,
    );
    match config.try_pushdown_sort(&[key]).ok()? {
        SortOrderPushdownResult::Inexact { inner } => Some(ScanSpec {
            config: inner.downcast_ref::<FileScanConfig>()?.clone(),
            has_wanted_order: true,
            ..scan.clone()
        }),
        _ => None,
    }
}

/// Moves the files with the greatest and the least value of each column to the front. The filter of
/// a `min` or a `max` does not tell which it is until rows have arrived.
pub(super) fn put_extremes_first(files: &mut [PartitionedFile], columns: usize) {
    let mut extremes = vec![];
    for column in 0..columns {
        for wanted in [Ordering::Greater, Ordering::Less] {
            let bounds = files.iter().enumerate().filter_map(|(at, file)| {
                let known = file.statistics.as_ref()?.column_statistics.get(column)?;
                let bound = match wanted {
                    Ordering::Greater => &known.max_value,
                    _ => &known.min_value,
                };
                Some((at, bound.get_value().filter(|value| !value.is_null())?))
            });
            let best = bounds.reduce(|best, next| match next.1.partial_cmp(best.1) {
                Some(order) if order == wanted => next,
                _ => best,
            });
            extremes.extend(best.map(|(at, _)| files[at].path().clone()));
        }
    }
    files.sort_by_cached_key(|file| {
        let rank = extremes.iter().position(|path| path == file.path());
        rank.unwrap_or(usize::MAX)
    });
}
