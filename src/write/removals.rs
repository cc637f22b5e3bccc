//! Removes rows that are named by their [ids](crate::scan::ROW): each file that has one is written again without them.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use bytes::Bytes;
use datafusion::arrow::array::{Array, AsArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, partition};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::file_format::write::ObjectWriterBuilder;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::error::ErrorKind;
use crate::format::{FileCopy, Removed};
use crate::index::Transaction;
use crate::io::FileStore;
use crate::scan::{RowCounter, ScanSpec};
use crate::settings::DppOptions;

/// A copy holds a row group at a time. So many are made at once as fit this, by the sizes of their files.
const BYTES_IN_COPIES: u64 = 256 << 20;
const MOST_COPIES: u64 = 16;

/// A change has a file and a row, which are NULL if it only adds a row; then whether it has a new row; then that row.
const NEW_ROW: usize = 3;

/// The count of a statement that has dropped whole files, and has not read how many rows they had.
pub(super) const UNKNOWN_COUNT: u64 = u64::MAX;

/// What a write needs to remove files of its table, and to copy them.
#[derive(Debug)]
pub(super) struct Removals {
    /// A scan of no columns.
    pub(super) scan: ScanSpec,
    /// The partition columns of text that the statement has found equal to a number.
    pub(super) numbered_keys: Vec<usize>,
}

/// Where copies go.
pub(super) struct Destination<'a> {
    pub(super) transaction: &'a dyn Transaction,
    pub(super) store: &'a Arc<dyn ObjectStore>,
    pub(super) context: &'a TaskContext,
    pub(super) files_written: Count,
}

pub(super) struct Marks {
    /// For each file's path, a set bit for each row that goes. `None` if the whole file does.
    files: BTreeMap<String, Option<BooleanBufferBuilder>>,
    /// The rows that have been removed, changed or added.
    count: u64,
    memory: MemoryReservation,
}

impl Marks {
    /// The new rows of the `changes`. As they are read, the rows that go are marked.
    pub(super) fn split(
        changes: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<(Arc<Mutex<Self>>, SendableRecordBatchStream)> {
        let memory = MemoryConsumer::new("the rows to change").register(context.memory_pool());
        let marks = Arc::new(Mutex::new(Self {
            files: BTreeMap::new(),
            count: 0,
            memory,
        }));
        let columns = Vec::from_iter(NEW_ROW..changes.schema().fields().len());
        let (schema, shared) = (changes.schema().project(&columns)?, Arc::clone(&marks));
        let rows = changes.try_filter_map(move |changes| {
            let rows = || {
                shared.lock().add(&changes)?;
                let rows = filter_record_batch(
                    &changes.project(&columns)?,
                    changes.column(NEW_ROW - 1).as_boolean(),
                )?;
                Ok((rows.num_rows() > 0).then_some(rows))
            };
            std::future::ready(rows())
        });
        Ok((
            marks,
            Box::pin(RecordBatchStreamAdapter::new(Arc::new(schema), rows)),
        ))
    }

    fn add(&mut self, changes: &RecordBatch) -> Result<()> {
        let paths = changes.column(0).as_string_view();
        let rows = changes.column(1).as_primitive::<Int64Type>();
        for run in partition(&changes.columns()[..1])?.ranges() {
            let Some(path) = paths.is_valid(run.start).then(|| paths.value(run.start)) else {
                self.count += run.len() as u64;
                continue;
            };
            let file = self.files.entry(path.to_owned()).or_default();
            for row in rows.slice(run.start, run.len()).iter().flatten() {
                let goes = file.get_or_insert_with(|| BooleanBufferBuilder::new(0));
                let (row, room) = (row as usize, goes.capacity());
                goes.resize(goes.len().max(row + 1));
                if goes.capacity() > room {
                    self.memory.try_grow((goes.capacity() - room) / 8)?;
                }
                if goes.get_bit(row) {
                    return exec_err!(
                        "More than one row of the source would change row {} of {path}. Leave one for each key",
                        row + 1
                    );
                }
                goes.set_bit(row, true);
                self.count += 1;
            }
        }
        Ok(())
    }
}

impl Removals {
    /// Has the transaction remove each file with `marks`, and copies the rows of it that stay. Returns the statement's count.
    pub(super) async fn apply(&self, marks: &Mutex<Marks>, to: &Destination<'_>) -> Result<u64> {
        let (mut marks, count) = {
            let mut all = marks.lock();
            (take(&mut all.files), all.count)
        };
        let files = to
            .transaction
            .remove(&Vec::from_iter(marks.keys().map(String::as_str)))
            .await?;
        self.check_has_one_spelling(&files)?;
        let (mut whole, mut copied) = (vec![], vec![]);
        for file in files {
            match marks.remove(file.path().as_ref()).flatten() {
                Some(mut goes) => {
                    copied.push((file.object_meta, Removed::Rows(Arc::new(goes.finish()))))
                }
                None => whole.push(file),
            }
        }
        let room = match to.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => BYTES_IN_COPIES.min(limit as u64 / 4),
            MemoryLimit::Infinite | MemoryLimit::Unknown => BYTES_IN_COPIES,
        };
        let largest = copied.iter().map(|(file, _)| file.size).fold(1, u64::max);
        let copies = Vec::from_iter(
            copied
                .iter()
                .map(|(file, removed)| self.copy(file, removed.clone(), to)),
        );
        stream::iter(copies)
            .buffer_unordered((room / largest).clamp(1, MOST_COPIES) as usize)
            .try_collect::<()>()
            .await?;
        Ok(self
            .rows_in(whole, to.context)
            .await?
            .map_or(UNKNOWN_COUNT, |rows| rows + count))
    }

