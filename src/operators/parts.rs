//! Rows in temporary files, and their splitting by the hash of their keys.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::{SpillFile, async_try_stream};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::SpillManager;
use futures::{StreamExt, TryStreamExt};

use super::workspace::{Rows, Workspace, batch_of};
use crate::memory::value_bytes;

const PARTS: usize = 16;
/// The most times that rows are split. That makes over a million parts, so what is then too large has few keys.
const MAX_SPLITS: u64 = 5;
/// Small batches are joined as they are read, up to this many bytes.
const BATCH_BYTES: usize = 2 << 20;

/// Rows that can be read any number of times.
#[derive(Clone)]
pub(super) struct Part {
    spills: SpillManager,
    files: Vec<Arc<dyn SpillFile>>,
    batch_size: usize,
    /// How many splits have made it.
    splits: u64,
    has_several_keys: bool,
}

impl Part {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn splits(&self) -> u64 {
        self.splits
    }

    /// Whether another split could make it smaller.
    pub(super) fn can_split(&self) -> bool {
        self.has_several_keys && self.splits < MAX_SPLITS
    }

    /// Adds the rows that fell to the same part in a like split.
    pub(super) fn add(&mut self, other: Self) {
        self.has_several_keys |= other.has_several_keys;
        self.files.extend(other.files);
    }

    /// The rows, in the order in which they were written.
    pub(super) fn read(&self) -> Rows {
        let part = self.clone();
        let rows = async_try_stream(move |mut output| async move {
            let (mut small, mut rows, mut bytes) = (vec![], 0, 0);
            for file in part.files {
                let mut batches = part.spills.read_spill_as_stream_unbuffered(file, None)?;
                while let Some(batch) = batches.try_next().await? {
                    rows += batch.num_rows();
                    bytes += batch.columns().iter().map(value_bytes).sum::<usize>();
                    small.push(batch);
                    if 2 * rows > part.batch_size || bytes > BATCH_BYTES {
                        let joined = concat_batches(part.spills.schema(), &small)?;
                        (small, rows, bytes) = (vec![], 0, 0);
                        output.emit(joined).await;
                    }
                }
            }
            if rows > 0 {
                let joined = concat_batches(part.spills.schema(), &small)?;
                output.emit(joined).await;
            }
            Ok(())
        });
        rows.boxed()
    }

    pub(super) async fn split(
        &self,
        keys: &[PhysicalExprRef],
        workspace: &Workspace,
    ) -> Result<Vec<Self>> {
        let splitter = Splitter::new(self.spills.schema(), keys, self.splits, workspace);
        splitter.split(self.read()).await
    }
}

/// Appends a batch, or with `None` finishes the file. DataFusion does not export its writer's type.
type Append = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

pub(super) struct PartWriter {
    part: Part,
    append: Option<Append>,
}

impl PartWriter {
    pub(super) fn new(schema: &SchemaRef, splits: u64, workspace: &Workspace) -> Self {
        let part = Part {
            spills: workspace.spills(schema),
            files: vec![],
            batch_size: workspace.batch_size(),
            splits,
            has_several_keys: false,
        };
        Self { part, append: None }
    }

    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let append = match &mut self.append {
            Some(append) => append,
            None => {
                let mut file = self.part.spills.create_in_progress_file("spilling rows")?;
                self.append.insert(Box::new(move |batch| match batch {
                    Some(batch) => file.append_batch(batch).map(|_| None),
                    None => file.finish(),
                }))
            }
        };
        append(Some(batch)).map(drop)
    }

    pub(super) fn finish(mut self) -> Result<Part> {
        if let Some(mut append) = self.append {
            self.part.files.extend(append(None)?);
        }
        Ok(self.part)
    }
}

/// Two splitters send equal keys to the same part if they follow the same number of earlier splits.
pub(super) struct Splitter {
    keys: Vec<PhysicalExprRef>,
    seed: RandomState,
    /// Each part, and the hash of its first row.
    parts: Vec<(PartWriter, Option<u64>)>,
    workspace: Workspace,
}

impl Splitter {
    pub(super) fn new(
        schema: &SchemaRef,
        keys: &[PhysicalExprRef],
        earlier_splits: u64,
        workspace: &Workspace,
    ) -> Self {
        let part = |_| (PartWriter::new(schema, earlier_splits + 1, workspace), None);
        Self {
            keys: keys.to_vec(),
            // DataFusion's shuffles and tables have other seeds, so a part's keys look random to them.
            seed: RandomState::with_seed(0x5eed_0000 + earlier_splits),
            parts: (0..PARTS).map(part).collect(),
            workspace: workspace.clone(),
        }
    }

    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let _timer = self.workspace.time.timer();
        let keys = evaluate_expressions_to_arrays(&self.keys, batch)?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(keys.iter().map(normalize_floats), &self.seed, &mut hashes)?;
        let mut places = vec![Vec::<u32>::new(); PARTS];
        for (row, hash) in (0..).zip(hashes) {
            let at = (hash >> 32) as usize % PARTS;
            let (writer, first) = &mut self.parts[at];
            writer.part.has_several_keys |= *first.get_or_insert(hash) != hash;
            places[at].push(row);
        }
        for ((writer, _), rows) in self.parts.iter_mut().zip(places) {
            if !rows.is_empty() {
                let rows = UInt32Array::from(rows);
                let columns = take_arrays(batch.columns(), &rows, None)?;
                writer.push(&batch_of(batch.schema_ref(), columns, rows.len())?)?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<Part>> {
        let writers = self.parts.into_iter();
        writers.map(|(writer, _)| writer.finish()).collect()
    }

    pub(super) async fn split(mut self, mut rows: Rows) -> Result<Vec<Part>> {
        while let Some(batch) = rows.try_next().await? {
            self.push(&batch)?;
        }
        self.finish()
    }
}
