//! A table of the partitions that a catalog has registered, each in a folder of its own.
//!
//! A scan asks for the partitions' values, tests them, and only then fetches the survivors' details and
//! lists their folders.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::instant::Instant;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, not_impl_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::table::{HiveTable, all_files_in, is_file, sample_if_possible};
use crate::error::ErrorKind;
use crate::index::common::FileIndex;
use crate::index::directories::estimate::SampledSize;
use crate::index::directories::layout::{
    DataFile, FileChoice, KeyValue, Layout, PartitionColumn, for_catalog,
};
use crate::index::directories::listing::Walker;
use crate::io::{FileStore, Lister, Location};
use crate::metrics::ScanMetrics;
use crate::scan::{
    Estimate, FilePages, FileSet, Member, Partition, PartitionFilter, ScanRequest, TableMetadata,
    grouped,
};
use crate::settings::DppOptions;

/// The partitions whose details are asked for together, as Hive does it, and the requests in flight.
const DETAILS_AT_ONCE: usize = 300;
const CONCURRENT_REQUESTS: usize = 4;

/// A table whose own folder shows nothing is taken to be large.
const UNSEEN_PARTITIONS: f64 = 1000.0;
const UNSEEN_BYTES_PER_PARTITION: f64 = (16 << 20) as f64;

/// One table's partitions in a catalog.
#[async_trait]
pub(crate) trait Registry: Debug + Send + Sync {
    /// Whether [`Self::candidates`] ignores its filter, and so need not wait for the keys.
    fn lists_all(&self) -> bool;

    /// Every partition that `filter` may keep, once each.
    async fn candidates(&self, filter: &PartitionFilter) -> Result<Vec<RegisteredPartition>>;

    /// The same `partitions` in the same order, of which none is [`Details::Unfetched`].
    async fn details(
        &self,
        partitions: Vec<RegisteredPartition>,
    ) -> Result<Vec<RegisteredPartition>> {
        Ok(partitions)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct RegisteredPartition {
    pub(crate) values: Vec<String>,
    pub(crate) details: Details,
}

#[derive(Debug, Clone)]
pub(crate) enum Details {
    /// The name by which to ask for them.
    Unfetched(String),
    Folder(String),
    /// Why its files cannot be read, as the object of "it has".
    Unreadable(String),
}

pub(crate) async fn open_registered(
    table: &HiveTable,
    registry: Arc<dyn Registry>,
    session: &dyn Session,
) -> Result<Arc<dyn FileIndex>> {
    let grammar = KeyValue {
        columns: table.partition_columns()?,
        plain_levels: vec![],
        is_complete: true,
    };
    let layout = Layout {
        location: table.location.clone(),
        grammar: Arc::new(grammar),
        choice: FileChoice::default(),
    };
    let metadata = Arc::new(table.metadata(&layout, session));
    let index = Arc::new(RegisteredIndex {
        metadata,
        layout,
        registry,
        size: Mutex::default(),
    });
    // A statement's tables are opened concurrently, but planned one by one.
    Arc::clone(&index).file_set(session).await?;
    Ok(index)
}

#[derive(Debug)]
struct RegisteredIndex {
    metadata: Arc<TableMetadata>,
    /// Where partitions lie by default. Only the estimates rely on it.
    layout: Layout,
    registry: Arc<dyn Registry>,
    size: Mutex<Option<Arc<SampledSize>>>,
}

#[async_trait]
impl FileIndex for RegisteredIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.metadata
    }

    async fn file_set(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        let known = self
            .size
            .lock()
            .clone()
            .filter(|size| Instant::now() < size.expiry);
        if let Some(size) = known {
            return Ok(Arc::new(RegisteredFiles { index: self, size }));
        }
        let found = sample_if_possible(&self.layout, session).await?;
        let mut size = SampledSize::measure(session, &self.metadata, &self.layout, &found).await?;
        if found.is_empty() {
            size.estimate = Estimate {
                partitions: UNSEEN_PARTITIONS,
                files_per_partition: 1.0,
                bytes_per_partition: UNSEEN_BYTES_PER_PARTITION,
                ..size.estimate
            };
        }
        let size = Arc::clone(self.size.lock().insert(Arc::new(size)));
        Ok(Arc::new(RegisteredFiles { index: self, size }))
    }
}

