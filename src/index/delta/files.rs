//! The files of one version, by partition. They are all in memory, so pruning them takes no request.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use futures::{StreamExt, stream};

use super::estimate::estimate_from_log;
use super::replay::{Replay, zone_of};
use super::version::Version;
use crate::error::{is_table_changed, with_path};
use crate::io::PinnedFile;
use crate::keys::Bounds;
use crate::metrics::ScanMetrics;
use crate::scan::{
    Estimate, FilePages, FileSet, Partition, PartitionFilter, ScanRequest, TableMetadata,
};

/// The most files that are handed to the scan together.
const PAGE_SIZE: usize = 1000;

/// The files whose bounds show how well a column is clustered.
const CLUSTERING_SAMPLES: usize = 24;

pub(super) struct DeltaFiles {
    version: Arc<Version>,
    replay: Replay,
    /// For each partition column, its value in each partition.
    values: Vec<ArrayRef>,
    estimate: Estimate,
}

impl DeltaFiles {
    /// The files of `version`. Of the commits that led to the `known` files, none is read again.
    pub(super) async fn read(
        session: &dyn Session,
        version: Arc<Version>,
        known: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let known = known.filter(|known| {
            Arc::ptr_eq(&known.version.listed, &version.listed)
                && known.version.snapshot.version() <= version.snapshot.version()
        });
        if let Some(same) = known.filter(|known| {
            Arc::ptr_eq(&known.version, &version) && known.replay.zone == zone_of(session)
        }) {
            return Ok(Arc::clone(same));
        }
        let replay = Replay::of(&version, known.map(|known| &known.replay), session).await?;
        let keys = version
            .metadata
            .schema
            .table_partition_cols()
            .iter()
            .enumerate();
        let values = keys.map(|(at, key)| match replay.partitions.is_empty() {
            true => Ok(new_empty_array(key.data_type())),
            false => {
                ScalarValue::iter_to_array(replay.partitions.iter().map(|p| p.values[at].clone()))
            }
        });
        Ok(Arc::new(Self {
            values: values.collect::<Result<_>>()?,
            estimate: estimate_from_log(&version, &replay)?,
            version,
            replay,
        }))
    }
}

impl fmt::Debug for DeltaFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeltaFiles(version {})", self.version.snapshot.version())
    }
}

#[async_trait]
impl FileSet for DeltaFiles {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.version.metadata
    }

    fn estimate(&self) -> &Estimate {
        &self.estimate
    }

    fn has_bounds(&self) -> bool {
        true
    }

    fn bounds(&self, column: usize, files: &[PartitionedFile]) -> Option<Bounds> {
        self.version.bounds(column, files.iter())
    }

    fn clustering(&self, column: usize) -> f64 {
        let samples = self.replay.samples(CLUSTERING_SAMPLES);
        self.estimate
            .clustering(self.version.bounds(column, samples))
    }

    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>> {
        Ok(Arc::new(WholeTable {
            files: self,
            metrics: Arc::clone(&request.metrics),
        }))
    }

    fn describe(&self) -> Option<(&'static str, String)> {
        Some(("delta_version", self.version.snapshot.version().to_string()))
    }

    fn explain_failure(&self, file: &PinnedFile, error: DataFusionError) -> DataFusionError {
        let path = file.describe();
        let mut context = format!("Cannot read {path}");
        if is_table_changed(&error) {
            let version = self.version.snapshot.version();
            context +=
                &format!(", which version {version} of the table has. VACUUM may have removed it");
        }
        with_path(error, path).context(context)
    }
}

struct WholeTable {
    files: Arc<DeltaFiles>,
    metrics: Arc<ScanMetrics>,
}

impl WholeTable {
    fn survivors(&self, filter: &PartitionFilter) -> Result<Vec<usize>> {
        let all = 0..self.files.replay.partitions.len();
        if self.files.values.is_empty() || all.is_empty() {
            return Ok(all.collect());
        }
        let keeps = filter.keep(&self.files.values, 0)?;
        let kept = Vec::from_iter(all.filter(|at| keeps[*at]));
        self.metrics.directories_seen.add(keeps.len());
        self.metrics.directories_kept.add(kept.len());
        Ok(kept)
    }
}

impl Partition for WholeTable {
    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages {
        let survivors = match self.survivors(filter) {
            Ok(survivors) => survivors,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let all = Arc::clone(&self.files);
        let files = survivors
            .into_iter()
            .flat_map(move |at| all.replay.partitions[at].files.clone());
        stream::iter(files).chunks(PAGE_SIZE).map(Ok).boxed()
    }
}
