//! Whether a scan can go to a cluster's workers. This is the only place that decides it.
//!
//! Workers run DataFusion's stock scan, which knows none of our readers' corrections: it matches columns
//! by their exact names, believes any footer, and cannot leave out deleted rows. So the format's reader
//! looks at each selected file, and one that a stock scan would misread keeps the query on the coordinator.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};

use super::open::FileOpener;
use super::spec::ScanSpec;
use crate::format::WorkerFit;
use crate::io::stamp_version;
use crate::settings::DppOptions;

/// What a stock scan needs to give the rows of ours.
#[derive(Debug)]
pub(crate) struct WorkerScan {
    pub(crate) files: Vec<PartitionedFile>,
    /// Whether it may skip row groups by its filter. It may not if some file's statistics mislead.
    pub(crate) keeps_filter: bool,
}

/// Why a scan must stay on the coordinator.
#[derive(Debug)]
pub(crate) struct UnfitForWorkers {
    path: String,
    reason: String,
}

impl std::error::Error for UnfitForWorkers {}

impl fmt::Display for UnfitForWorkers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, reason } = self;
        write!(
            f,
            "A cluster's workers would misread {path} because {reason}. Run the query in one process"
        )
    }
}

impl ScanSpec {
    /// Selects the scan's files for workers. The inner result says whether they can read them.
    pub(crate) async fn for_workers(
        &self,
        context: &Arc<TaskContext>,
    ) -> Result<Result<WorkerScan, UnfitForWorkers>> {
        let (table, config) = (self.table(), context.session_config().options());
        let unfit = |path, reason| Ok(Err(UnfitForWorkers { path, reason }));
        if let Some(option) = table.format.option_that_workers_lose(config) {
            let reason = format!("of its option 'format.{option}'");
            return unfit(table.location.to_string(), reason);
        }
        if table.location.has_own_credentials() {
            let reason = "they lack the credentials that its catalog hands out".to_owned();
            return unfit(table.location.to_string(), reason);
        }
        let opener = &FileOpener::try_new(self, 0, context)?;
        let mut checked = (self.select(context, &[], async {}).await?)
            .map_ok(|files| stream::iter(files).map(Ok))
            .try_flatten()
            .map_ok(|file| async move {
                let ranges = opener.narrow(file.clone()).await;
                let fit = match ranges.is_empty() {
                    true => WorkerFit::Empty,
                    false => opener.fit_for_workers(&file).await?,
                };
                Ok::<_, DataFusionError>((file, ranges, fit))
            })
            .try_buffer_unordered(DppOptions::of(config).read_concurrency.max(1))
            .boxed();

        // DataFusion prunes a file by its partition values only if it has statistics.
        let unknown = Arc::new(Statistics::new_unknown(table.schema.file_schema()));
        let (mut files, mut keeps_filter) = (vec![], true);
        while let Some((file, ranges, fit)) = checked.try_next().await? {
            match fit {
                WorkerFit::Empty => continue,
                WorkerFit::Right => {}
                WorkerFit::RightUnfiltered => keeps_filter = false,
                WorkerFit::Wrong(reason) => {
                    return unfit(table.location.describe(file.path()), reason.to_owned());
                }
            }
            files.extend(
                ranges
                    .into_iter()
                    .map(|range| range.with_statistics(Arc::clone(&unknown))),
            );
        }
        files
            .iter_mut()
            .for_each(|file| stamp_version(&mut file.object_meta, table.location.is_local()));
        files.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(Ok(WorkerScan {
            files,
            keeps_filter,
        }))
    }
}
