//! What a user can declare about a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::datasource::file_format::FileFormat;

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
    pub(super) file_extension: String,
    pub(super) schema: Option<SchemaRef>,
    /// Each level's name, with its type if that is declared too.
    pub(super) levels: Option<Vec<(String, Option<DataType>)>>,
    pub(super) merge_schemas: bool,
    pub(super) skip_stray_files: bool,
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

    /// Reads only files whose names end so. By default every file that is not hidden is read.
    pub fn with_file_extension(mut self, file_extension: impl Into<String>) -> Self {
        self.file_extension = file_extension.into();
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
        self.skip_stray_files = skip_stray_files;
        self
    }
}
