//! Reads delete files. Each kind ends up as the positions of a data file's deleted rows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast_with_options, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::manifest::Entry;
use super::snapshot::Snapshot;
use crate::format::{StoredMember, StoredNames, member_at, read_columns};
use crate::io::{FileStore, PinnedFile};

/// The ids of the columns of position deletes.
pub(super) const FILE_PATH_ID: i32 = 2147483546;
const POSITION_ID: i32 = 2147483545;

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

const CONCURRENT_READS: usize = 8;
/// What a deleted key takes in a hash table, besides its own bytes.
const BYTES_PER_KEY: usize = 48;

/// The deleted rows of each data file, by its address.
pub(super) type Positions = HashMap<String, RoaringTreemap>;

/// The fields that have one value throughout a partition, by id.
pub(super) type Identities = Arc<[(i32, ScalarValue)]>;

/// The rows of all those equality deletes that compare the same columns in the same partition.
pub(super) struct DeletedKeys {
    columns: KeyColumns,
    /// For each key, the sequence number of the newest file that deletes it.
    newest: HashMap<Box<[u8]>, i64>,
    _memory: MemoryReservation,
}

struct KeyColumns {
    names: StoredNames,
    columns: Vec<KeyColumn>,
    converter: RowConverter,
}

struct KeyColumn {
    id: i32,
    path: Vec<String>,
    data_type: DataType,
    default: Option<ScalarValue>,
}

#[derive(Clone)]
pub(super) struct Files {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) context: Arc<TaskContext>,
}

impl Files {
    /// Calls `read` with the file of `entry`, and names that file in any error.
    async fn with_file<T, F: Future<Output = Result<T>>>(
        &self,
        entry: &Entry,
        format: &str,
        read: impl Fn(Arc<PinnedFile>) -> F,
    ) -> Result<T> {
        let (context, table) = (&self.context, &self.snapshot.table.location);
        let (object, elsewhere) = self.snapshot.locate(entry, format, context)?;
        let of_table =
            || FileStore::try_new(table, &context.runtime_env(), context.session_config());
        let mut file = elsewhere.map_or_else(of_table, Ok)?.pin(&object);
        let mut outcome = read(Arc::clone(&file)).await;
        if outcome.is_err()
            && let Some(resized) = file.with_stored_size().await
        {
            file = resized;
            outcome = read(Arc::clone(&file)).await;
        }
        outcome.map_err(|error| {
            file.cause_of(error)
                .context(format!("Cannot find deleted rows with {}", file.describe()))
        })
    }

