//! What a footer proves about a table's columns: bounds of row groups and pages, and Bloom filters.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ParquetMetaData;

use super::calendar::LegacyCalendar;
use crate::compat::{Reliance, without_false_evidence};
use crate::format::interface::FileStatistics;
use crate::keys::{Bounds, is_lossless_cast, value_type};

#[derive(Debug)]
pub(super) struct Evidence {
    /// Without the statistics that the Parquet format does not vouch for.
    pub(super) footer: Arc<ParquetMetaData>,
    stored: Schema,
}

/// One of the table's columns in one file, which stores it in a type that has the table's order.
pub(super) struct StoredColumn<'a> {
    footer: &'a ParquetMetaData,
    converter: StatisticsConverter<'a>,
    pub(super) leaf: usize,
    pub(super) wanted_type: &'a DataType,
}

impl Evidence {
    pub(super) fn try_new(footer: Arc<ParquetMetaData>) -> Result<Self> {
        let footer = without_false_evidence(footer, &|_| Reliance::ForNumbers)?;
        let file = footer.file_metadata();
        let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        Ok(Self { footer, stored })
    }

    /// `None` if the file lacks `field`, or its values there are converted in a way that bounds cannot follow.
    pub(super) fn column<'a>(&'a self, field: &'a Field) -> Option<StoredColumn<'a>> {
        let leaves = self.footer.file_metadata().schema_descr();
        let converter = StatisticsConverter::try_new(field.name(), &self.stored, leaves).ok()?;
        let leaf = converter.parquet_column_index()?;
        let stored = value_type(converter.arrow_field().data_type());
        let wanted_type = value_type(field.data_type());
        let keeps_order = is_lossless_cast(stored, wanted_type)
            || (stored.is_binary() && wanted_type.is_binary());
        let is_plain = leaves.column(leaf).physical_type() != Type::INT96
            && !LegacyCalendar::of(self.stored.metadata()).affects(stored);
        (keeps_order && is_plain).then(|| StoredColumn {
            footer: &self.footer,
            converter: converter.with_missing_null_counts_as_zero(false),
            leaf,
            wanted_type,
        })
    }
}

impl FileStatistics for Evidence {
    fn bounds(&self, field: &Field) -> Option<Bounds> {
        self.column(field)?.row_groups()
    }

    fn has_bloom_filter(&self, field: &Field) -> bool {
        self.column(field)
            .is_some_and(|column| column.bloom_filter(0).is_some())
    }
}

impl StoredColumn<'_> {
    pub(super) fn row_groups(&self) -> Option<Bounds> {
        let (converter, groups) = (&self.converter, self.footer.row_groups());
        let rows = groups.iter().map(|group| group.num_rows().try_into().ok());
        self.bounds(
            [
                converter.row_group_mins(groups).ok()?,
                converter.row_group_maxes(groups).ok()?,
            ],
            converter.row_group_null_counts(groups).ok()?,
            rows.collect(),
        )
    }

    /// The bounds of the pages of one row `group`, each with its number of rows.
    pub(super) fn pages(&self, group: usize) -> Option<Bounds> {
        let index = self.footer.page_index()?.as_ref();
        index.column_index(group, self.leaf)?;
        let pages = index.page_locations(group, self.leaf)?;
        let starts = pages.iter().map(|page| page.first_row_index);
        if starts.clone().next() != Some(0) {
            return None;
        }
        let ends = starts
            .clone()
            .skip(1)
            .chain([self.footer.row_group(group).num_rows()]);
        let rows = starts
            .zip(ends)
            .map(|(start, end)| u64::try_from(end.checked_sub(start)?).ok().map(Some));
        let (converter, group) = (&self.converter, [group]);
        self.bounds(
            [
                converter.data_page_mins(index, &group).ok()?,
                converter.data_page_maxes(index, &group).ok()?,
            ],
            converter.data_page_null_counts(index, &group).ok()?,
            rows.collect::<Option<_>>()?,
        )
    }

    /// Where the Bloom filter of one row `group` lies in the file.
    pub(super) fn bloom_filter(&self, group: usize) -> Option<Range<u64>> {
        let chunk = self
            .footer
            .row_groups()
            .get(group)?
            .columns()
            .get(self.leaf)?;
        let start = u64::try_from(chunk.bloom_filter_offset()?).ok()?;
        Some(start..start + u64::try_from(chunk.bloom_filter_length()?).ok()?)
    }

    /// Whether `filter` shows that none of `keys` is there. It has hashed the values as they are stored.
    pub(super) fn lacks_all(&self, filter: &Sbbf, keys: &ArrayRef) -> Option<bool> {
        use DataType::{Date32, Int8, Int16, Int32, Int64, Timestamp};
        let stored = value_type(self.converter.arrow_field().data_type());
        let physical = self
            .footer
            .file_metadata()
            .schema_descr()
            .column(self.leaf)
            .physical_type();
        let keys = cast(keys, stored).ok()?;
        Some(!match (physical, stored) {
            (Type::INT32, Int8 | Int16 | Int32 | Date32) => {
                let keys = cast(&keys, &Int32).ok()?;
                keys.as_primitive::<Int32Type>()
                    .iter()
                    .flatten()
                    .any(|key| filter.check(&key))
            }
            (Type::INT64, Int64 | Timestamp(..)) => {
                let keys = cast(&keys, &Int64).ok()?;
                keys.as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .any(|key| filter.check(&key))
            }
            (Type::BYTE_ARRAY, _) if stored.is_string() || stored.is_binary() => {
                let keys = cast(&keys, &DataType::Binary).ok()?;
                keys.as_binary::<i32>()
                    .iter()
                    .flatten()
                    .any(|key| filter.check(key))
            }
            _ => return None,
        })
    }

    /// A bound that the table's type cannot hold becomes NULL, and so unknown.
    fn bounds(
        &self,
        ends: [ArrayRef; 2],
        null_counts: UInt64Array,
        row_counts: Vec<Option<u64>>,
    ) -> Option<Bounds> {
        let [mins, maxes] = ends.map(|ends| cast(&ends, self.wanted_type).ok());
        let (mins, maxes, null_counts) = (mins?, maxes?, Vec::from_iter(&null_counts));
        let lengths = [mins.len(), maxes.len(), null_counts.len()];
        (lengths == [row_counts.len(); 3]).then_some(Bounds {
            mins,
            maxes,
            null_counts,
            row_counts,
        })
    }
}
