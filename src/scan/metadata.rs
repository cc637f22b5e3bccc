//! What every index tells the scan about its table.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::table_schema::TableSchema;

use crate::derived::DerivedPartitions;
use crate::format::Format;
use crate::io::Location;

/// Where a table is, what its columns are, and how its files are read.
#[derive(Debug)]
pub(crate) struct TableMetadata {
    pub(crate) location: Location,
    pub(crate) format: Box<dyn Format>,
    /// The columns as a scan has them: those in the files, and then the partition columns.
    pub(crate) schema: TableSchema,
    /// The same columns in the order in which queries see them.
    pub(crate) columns: SchemaRef,
    pub(crate) derived: DerivedPartitions,
}

impl TableMetadata {
    /// The number of columns in the files, which the partition columns follow.
    pub(crate) fn file_columns(&self) -> usize {
        self.schema.file_schema().fields().len()
    }

    /// Whether files can be skipped by a column: a partition column, or one that such a column derives from.
    pub(crate) fn is_prunable(&self, column: usize) -> bool {
        column >= self.file_columns() || self.derived.has_source(column)
    }

    /// Whether a query that was planned for `other` can run on this table.
    pub(crate) fn has_columns_of(&self, other: &Self) -> bool {
        self.columns == other.columns
            && self.schema.table_partition_cols() == other.schema.table_partition_cols()
    }
}