    /// If the write leaves its table no file, adds one without rows, which keeps the columns.
    pub(super) async fn keep_columns(&self, to: &Destination<'_>) -> Result<()> {
        match to.transaction.last_file().await? {
            Some(file) => self.copy(&file, Removed::All, to).await,
            None => Ok(()),
        }
    }

    async fn copy(&self, file: &ObjectMeta, removed: Removed, to: &Destination<'_>) -> Result<()> {
        let (table, config) = (self.scan.table(), to.context.session_config());
        let pinned =
            FileStore::try_new(&table.location, &to.context.runtime_env(), config)?.pin(file);
        let explain = |error| {
            self.scan
                .files
                .explain_failure(&pinned, pinned.cause_of(error))
        };
        let keeps_no_rows = matches!(removed, Removed::All);
        let begun = async {
            let mut copy = table.format.copy(&pinned, &table.schema, removed).await?;
            Ok::<(Option<Bytes>, FileCopy), _>((copy.bytes.try_next().await?, copy))
        };
        let (first, copy) = match begun.await.map_err(explain) {
            Ok((Some(first), copy)) => (first, copy),
            // A damaged file must not stand in the way of its own removal.
            Err(error) if !keeps_no_rows || ErrorKind::of(&error) == Some(ErrorKind::Store) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        let path = to.transaction.copy_of(&file.location, copy.mark)?;
        let buffer = config.options().execution.objectstore_writer_buffer_size;
        let writer = ObjectWriterBuilder::new(copy.compression, &path, Arc::clone(to.store));
        let mut writer = writer.with_buffer_size(Some(buffer)).build()?;
        let mut chunks = stream::iter([Ok(first)]).chain(copy.bytes);
        while let Some(chunk) = chunks.try_next().await.map_err(explain)? {
            writer.write_all(&chunk).await?;
        }
        writer.shutdown().await?;
        to.files_written.add(1);
        Ok(())
    }

    /// `ver = 1.1` also holds in `ver=1.10`, which is hardly meant.
    fn check_has_one_spelling(&self, files: &[PartitionedFile]) -> Result<()> {
        for key in &self.numbered_keys {
            let mut spellings = HashMap::new();
            for text in files
                .iter()
                .filter_map(|file| file.partition_values[*key].try_as_str().flatten())
            {
                if let Ok(number) = text.trim().parse::<BigDecimal>()
                    && let Some(other) = spellings
                        .insert(number, text)
                        .filter(|other| *other != text)
                {
                    let name = self.scan.table().schema.table_partition_cols()[*key].name();
                    return exec_err!(
                        "One number matches both '{other}' and '{text}' in '{name}'. Give the key as text"
                    );
                }
            }
        }
        Ok(())
    }

    /// The number of rows in `files`, if their footers tell it.
    async fn rows_in(
        &self,
        files: Vec<PartitionedFile>,
        context: &TaskContext,
    ) -> Result<Option<u64>> {
        let table = self.scan.table();
        let counter = &RowCounter::try_new(&self.scan, None, context)?;
        let counts = stream::iter(files).map(|file| async move {
            table.format.has_statistics().then_some(())?;
            Some(counter.count(&file, usize::MAX).await.ok()? as u64)
        });
        let options = DppOptions::of(context.session_config().options());
        let counts = counts.buffer_unordered(table.location.list_concurrency(&options));
        Ok(counts.collect::<Vec<_>>().await.into_iter().sum())
    }
}
