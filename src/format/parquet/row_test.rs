//! Reads a key column by itself, to learn which rows of the other columns need decoding.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, RowSelection,
};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::TryStreamExt;

use crate::format::key_filter::{FEW_ROWS, KeyFilter};
use crate::keys::{Sieve, WantedValues, value_type};

const BATCH_SIZE: usize = 1 << 17;
/// If at most one row in this many passes, most pages have none, and are never decompressed.
const FEW_PAGES: usize = 10_000;
/// Otherwise only decoding is saved, which is about one part in this many of a column's cost.
const DECODING_SHARE: u64 = 5;

/// It has a sieve, wanted values or both. A sieve is the quicker.
pub(super) struct RowTest<'a> {
    pub(super) field: &'a Field,
    sieve: Option<&'a Sieve>,
    wanted: Option<&'a WantedValues>,
}

impl<'a> RowTest<'a> {
    pub(super) fn all_of(filter: &'a KeyFilter) -> Vec<Self> {
        let mut tests = Vec::from_iter(filter.columns.iter().map(|(field, wanted)| Self {
            field,
            sieve: None,
            wanted: Some(wanted),
        }));
        for (field, sieve) in filter
            .sieves
            .iter()
            .filter(|(_, sieve)| sieve.members().is_some())
        {
            let sieve = Some(sieve.as_ref());
            match tests
                .iter_mut()
                .find(|test| test.field == field.as_ref() && test.sieve.is_none())
            {
                Some(test) => test.sieve = sieve,
                None => tests.push(Self {
                    field,
                    sieve,
                    wanted: None,
                }),
            }
        }
        tests
    }

    /// How many times the key column's bytes the test must be able to save. `None` if too many rows pass it.
    pub(super) fn cost_factor(&self) -> Option<u64> {
        match self
            .sieve
            .filter(|sieve| self.wanted.is_none() || sieve.has_tested(FEW_PAGES))
        {
            Some(sieve) if !sieve.passes_one_in(FEW_PAGES) => {
                sieve.passes_one_in(FEW_ROWS).then_some(DECODING_SHARE)
            }
            _ => Some(1),
        }
    }

    /// For each of the `rows` of one row `group`, whether the value of its `leaf` may be wanted.
    pub(super) async fn of_rows(
        &self,
        reader: Box<dyn AsyncFileReader>,
        footer: &Arc<ParquetMetaData>,
        (group, leaf): (usize, usize),
        rows: RowSelection,
    ) -> Result<Vec<BooleanArray>> {
        let mut file = ArrowReaderMetadata::try_new(Arc::clone(footer), Default::default())?;
        if footer
            .row_group(group)
            .column(leaf)
            .dictionary_page_offset()
            .is_some()
        {
            file = with_dictionary(&file, leaf).unwrap_or(file);
        }
        let keys = ProjectionMask::leaves(file.parquet_schema(), [leaf]);
        let mut batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, file)
            .with_row_groups(vec![group])
            .with_row_selection(rows)
            .with_projection(keys)
            .with_batch_size(BATCH_SIZE)
            .build()?;
        let mut verdicts = vec![];
        while let Some(batch) = batches.try_next().await? {
            let values = batch.column(0);
            let passes = match values.as_any_dictionary_opt() {
                // Each value of a dictionary is tested once. A NULL is kept, since it has no entry.
                Some(rows) => {
                    let passes = take(&self.of_values(rows.values())?, rows.keys(), None)?;
                    let (passes, nulls) = passes.as_boolean().clone().into_parts();
                    BooleanArray::new(
                        nulls.map_or(passes.clone(), |nulls| &passes | &!nulls.inner()),
                        None,
                    )
                }
                None => self.of_values(values)?,
            };
            self.sieve
                .inspect(|sieve| sieve.note(passes.false_count(), 0));
            verdicts.push(passes);
        }
        Ok(verdicts)
    }

    fn of_values(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let table_type = self.field.data_type();
        Ok(match (self.sieve.and_then(Sieve::members), self.wanted) {
            (Some(members), _) => members.contains_rows(&[&cast(values, table_type)?])?.into(),
            (_, Some(wanted)) => wanted.contains(&cast(values, value_type(table_type))?)?,
            (None, None) => vec![true; values.len()].into(),
        })
    }
}

/// `file` with the text of one `leaf` read as the dictionary that stores it.
fn with_dictionary(file: &ArrowReaderMetadata, leaf: usize) -> Option<ArrowReaderMetadata> {
    let mut fields = file.schema().fields().to_vec();
    let field = fields.get_mut(file.parquet_schema().get_column_root_idx(leaf))?;
    field.data_type().is_string().then_some(())?;
    let texts = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    *field = Arc::new(field.as_ref().clone().with_data_type(texts));
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(Arc::clone(file.metadata()), options).ok()
}
