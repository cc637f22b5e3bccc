//! Rows of values in which some columns may be unknown.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;

/// Rows of operands or keys. A column that is missing weakens the tests that would use it.
#[derive(Debug, Clone)]
pub(crate) struct Columns {
    pub(crate) arrays: Vec<Option<ArrayRef>>,
    pub(crate) len: usize,
}

impl Columns {
    pub(crate) fn evaluate(exprs: &[Option<PhysicalExprRef>], batch: &RecordBatch) -> Result<Self> {
        let len = batch.num_rows();
        let evaluate = |expr: &PhysicalExprRef| expr.evaluate(batch)?.into_array(len);
        let arrays = exprs.iter().map(|e| e.as_ref().map(evaluate).transpose());
        Ok(Self {
            arrays: arrays.collect::<Result<_>>()?,
            len,
        })
    }

    pub(crate) fn has(&self, column: usize) -> bool {
        self.get(column).is_some()
    }

    pub(super) fn get(&self, column: usize) -> Option<&ArrayRef> {
        self.arrays.get(column)?.as_ref()
    }

    /// Applies `kernel`, which returns `len` rows, to each column.
    pub(crate) fn map<E>(
        &self,
        len: usize,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef, E>,
    ) -> Result<Self, E> {
        let arrays = self
            .arrays
            .iter()
            .map(|a| a.as_ref().map(&kernel).transpose());
        Ok(Self {
            arrays: arrays.collect::<Result<_, E>>()?,
            len,
        })
    }

    /// A batch for expressions that find their columns by index.
    pub(crate) fn into_batch(self) -> Result<RecordBatch> {
        let missing = || Arc::new(NullArray::new(self.len)) as ArrayRef;
        let arrays: Vec<_> = (self.arrays.into_iter())
            .map(|array| array.unwrap_or_else(missing))
            .collect();
        let fields = arrays
            .iter()
            .map(|a| Field::new("", a.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.len));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}

/// Runs `test` over `rows`, and keeps each row on which it fails with an error.
///
/// The query may never reach such a row, so its error is not ours to raise.
pub(crate) fn keep_failures(
    rows: Range<usize>,
    test: &impl Fn(Range<usize>) -> Result<Vec<bool>>,
) -> Vec<bool> {
    test(rows.clone()).unwrap_or_else(|error| {
        if rows.len() <= 1 {
            log::debug!("Keeping a directory whose test failed: {error}");
            return vec![true; rows.len()];
        }
        let middle = rows.start + rows.len() / 2;
        let halves = [rows.start..middle, middle..rows.end];
        halves.map(|half| keep_failures(half, test)).concat()
    })
}