    /// A vector is its length, a magic number, a Roaring bitmap and a checksum of the last two.
    pub(super) async fn vector(&self, entry: &Entry) -> Result<RoaringTreemap> {
        let read = |file: Arc<PinnedFile>| async move {
            let start = entry.count("content_offset")?;
            let range = start..start.saturating_add(entry.count("content_size_in_bytes")?);
            let blob = file.get_range(&file.object().location, range).await?;
            let bitmap = || {
                let (checked, checksum) = blob.get(4..)?.split_last_chunk()?;
                (crc32fast::hash(checked) == u32::from_be_bytes(*checksum)).then_some(())?;
                RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC)?).ok()
            };
            bitmap().ok_or_else(|| {
                exec_datafusion_err!("The deletion vector at byte {start} is damaged")
            })
        };
        self.with_file(entry, "puffin", read).await
    }

    pub(super) async fn positions(self, entry: Entry) -> Result<Positions> {
        let member = |(name, id): (&str, i32)| StoredMember {
            name: name.to_owned(),
            stored_names: vec![name.to_owned()],
            field_id: Some(id.into()),
            parts: StoredNames::Leaf,
        };
        let names = &StoredNames::Struct(
            [("file_path", FILE_PATH_ID), ("pos", POSITION_ID)]
                .map(member)
                .into(),
        );
        let read = |file| async move {
            let mut batches = read_columns(&file, names, &["file_path", "pos"]).await?;
            let mut deleted = Positions::new();
            while let Some(batch) = batches.try_next().await? {
                let paths = batch
                    .column_by_name("file_path")
                    .and_then(|c| c.as_string_opt::<i32>());
                let rows = batch
                    .column_by_name("pos")
                    .and_then(|c| c.as_primitive_opt::<Int64Type>());
                let invalid =
                    || exec_datafusion_err!("Each row must have a 'file_path' and a 'pos'");
                let (paths, rows) = paths.zip(rows).ok_or_else(invalid)?;
                for (path, row) in paths.iter().zip(rows) {
                    let (path, row) = path
                        .zip(row.and_then(|row| row.try_into().ok()))
                        .ok_or_else(invalid)?;
                    match deleted.get_mut(path) {
                        Some(rows) => rows.insert(row),
                        None => deleted.entry(path.to_owned()).or_default().insert(row),
                    };
                }
            }
            Ok(deleted)
        };
        self.with_file(&entry, "parquet", read).await
    }

    /// Reads the equality deletes `entries`, which compare the fields with these `ids`.
    pub(super) async fn deleted_keys(
        self,
        ids: Vec<i64>,
        entries: Vec<Entry>,
    ) -> Result<DeletedKeys> {
        let columns = self.key_columns(&ids)?;
        let memory =
            MemoryConsumer::new("Iceberg's equality deletes").register(self.context.memory_pool());
        let newest = Mutex::new(HashMap::<Box<[u8]>, i64>::new());
        let add = |keys: Rows, number: i64| {
            let (mut newest, mut bytes) = (newest.lock(), 0);
            for key in &keys {
                let known = newest.entry(key.data().into()).or_insert_with(|| {
                    bytes += key.data().len() + BYTES_PER_KEY;
                    number
                });
                *known = number.max(*known);
            }
            memory.try_grow(bytes)
        };
        let reads = Vec::from_iter(entries.iter().map(|entry| {
            let (columns, add) = (&columns, &add);
            self.with_file(entry, "parquet", move |file| async move {
                let mut batches = read_columns(&file, &columns.names, &columns.roots()).await?;
                while let Some(batch) = batches.try_next().await? {
                    let absent = |column: &KeyColumn| {
                        exec_err!("It lacks the column '{}'", column.path.join("."))
                    };
                    add(columns.keys(&batch, absent)?, entry.sequence_number)?;
                }
                Ok(())
            })
        }));
        stream::iter(reads)
            .buffer_unordered(CONCURRENT_READS)
            .try_collect::<()>()
            .await?;
        Ok(DeletedKeys {
            columns,
            newest: newest.into_inner(),
            _memory: memory,
        })
    }

    fn key_columns(&self, ids: &[i64]) -> Result<KeyColumns> {
        let metadata = &self.snapshot.metadata;
        let ids = Vec::from_iter(ids.iter().map(|id| i32::try_from(*id).unwrap_or(-1)));
        let Some(schema) = metadata.schema_with(&ids).filter(|_| !ids.is_empty()) else {
            return not_impl_err!(
                "Equality deletes by the fields {ids:?}, which no schema of the table has"
            );
        };
        let (mut defaults, mut columns) = (schema.defaults(&schema.to_arrow()), vec![]);
        for (path, field) in ids.iter().filter_map(|id| schema.find(*id)) {
            if let Some((name, obstacle)) = schema
                .unreadable()
                .iter()
                .find(|(name, _)| *name == path[0])
            {
                return not_impl_err!("Equality deletes by column '{name}', which has {obstacle}");
            }
            let (id, data_type) = (field.id, field.data_type()?);
            columns.push(KeyColumn {
                default: defaults.remove(&path),
                id,
                path,
                data_type,
            });
        }
        let fields = columns
            .iter()
            .map(|column| SortField::new(column.data_type.clone()));
        Ok(KeyColumns {
            names: schema.stored_names(&metadata.name_mapping()?),
            converter: RowConverter::new(fields.collect())?,
            columns,
        })
    }

    /// The rows of the `data` file whose keys a newer file deletes.
    pub(super) async fn rows_with(
        &self,
        deleted: &DeletedKeys,
        data: &Entry,
        identities: &Identities,
    ) -> Result<RoaringTreemap> {
        let columns = &deleted.columns;
        let read = |file| async move {
            let mut batches = read_columns(&file, &columns.names, &columns.roots()).await?;
            let (mut rows, mut first) = (RoaringTreemap::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                let absent = |column: &KeyColumn| {
                    let identity = identities
                        .iter()
                        .find(|(id, _)| *id == column.id)
                        .map(|(_, value)| value);
                    match identity.or(column.default.as_ref()) {
                        Some(value) => {
                            let values = value.to_array_of_size(batch.num_rows())?;
                            match (1..column.path.len())
                                .rev()
                                .find_map(|end| member_at(&batch, &column.path[..end]))
                            {
                                Some(parent) => Ok(nullif(&values, &is_null(&parent)?)?),
                                None => Ok(values),
                            }
                        }
                        None => Ok(new_null_array(&column.data_type, batch.num_rows())),
                    }
                };
                for (row, key) in (first..).zip(&columns.keys(&batch, absent)?) {
                    if deleted
                        .newest
                        .get(key.data())
                        .is_some_and(|number| *number > data.sequence_number)
                    {
                        rows.insert(row);
                    }
                }
                first += batch.num_rows() as u64;
            }
            Ok(rows)
        };
        self.with_file(data, "parquet", read).await
    }
}

impl KeyColumns {
    fn roots(&self) -> Vec<&str> {
        self.columns
            .iter()
            .map(|column| column.path[0].as_str())
            .collect()
    }

    /// The key of each of the `rows`, as bytes. NULL equals NULL in them, as the format demands.
    fn keys(
        &self,
        rows: &RecordBatch,
        absent: impl Fn(&KeyColumn) -> Result<ArrayRef>,
    ) -> Result<Rows> {
        let values = self.columns.iter().map(|column| {
            let values = member_at(rows, &column.path).map_or_else(|| absent(column), Ok)?;
            Ok(cast_with_options(
                &values,
                &column.data_type,
                &DEFAULT_CAST_OPTIONS,
            )?)
        });
        Ok(self
            .converter
            .convert_columns(&values.collect::<Result<Vec<_>>>()?)?)
    }
}
