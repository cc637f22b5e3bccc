//! Sends each row to a file of its partition, with few files open whatever the number of partitions.
//!
//! The partitions that come first are written as their rows arrive, which is all that a daily job
//! needs. The rows of the others are sorted, and then written one partition after another.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, partition};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::TryStreamExt;

use super::overflow::Overflow;
use super::shape::Shape;
use super::times::in_units;
use super::writers::{OpenFile, Writers};

/// Writes all `rows`, and returns their number.
pub(super) async fn route(
    mut rows: SendableRecordBatchStream,
    shape: &Shape,
    writers: Writers,
    context: &Arc<TaskContext>,
) -> Result<u64> {
    let usual = context
        .session_config()
        .options()
        .execution
        .soft_max_rows_per_output_file;
    let mut router = Router {
        partitions: Partitions::default(),
        open: HashMap::new(),
        max_rows: if shape.limits_file_size() {
            usual.into()
        } else {
            usize::MAX
        },
        writers,
    };
    let (mut overflow, mut count) = (Overflow::new(context), 0);
    let streamed = router.writers.max_open() as u64;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        let (data, keys) = shape.split(batch)?;
        let data = in_units(data, router.writers.schema())?;
        router.writers.check(&data)?;
        let numbers = router.partitions.number(&keys, data.num_rows())?;
        for number in (0..streamed).filter(|number| numbers.contains(number)) {
            let members = BooleanArray::from_iter(numbers.iter().map(|n| *n == number));
            router
                .write(number, filter_record_batch(&data, &members)?)
                .await?;
        }
        let others = (0..).zip(numbers).filter(|(_, number)| *number >= streamed);
        overflow.push(&data, &Vec::from_iter(others)).await?;
    }
    drop(rows);
    // A file of no rows still has its columns, and must replace the old one.
    if count == 0 && shape.location.file().is_some() {
        drop(router.writers.open(vec![]).await?);
    }
    router.open.clear();

    let mut sorted = overflow.sorted();
    while let Some((data, numbers)) = sorted.try_next().await? {
        for run in partition(std::slice::from_ref(&numbers))?.ranges() {
            let number = numbers.as_primitive::<UInt64Type>().value(run.start);
            router.open.retain(|open, _| *open == number);
            router
                .write(number, data.slice(run.start, run.len()))
                .await?;
        }
    }
    router.open.clear();
    match router.writers.finish().await? {
        stored if stored == count => Ok(count),
        stored => internal_err!("Only {stored} of {count} rows reached a file"),
    }
}

struct Router {
    partitions: Partitions,
    /// The open files, by the number of their partition.
    open: HashMap<u64, OpenFile>,
    max_rows: usize,
    writers: Writers,
}

impl Router {
    async fn write(&mut self, number: u64, rows: RecordBatch) -> Result<()> {
        let unfilled = self
            .open
            .remove(&number)
            .filter(|file| file.rows < self.max_rows);
        let mut file = match unfilled {
            Some(file) => file,
            None => {
                self.writers
                    .open(self.partitions.values[number as usize].clone())
                    .await?
            }
        };
        if let Err(stopped) = file.write(rows).await {
            drop(file);
            self.open.clear();
            self.writers.finish().await?;
            return Err(stopped.into());
        }
        self.open.insert(number, file);
        Ok(())
    }
}

/// The partitions, numbered in the order in which they first get a row.
#[derive(Default)]
struct Partitions {
    numbers: HashMap<Box<[u8]>, u64>,
    values: Vec<Vec<ScalarValue>>,
}

impl Partitions {
    /// The number of each row's partition.
    fn number(&mut self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        let fields = keys
            .iter()
            .map(|key| SortField::new(key.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(keys)?;
        let number = |row: usize| {
            let key = if keys.is_empty() {
                &[]
            } else {
                encoded.row(row).data()
            };
            if let Some(number) = self.numbers.get(key) {
                return Ok(*number);
            }
            let values = keys
                .iter()
                .map(|key| Ok(ScalarValue::try_from_array(key, row)?.compacted()));
            let number = self.values.len() as u64;
            self.values.push(values.collect::<Result<_>>()?);
            self.numbers.insert(key.into(), number);
            Ok(number)
        };
        (0..rows).map(number).collect()
    }
}
