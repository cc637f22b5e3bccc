//! Finds the delete files that apply to a data file.
//!
//! | kind | deletes | from data files that are |
//! | --- | --- | --- |
//! | deletion vector | rows by position | the one that it names, unless that is newer |
//! | position deletes | rows by path and position | in its partition and no newer, and have no vector |
//! | equality deletes | rows with certain values | older, and in its partition if it has one |

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, not_impl_err};
use datafusion::execution::TaskContext;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::delete_files::{DeletedKeys, FILE_PATH_ID, Files, Identities, Positions};
use super::manifest::{Entry, PartitionEntries, PartitionKey};
use super::snapshot::Snapshot;
use crate::format::ReadDeletedRows;

const POSITION_DELETES: i64 = 1;
const EQUALITY_DELETES: i64 = 2;

/// The delete files that are read at once for one data file.
const CONCURRENT_READS: usize = 8;

/// Something that many data files may need. Whichever of them is polled reads it, once.
type Lazy<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

fn lazy<T: 'static>(read: impl Future<Output = Result<T>> + Send + 'static) -> Lazy<T> {
    read.map_ok(Arc::new).map_err(Arc::new).boxed().shared()
}

/// Something that deletes rows, after the sequence number of its newest file.
type Numbered<T> = (i64, Lazy<T>);

/// The delete files of one scan.
pub(super) struct Deletes {
    files: Files,
    /// These two go by the address of a data file.
    vectors: HashMap<String, Entry>,
    positions_in_file: HashMap<String, Vec<Numbered<Positions>>>,
    positions_in_partition: HashMap<PartitionKey, Vec<Numbered<Positions>>>,
    /// Those under `None` apply to every partition.
    keys: HashMap<Option<PartitionKey>, Vec<Numbered<DeletedKeys>>>,
}

impl Deletes {
    pub(super) fn try_new(
        manifests: &[Arc<[PartitionEntries]>],
        snapshot: &Arc<Snapshot>,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let mut deletes = Self {
            files: Files {
                snapshot: Arc::clone(snapshot),
                context: Arc::clone(context),
            },
            vectors: HashMap::new(),
            positions_in_file: HashMap::new(),
            positions_in_partition: HashMap::new(),
            keys: HashMap::new(),
        };
        let mut by_columns = BTreeMap::<_, Vec<Entry>>::new();
        for partition in manifests.iter().flat_map(|manifest| manifest.iter()) {
            for entry in &partition.entries {
                match entry.file.integer("content").unwrap_or_default() {
                    POSITION_DELETES => deletes.add_positions(entry, &partition.key)?,
                    EQUALITY_DELETES => {
                        let is_global = snapshot.metadata.spec(partition.key.0)?.is_unpartitioned();
                        let scope = (!is_global).then(|| partition.key.clone());
                        let ids = entry.file.integers("equality_ids").unwrap_or_default();
                        by_columns
                            .entry((scope, ids))
                            .or_default()
                            .push(entry.clone());
                    }
                    other => {
                        return not_impl_err!(
                            "{} deletes rows in an unknown way, {other}",
                            entry.address()?
                        );
                    }
                }
            }
        }
        for ((scope, ids), entries) in by_columns {
            let newest = entries
                .iter()
                .map(|entry| entry.sequence_number)
                .max()
                .unwrap_or(0);
            let keys = lazy(deletes.files.clone().deleted_keys(ids, entries));
            deletes.keys.entry(scope).or_default().push((newest, keys));
        }
        Ok(deletes)
    }

    fn add_positions(&mut self, entry: &Entry, partition: &PartitionKey) -> Result<()> {
        let named = entry.file.text("referenced_data_file").map(str::to_owned);
        if entry
            .file
            .text("file_format")
            .is_some_and(|format| format.eq_ignore_ascii_case("puffin"))
        {
            let address = entry.address()?;
            let named = named.ok_or_else(|| {
                exec_datafusion_err!("A deletion vector in {address} names no data file")
            })?;
            return match self.vectors.insert(named.clone(), entry.clone()) {
                Some(_) => exec_err!("{named} has two deletion vectors"),
                None => Ok(()),
            };
        }
        let [low, high] = ["lower_bounds", "upper_bounds"]
            .map(|end| entry.bound(end, FILE_PATH_ID, &DataType::Utf8));
        let only_path = || {
            String::from_utf8(
                low.filter(|low| Some(low) == high.as_ref())?
                    .bytes()?
                    .to_vec(),
            )
            .ok()
        };
        let applicable = match named.or_else(only_path) {
            Some(file) => self.positions_in_file.entry(file).or_default(),
            None => self
                .positions_in_partition
                .entry(partition.clone())
                .or_default(),
        };
        applicable.push((
            entry.sequence_number,
            lazy(self.files.clone().positions(entry.clone())),
        ));
        Ok(())
    }

    /// What deletes rows of the `data` file, if anything may. The file has the `identities` of its partition.
    pub(super) fn of(
        &self,
        data: &Entry,
        partition: &PartitionKey,
        identities: &Identities,
    ) -> Result<Option<FileDeletes>> {
        fn from<'a, T: 'a>(oldest: i64, lists: [Option<&'a Vec<Numbered<T>>>; 2]) -> Vec<Lazy<T>> {
            let all = lists.into_iter().flatten().flatten();
            all.filter(|(number, _)| *number >= oldest)
                .map(|(_, lazy)| lazy.clone())
                .collect()
        }
        let (address, number) = (data.address()?, data.sequence_number);
        let vector = self
            .vectors
            .get(address)
            .filter(|vector| vector.sequence_number >= number);
        let positions = match vector {
            Some(_) => vec![],
            None => from(
                number,
                [
                    self.positions_in_file.get(address),
                    self.positions_in_partition.get(partition),
                ],
            ),
        };
        let keys = match self.keys.is_empty() {
            true => vec![],
            false => from(
                number.saturating_add(1),
                [
                    self.keys.get(&None),
                    self.keys.get(&Some(partition.clone())),
                ],
            ),
        };
        Ok(
            (vector.is_some() || !positions.is_empty() || !keys.is_empty()).then(|| FileDeletes {
                files: self.files.clone(),
                data: data.clone(),
                identities: Arc::clone(identities),
                vector: vector.cloned(),
                positions,
                keys,
            }),
        )
    }
}

pub(super) struct FileDeletes {
    files: Files,
    data: Entry,
    identities: Identities,
    vector: Option<Entry>,
    positions: Vec<Lazy<Positions>>,
    keys: Vec<Lazy<DeletedKeys>>,
}

#[async_trait]
impl ReadDeletedRows for FileDeletes {
    async fn positions(&self) -> Result<Vec<u64>> {
        let mut deleted = match &self.vector {
            Some(vector) => self.files.vector(vector).await?,
            None => RoaringTreemap::new(),
        };
        let mut by_position =
            stream::iter(self.positions.clone()).buffer_unordered(CONCURRENT_READS);
        while let Some(positions) = by_position
            .try_next()
            .await
            .map_err(DataFusionError::Shared)?
        {
            deleted.extend(positions.get(self.data.address()?).into_iter().flatten());
        }
        for keys in &self.keys {
            let keys = keys.clone().await.map_err(DataFusionError::Shared)?;
            deleted |= self
                .files
                .rows_with(&keys, &self.data, &self.identities)
                .await?;
        }
        Ok(deleted.into_iter().collect())
    }
}
