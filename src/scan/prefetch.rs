//! Fetches a pruned scan's small files while the joins above it are still building.
//!
//! In `days JOIN (customers JOIN sales)`, the keys of `days` are known before `customers` is read,
//! and nothing asks `sales` for rows until then. Its files would then cost several round trips more.
//! So they go into the file cache meanwhile. Nothing is decoded, since the filter of the lower join
//! is not known yet. If that join turns out to need no rows, the requests were wasted.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::sync::SetOnce;

use super::open::FileOpener;
use super::read_ahead::ReadAhead;
use super::spec::ScanSpec;
use crate::settings::DppOptions;

/// A scan fills at most one part in this many of the cache, so that its files stay until it reads them.
const CACHE_SHARES: usize = 4;

/// The most requests that may be wasted, as a multiple of `dpp.read_concurrency`.
const MAX_ROUNDS: usize = 4;

/// The most files that are passed on together.
const FILES_AT_ONCE: usize = 1000;

/// The files of `pages`, in order. Until the scan is `wanted`, some are fetched on the way.
pub(super) fn prefetched<'a>(
    pages: impl Stream<Item = Vec<PartitionedFile>> + Send + 'a,
    scan: &ScanSpec,
    context: &TaskContext,
    wanted: &'a SetOnce<()>,
) -> Result<BoxStream<'a, Vec<PartitionedFile>>> {
    let is_local = scan.table().location.is_local();
    if is_local || wanted.initialized() || !is_likely_to_read_every_file(scan) {
        return Ok(pages.boxed());
    }
    let options = DppOptions::of(context.session_config().options());
    let opener = Arc::new(FileOpener::try_new(scan, 0, context)?);
    let read_ahead = ReadAhead::new(0, 1, &options, context);
    let mut bytes_left =
        (options.file_cache_size / CACHE_SHARES).min(options.read_ahead_size) as u64;
    let mut files_left = options.read_concurrency.saturating_mul(MAX_ROUNDS);
    let fetch = move |file: PartitionedFile| {
        let size = file.object_meta.size;
        let is_due = !wanted.initialized()
            && files_left > 0
            && size <= bytes_left
            && opener.needs_whole(&file);
        let permit = is_due.then(|| read_ahead.try_admit(size)).flatten();
        if permit.is_some() {
            bytes_left -= size;
            files_left -= 1;
        }
        let opener = Arc::clone(&opener);
        async move {
            if let Some(_permit) = permit {
                opener.prefetch(&file).await;
            }
            file
        }
    };
    // Keeping the order holds later files back, so the readers add no requests to those in flight.
    let files = (pages.flat_map(stream::iter).map(fetch)).buffered(options.read_concurrency.max(1));
    Ok(files.ready_chunks(FILES_AT_ONCE).boxed())
}

fn is_likely_to_read_every_file(scan: &ScanSpec) -> bool {
    !scan.has_wanted_order && scan.config.limit.is_none() && scan.is_pruned_by_every_join()
}