#[derive(Debug)]
struct RegisteredFiles {
    index: Arc<RegisteredIndex>,
    size: Arc<SampledSize>,
}

#[async_trait]
impl FileSet for RegisteredFiles {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.index.metadata
    }

    fn estimate(&self) -> &Estimate {
        &self.size.estimate
    }

    fn clustering(&self, column: usize) -> f64 {
        self.size
            .clustering(self.index.metadata.schema.file_schema().field(column))
    }

    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>> {
        let registry = &self.index.registry;
        let all = match registry.lists_all() {
            true => Some(registry.candidates(&PartitionFilter::keep_all()).await?),
            false => None,
        };
        Ok(Arc::new(WholeTable(Arc::new(Scan {
            index: Arc::clone(&self.index),
            all,
            metrics: Arc::clone(&request.metrics),
            context: Arc::clone(&request.context),
        }))))
    }
}

struct Scan {
    index: Arc<RegisteredIndex>,
    /// Every partition, if they were fetched while the scan waited for keys.
    all: Option<Vec<RegisteredPartition>>,
    metrics: Arc<ScanMetrics>,
    context: Arc<TaskContext>,
}

impl Scan {
    async fn choose(self: Arc<Self>, filter: Arc<PartitionFilter>) -> Result<Vec<Chosen>> {
        let fetched;
        let candidates = match &self.all {
            Some(all) => all,
            None => {
                fetched = self.index.registry.candidates(&filter).await?;
                &fetched
            }
        };
        if candidates.is_empty() {
            return Ok(vec![]);
        }
        let (keys, table) = (self.index.layout.columns(), &self.index.metadata.location);
        let misfit = |partition: &RegisteredPartition, key: &PartitionColumn| {
            let (values, name, data_type) = (&partition.values, &key.name, &key.data_type);
            exec_datafusion_err!(
                "The partition {values:?} of {table} does not fit the key '{name}' of type {data_type}. Correct it in the catalog"
            )
        };
        // A value such as `unknown` in a key of integers equals nothing, as in Hive. It fails only a scan that keeps it.
        let (mut columns, mut misfits) = (vec![], HashMap::new());
        for (at, key) in keys.iter().enumerate() {
            let values = candidates.iter().enumerate().map(|(row, partition)| {
                let text = partition
                    .values
                    .get(at)
                    .filter(|_| partition.values.len() == keys.len());
                match text.map(|text| (key.registered_value(text), text.trim().parse::<f64>())) {
                    Some((Some(value), _)) => Ok(value),
                    Some((None, Err(_))) => {
                        misfits.insert(row, key);
                        ScalarValue::try_new_null(&key.data_type)
                    }
                    // `1.0` may well be meant as 1.
                    _ => Err(misfit(partition, key)),
                }
            });
            columns.push(ScalarValue::iter_to_array(
                values.collect::<Result<Vec<_>>>()?,
            )?);
        }
        let mut chosen = vec![];
        for (row, _) in filter
            .keep(&columns, 0)?
            .into_iter()
            .enumerate()
            .filter(|(_, keep)| *keep)
        {
            if let Some(key) = misfits.get(&row) {
                return Err(misfit(&candidates[row], key));
            }
            let values = columns
                .iter()
                .map(|column| ScalarValue::try_from_array(column, row));
            let (values, partition) = (values.collect::<Result<_>>()?, candidates[row].clone());
            chosen.push(Chosen {
                values,
                partition,
                scan: Arc::clone(&self),
            });
        }
        self.metrics.directories_seen.add(candidates.len());
        self.metrics.directories_kept.add(chosen.len());
        Ok(chosen)
    }

