//! What a user can declare about a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::datasource::file_format::FileFormat;

use super::layout::FileChoice;
use crate::format::TextOptions;
use crate::index::common::TableVersion;

/// Options for [`PartitionedListingTable::open_with_options`](crate::PartitionedListingTable::open_with_options).
/// Whatever they leave open is inferred from a few sampled files.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::PartitionedListingOptions;
/// # use datafusion_dpp::datafusion::arrow::datatypes::DataType;
/// # use datafusion_dpp::datafusion::datasource::file_format::parquet::ParquetFormat;
/// let options = PartitionedListingOptions::new(Arc::new(ParquetFormat::default()))
///     .with_table_partition_cols(vec![("month".to_owned(), DataType::Int32)])
///     .with_merge_schemas(true);
/// ```
#[derive(Debug, Clone, Default)]
pub struct PartitionedListingOptions {
    pub(super) format: Option<Arc<dyn FileFormat>>,
    pub(crate) choice: FileChoice,
    pub(crate) schema: Option<SchemaRef>,
    /// Each level's name, with its type if that is declared too.
    pub(super) levels: Option<Vec<(String, Option<DataType>)>>,
    pub(crate) merge_schemas: bool,
    pub(crate) text: TextOptions,
    pub(super) path_template: Option<String>,
    pub(super) derived_partitions: Option<String>,
    pub(crate) version: Option<TableVersion>,
    /// Whether they come from a `CREATE EXTERNAL TABLE` that stock DataFusion would take as well.
    pub(crate) is_plain_statement: bool,
}

impl PartitionedListingOptions {
    /// Options for files of `format`. With [`default`](Self::default), files named `.csv`, `.json`,
    /// `.jsonl` or `.ndjson` are read as such, and all others as Parquet.
    pub fn new(format: Arc<dyn FileFormat>) -> Self {
        Self {
            format: Some(format),
            ..Self::default()
        }
    }

    /// Reads only files whose names end so. By default every file is read that is not hidden, and
    /// is not named like an upload in progress, a backup or a README.
    pub fn with_file_extension(mut self, file_extension: impl Into<String>) -> Self {
        self.choice.extension = file_extension.into();
        self
    }

    /// Declares the columns of the files.
    ///
    /// A field that is named like a partition column gives that column its type instead.
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Declares the name and type of each directory level, outermost first.
    pub fn with_table_partition_cols(mut self, columns: Vec<(String, DataType)>) -> Self {
        let levels = columns
            .into_iter()
            .map(|(name, data_type)| (name, Some(data_type)));
        self.levels = Some(levels.collect());
        self
    }

    /// Declares the name of each directory level, outermost first, and not their types.
    pub fn with_table_partition_names(mut self, names: Vec<String>) -> Self {
        self.levels = Some(names.into_iter().map(|name| (name, None)).collect());
        self
    }

    /// Infers the schema from every file instead of three. This lists and opens the whole table.
    pub fn with_merge_schemas(mut self, merge_schemas: bool) -> Self {
        self.merge_schemas = merge_schemas;
        self
    }

    /// Leaves out files that lie outside the partition directories, instead of failing on them.
    pub fn with_skip_stray_files(mut self, skip_stray_files: bool) -> Self {
        self.choice.skip_stray_files = skip_stray_files;
        self
    }

    /// Reads every file of a Delta, Hudi, Iceberg, transactional Hive or Spark streaming table,
    /// instead of refusing it. Rows that such a table has replaced or deleted are then read too.
    pub fn with_ignore_table_format(mut self, ignore_table_format: bool) -> Self {
        self.choice.ignore_table_format = ignore_table_format;
        self
    }

    /// Takes text files as they stand: guesses no separator, drops no blank row, and suspects no
    /// row of being a title or a total.
    pub fn with_exact_text(mut self, exact_text: bool) -> Self {
        self.text.is_exact = exact_text;
        self
    }

    /// Leaves out each CSV or JSON record that cannot be read, and lists it in the table function `rejects()`.
    pub fn with_store_rejects(mut self, store_rejects: bool) -> Self {
        self.text.stores_rejects = store_rejects;
        self
    }

    /// Describes directories that are not named `key=value`, or lets keys name them without a
    /// listing.
    ///
    /// ```
    /// # use datafusion_dpp::PartitionedListingOptions;
    /// // For `acme/2024/03/05/09/events.parquet`.
    /// let options = PartitionedListingOptions::default()
    ///     .with_path_template("{account}/{day:%Y/%m/%d}/{hour:02}");
    /// ```
    pub fn with_path_template(mut self, template: impl Into<String>) -> Self {
        self.path_template = Some(template.into());
        self
    }

    /// Promises that partition columns are computed from stored ones, so that filters and joins on
    /// those prune too. A query may miss a row that lies in another directory than this says.
    ///
    /// ```
    /// # use datafusion_dpp::PartitionedListingOptions;
    /// let options = PartitionedListingOptions::default()
    ///     .with_derived_partitions("dt = CAST(event_time AS DATE), bucket = user_id % 64");
    /// ```
    pub fn with_derived_partitions(mut self, definitions: impl Into<String>) -> Self {
        self.derived_partitions = Some(definitions.into());
        self
    }

    /// Whether they ask for nothing that a table's own log would overrule.
    #[cfg(any(feature = "delta", feature = "iceberg"))]
    pub(crate) fn suit_a_table_format(&self) -> bool {
        use datafusion::datasource::file_format::parquet::ParquetFormat;
        self.format
            .as_ref()
            .is_none_or(|format| format.is::<ParquetFormat>())
            && self.schema.is_none()
            && self.levels.as_ref().is_none_or(Vec::is_empty)
            && self.path_template.is_none()
            && self.derived_partitions.is_none()
    }

    /// Reads a Delta or Iceberg table as it was at an earlier version. For any other table that is an error.
    ///
    /// ```
    /// # use datafusion_dpp::{PartitionedListingOptions, TableVersion};
    /// let options = PartitionedListingOptions::default().with_version(TableVersion::Number(3));
    /// ```
    pub fn with_version(mut self, version: TableVersion) -> Self {
        self.version = Some(version);
        self
    }
}
