//! What every index tells the scan about its table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::table_schema::TableSchema;

use crate::derived::DerivedPartitions;
use crate::error::with_path;
use crate::format::{Format, Samples, for_stock_format};
use crate::io::{Location, PinnedFile};

/// Where a table is, what its columns are, and how its files are read.
#[derive(Debug)]
pub struct TableMetadata {
    pub(crate) location: Location,
    pub(crate) format: Box<dyn Format>,
    /// The columns as a scan has them: those in the files, and then the partition columns.
    pub(crate) schema: TableSchema,
    /// The same columns in the order in which queries see them.
    pub(crate) columns: SchemaRef,
    pub(crate) derived: DerivedPartitions,
    pub(crate) inferred: Inferred,
    /// The columns that fail any scan which reads them, each with what it has that stands in the way.
    pub(crate) unreadable: Vec<(String, String)>,
    /// The columns of `char(n)`, whose trailing spaces are no part of their values.
    pub(crate) padded: Vec<String>,
    /// Whether a Hive catalog declares the table, so that its user can set no table option.
    pub(crate) is_in_catalog: bool,
}

/// What was inferred of a table, because nobody declared it.
#[derive(Debug, Default)]
pub(crate) struct Inferred {
    /// The columns whose types nobody chose, so that a write may not cast a value to fit them.
    pub(crate) unchosen: Vec<String>,
    /// Whether the stored columns have the types that the files have.
    pub(crate) has_file_types: bool,
    /// Whether those columns come from only some of the files, so that other files may have more.
    pub(crate) is_sampled: bool,
    /// The partition columns whose types may mislead, by name.
    pub(crate) lookalikes: Vec<(String, Lookalike)>,
}

/// Values whose inferred type would compare them against their plain meaning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookalike {
    /// Integers such as `20240304`, with this many digits: also `202403` and `2024030417`.
    CompactDates(usize),
    /// `true` and `false`, which a query may also give as text.
    Booleans,
    /// Text such as `9.75`.
    Fractions,
    /// Text such as `2024-03-04 17:30:00`. All of one form, it sorts as the times do.
    Timestamps { are_uniform: bool },
    /// Text of `char(n)`, which compares without trailing spaces.
    Padded,
}

impl TableMetadata {
    /// Describes a table whose files lie in the store of `url`. Queries see the `file_schema`, and then
    /// the `partition_columns`. The files' columns are matched by name, and NULL stands for one that a file lacks.
    pub async fn try_new(
        session: &dyn Session,
        url: &str,
        format: Arc<dyn FileFormat>,
        file_schema: SchemaRef,
        partition_columns: Fields,
    ) -> Result<Self> {
        let (location, mut format) = (Location::parse(url)?, for_stock_format(&format));
        let no_samples = Samples {
            session,
            location: &location,
            files: vec![],
            lessons: &[],
            declared: Some(Arc::clone(&file_schema)),
            partition_names: vec![],
            are_all: false,
            text: Default::default(),
            explain: &|_, error| error,
        };
        format.resolve_columns(&no_samples).await?;
        let schema = TableSchema::builder(file_schema).with_table_partition_cols(partition_columns);
        let schema = schema.build();
        let columns = Arc::clone(schema.table_schema());
        Ok(Self::declared(location, format, schema, columns))
    }

    pub(crate) fn declared(
        location: Location,
        format: Box<dyn Format>,
        schema: TableSchema,
        columns: SchemaRef,
    ) -> Self {
        Self {
            derived: DerivedPartitions::none(&schema),
            inferred: Inferred::default(),
            unreadable: vec![],
            padded: vec![],
            is_in_catalog: false,
            location,
            format,
            schema,
            columns,
        }
    }

    pub(crate) fn explain_failure(
        &self,
        file: &PinnedFile,
        error: DataFusionError,
    ) -> DataFusionError {
        let path = file.describe();
        let how = if self.is_in_catalog {
            " as its catalog declares it"
        } else {
            ""
        };
        with_path(error, &path).context(format!("Cannot read {path}{how}"))
    }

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
            && (&self.padded, &self.unreadable) == (&other.padded, &other.unreadable)
            && self.schema.table_partition_cols() == other.schema.table_partition_cols()
    }
}
