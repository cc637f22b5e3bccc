//! Removes rows that are named by their [ids](crate::scan::ROW): each file that has one is written again without them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, partition};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::one_stream::as_plan;
use crate::index::Transaction;
use crate::scan::{FileOpener, RowCounter, ScanSpec};
use crate::settings::DppOptions;

/// The count of a statement that has dropped whole files, and has not read how many rows they had.
pub(super) const UNKNOWN_COUNT: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Removals {
    /// Reads all of a file's columns, and then the position of each row.
    pub(super) scan: ScanSpec,
    /// The order in which the table's rows are written.
    pub(super) order: Option<LexOrdering>,
}

/// For each file's path, a set bit for each row that goes. `None` if the whole file does.
struct Marks(
    BTreeMap<String, Option<BooleanBufferBuilder>>,
    MemoryReservation,
);

impl Removals {
    /// Has the `transaction` remove each file that the `ids` name. Returns the number of rows that go, and the rows
    /// of those files that stay. An id without a row stands for its whole file.
    pub(super) async fn apply(
        &self,
        mut ids: SendableRecordBatchStream,
        transaction: &dyn Transaction,
        context: &Arc<TaskContext>,
    ) -> Result<(u64, SendableRecordBatchStream)> {
        let memory = MemoryConsumer::new("DELETE").register(context.memory_pool());
        let (mut marks, mut count) = (Marks(BTreeMap::new(), memory), 0);
        while let Some(batch) = ids.try_next().await? {
            count += marks.add(&batch)?;
        }
        drop(ids);
        let files = transaction
            .remove(&Vec::from_iter(marks.0.keys().map(String::as_str)))
            .await?;
        let is_whole =
            |file: &PartitionedFile| matches!(marks.0.get(file.path().as_ref()), Some(None));
        let (whole, rewritten): (Vec<_>, Vec<_>) = files.into_iter().partition(is_whole);
        let count = self
            .rows_in(whole, context)
            .await?
            .map_or(UNKNOWN_COUNT, |rows| rows + count);

        let opener = Arc::new(FileOpener::try_new(&self.scan, 0, context)?);
        let marks = Arc::new(marks);
        let spared = stream::iter(rewritten).flat_map(move |file| {
            let (marks, path) = (Arc::clone(&marks), file.path().to_string());
            opener
                .open(file)
                .map(move |rows| marks.unmarked(&path, rows?))
        });
        let schema = Arc::clone(self.scan.table().schema.table_schema());
        let spared: SendableRecordBatchStream =
            Box::pin(RecordBatchStreamAdapter::new(schema, spared));
        match self.order.clone() {
            Some(order) => Ok((
                count,
                SortExec::new(order, as_plan(spared)?).execute(0, Arc::clone(context))?,
            )),
            None => Ok((count, spared)),
        }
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

impl Marks {
    /// Marks the rows of a batch of `ids`, and returns how many were new.
    fn add(&mut self, ids: &RecordBatch) -> Result<u64> {
        let paths = ids.column(0).as_string_view();
        let rows = ids.column(1).as_primitive::<Int64Type>();
        let mut count = 0;
        for run in partition(&ids.columns()[..1])?.ranges() {
            let file = self.0.entry(paths.value(run.start).to_owned()).or_default();
            for row in rows.slice(run.start, run.len()).iter().flatten() {
                let goes = file.get_or_insert_with(|| BooleanBufferBuilder::new(0));
                let row = row as usize;
                let room = goes.capacity();
                goes.resize(goes.len().max(row + 1));
                if goes.capacity() > room {
                    self.1.try_grow((goes.capacity() - room) / 8)?;
                }
                count += u64::from(!goes.get_bit(row));
                goes.set_bit(row, true);
            }
        }
        Ok(count)
    }

    /// The `rows` of the file at `path` that stay, without their last column, which has their positions.
    fn unmarked(&self, path: &str, mut rows: RecordBatch) -> Result<RecordBatch> {
        let positions = rows.remove_column(rows.num_columns() - 1);
        let positions = positions.as_primitive::<Int64Type>().values().iter();
        let goes = self.0.get(path).and_then(Option::as_ref);
        let stays = |row: usize| goes.is_some_and(|goes| row >= goes.len() || !goes.get_bit(row));
        let stays = BooleanArray::from_iter(positions.map(|row| stays(*row as usize)));
        Ok(filter_record_batch(&rows, &stays)?)
    }
}
