//! DataFusion skips row groups and pages by statistics that the Parquet format says not to trust.
//!
//! - Bounds of floats leave out NaN, which sorts past every number.
//! - The deprecated `min` and `max` were compared as signed bytes, even for decimals.
//! - The file's total of rows caps the batch size, so that a total of zero hides every row.
//!
//! So the reader is given a footer without such statistics, and with the row groups' own total.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/15812>

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::parquet::basic::{ColumnOrder, LogicalType, SortOrder, Type};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::page_index::PageIndexProvider;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataBuilder,
};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::parquet::file::page_index::offset_index::OffsetIndexMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::schema::types::SchemaDescPtr;

/// How far a scan goes by one column's statistics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reliance {
    None,
    /// It wants no row that has NaN there.
    ForNumbers,
    Full,
}

/// The very same `footer` if nothing in it can mislead. `reliance` is asked by a column's name.
pub(crate) fn without_false_evidence(
    mut footer: Arc<ParquetMetaData>,
    reliance: &dyn Fn(&str) -> Reliance,
) -> Result<Arc<ParquetMetaData>> {
    if footer.file_metadata().num_rows() != rows_in_groups(&footer) {
        let keys = footer.file_metadata().key_value_metadata().cloned();
        footer = Arc::new(with_keys(&footer, keys));
    }
    let mut misleading = HashSet::new();
    for (group, chunks) in footer.row_groups().iter().enumerate() {
        for (leaf, chunk) in chunks.columns().iter().enumerate() {
            let order = footer
                .file_metadata()
                .column_orders()
                .and_then(|all| all.get(leaf));
            let name = footer
                .file_metadata()
                .schema_descr()
                .get_column_root(leaf)
                .name();
            if misleads_from(chunk, order).is_some_and(|least| reliance(name) >= least) {
                misleading.insert((group, leaf));
            }
        }
    }
    if misleading.is_empty() {
        return Ok(footer);
    }
    let mut builder = Arc::unwrap_or_clone(footer).into_builder();
    let mut groups = builder.take_row_groups();
    for &(group, leaf) in &misleading {
        let chunk = &mut groups[group].columns_mut()[leaf];
        let cleared = chunk.clone().into_builder().clear_statistics();
        *chunk = cleared
            .set_column_index_offset(None)
            .set_column_index_length(None)
            .build()?;
    }
    let pages = builder
        .take_page_index()
        .map(|all| Arc::new(TrustedPages { all, misleading }) as _);
    Ok(Arc::new(
        builder.set_row_groups(groups).set_page_index(pages).build(),
    ))
}

/// A page index that has no bounds for the `misleading` chunks, each given as its row group and leaf.
#[derive(Debug)]
struct TrustedPages {
    all: Arc<dyn PageIndexProvider>,
    misleading: HashSet<(usize, usize)>,
}

impl PageIndexProvider for TrustedPages {
    fn column_index(&self, group: usize, leaf: usize) -> Option<&ColumnIndexMetaData> {
        let bounds = self.all.column_index(group, leaf);
        bounds.filter(|_| !self.misleading.contains(&(group, leaf)))
    }

    fn offset_index(&self, group: usize, leaf: usize) -> Option<&OffsetIndexMetaData> {
        self.all.offset_index(group, leaf)
    }

    fn has_column_indexes(&self) -> bool {
        self.all.has_column_indexes()
    }

    fn has_offset_indexes(&self) -> bool {
        self.all.has_offset_indexes()
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

/// The least reliance on `chunk` at which its statistics or its page index could mislead.
fn misleads_from(chunk: &ColumnChunkMetaData, order: Option<&ColumnOrder>) -> Option<Reliance> {
    let (column, statistics) = (chunk.column_descr(), chunk.statistics());
    if statistics.is_none() && chunk.column_index_offset().is_none() {
        return None;
    }
    let has_bounds = |known: &Statistics| known.min_bytes_opt().or(known.max_bytes_opt()).is_some();
    let is_deprecated = statistics.is_some_and(|s| s.is_min_max_deprecated() && has_bounds(s));
    let is_bytes = matches!(
        column.physical_type(),
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY
    );
    // Every writer has ordered signed numbers alike.
    let is_ordered = match (column.sort_order(), order) {
        (SortOrder::UNDEFINED | SortOrder::INT96_TIMESTAMP, _)
        | (_, Some(ColumnOrder::UNKNOWN)) => false,
        (SortOrder::SIGNED | SortOrder::TOTAL_ORDER, _) if !is_bytes => true,
        (_, Some(ColumnOrder::TYPE_DEFINED_ORDER(_))) => !is_deprecated,
        _ => column.physical_type() == Type::BOOLEAN,
    };
    let has_nan_bound = match statistics {
        Some(Statistics::Float(s)) => s
            .min_opt()
            .into_iter()
            .chain(s.max_opt())
            .any(|n| n.is_nan()),
        Some(Statistics::Double(s)) => s
            .min_opt()
            .into_iter()
            .chain(s.max_opt())
            .any(|n| n.is_nan()),
        _ => false,
    };
    if !is_ordered || has_nan_bound || column.logical_type_ref() == Some(&LogicalType::Float16) {
        return Some(Reliance::ForNumbers);
    }
    matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE).then_some(Reliance::Full)
}

/// `footer` with other `keys`, and with the total of its row groups.
pub(crate) fn with_keys(footer: &ParquetMetaData, keys: Option<Vec<KeyValue>>) -> ParquetMetaData {
    with_schema(footer, footer.file_metadata().schema_descr_ptr(), keys)
}

/// As [`with_keys`], and with a `schema` that has the same leaves under other names.
pub(crate) fn with_schema(
    footer: &ParquetMetaData,
    schema: SchemaDescPtr,
    keys: Option<Vec<KeyValue>>,
) -> ParquetMetaData {
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        rows_in_groups(footer),
        file.created_by().map(str::to_owned),
        keys,
        schema,
        file.column_orders().cloned(),
    );
    ParquetMetaDataBuilder::new(file)
        .set_row_groups(footer.row_groups().to_vec())
        .set_page_index(footer.page_index().cloned())
        .build()
}

fn rows_in_groups(footer: &ParquetMetaData) -> i64 {
    footer
        .row_groups()
        .iter()
        .fold(0, |sum, group| sum.saturating_add(group.num_rows()))
}