    fn list(
        &self,
        location: Location,
    ) -> Result<stream::BoxStream<'static, Result<Vec<DataFile>>>> {
        let mut lister = Lister::new(location.store(&self.context.runtime_env())?, &location);
        lister.listings = self.metrics.listings.clone();
        let walker = Arc::new(Walker {
            layout: Arc::new(all_files_in(location)),
            filter: Arc::new(PartitionFilter::keep_all()),
            options: DppOptions::of(self.context.session_config().options()),
            sizes: vec![],
            metrics: Arc::default(),
            lister,
        });
        Ok(walker.files(walker.layout.root(), None))
    }
}

/// A partition that has passed the filter.
#[derive(Clone)]
struct Chosen {
    values: Vec<ScalarValue>,
    partition: RegisteredPartition,
    scan: Arc<Scan>,
}

impl Chosen {
    async fn with_details(mut all: Vec<Self>) -> Result<Vec<Self>> {
        let partitions = all.iter().map(|chosen| chosen.partition.clone()).collect();
        let detailed = all[0].scan.index.registry.details(partitions).await?;
        all.iter_mut()
            .zip(detailed)
            .for_each(|(chosen, partition)| chosen.partition = partition);
        Ok(all)
    }

    async fn list(self) -> Result<Vec<PartitionedFile>> {
        let (table, context) = (&self.scan.index.metadata.location, &self.scan.context);
        let (location, runtime) = match &self.partition.details {
            Details::Folder(address) => (table.also_at(address)?, context.runtime_env()),
            Details::Unfetched(obstacle) | Details::Unreadable(obstacle) => {
                let values = &self.partition.values;
                let cause = not_impl_datafusion_err!(
                    "The partition {values:?} of {table} has {obstacle}. Leave it out by a condition, or write it again as its table says"
                );
                return Err(ErrorKind::Unsupported.at(table, cause));
            }
        };
        let mut found = match self.scan.list(location.clone())?.try_concat().await {
            Err(error)
                if location.is_local()
                    && ErrorKind::of(&error) == Some(ErrorKind::TableNotFound) =>
            {
                // If the table is missing too, its disk is more likely not mounted here.
                table.check_exists().map(|()| vec![])?
            }
            found => found.map_err(for_catalog)?,
        };
        if found.is_empty() && is_file(&location, &runtime).await? {
            found = self
                .scan
                .list(location.clone().into_file())?
                .try_concat()
                .await?;
        }
        let is_elsewhere = !table.shares_store_with(&location);
        let store = is_elsewhere
            .then(|| FileStore::try_new(&location, &runtime, context.session_config()))
            .transpose()?;
        let for_reading = |found: DataFile| {
            let file = PartitionedFile::new_from_meta(found.object)
                .with_partition_values(self.values.clone());
            store
                .iter()
                .fold(file, |file, store| file.with_extension(store.clone()))
        };
        Ok(found.into_iter().map(for_reading).collect())
    }
}

impl Member for Chosen {
    fn values(&self) -> &[ScalarValue] {
        &self.values
    }

    fn files(members: Vec<Self>) -> FilePages {
        let concurrency = members.first().map_or(1, |Self { scan, .. }| {
            scan.index
                .metadata
                .location
                .list_concurrency(&DppOptions::of(scan.context.session_config().options()))
        });
        let batches = stream::iter(members)
            .chunks(DETAILS_AT_ONCE)
            .map(Self::with_details);
        let detailed = batches
            .buffered(CONCURRENT_REQUESTS)
            .map_ok(|batch| stream::iter(batch).map(Ok));
        detailed
            .try_flatten()
            .map_ok(Self::list)
            .try_buffer_unordered(concurrency)
            .boxed()
    }
}

struct WholeTable(Arc<Scan>);

#[async_trait]
impl Partition for WholeTable {
    async fn children(&self, filter: &Arc<PartitionFilter>) -> Result<Vec<Arc<dyn Partition>>> {
        Ok(grouped(
            Arc::clone(&self.0).choose(Arc::clone(filter)).await?,
            1,
        ))
    }

    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages {
        let chosen = Arc::clone(&self.0).choose(Arc::clone(filter));
        chosen.map_ok(Chosen::files).try_flatten_stream().boxed()
    }
}
