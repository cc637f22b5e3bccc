//! Opens a table from a sample of it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::table_schema::TableSchema;

use super::estimate::{Estimate, Estimates};
use super::{Declaration, PartitionedListingOptions, PartitionedListingTable, declared, schema};
use crate::DppOptions;
use crate::exec::TableFiles;
use crate::layout::{
    Layout, Lister, ListingCache, Location, PartitionColumn, Sample, same_name, sample,
};

/// A first look at a location, enough to tell whether it is partitioned.
#[derive(Debug)]
pub(crate) struct Survey {
    options: PartitionedListingOptions,
    layout: Layout,
    sample: Sample,
}

impl Survey {
    pub(crate) async fn take(
        session: &dyn Session,
        url: &str,
        options: PartitionedListingOptions,
    ) -> Result<Self> {
        // Sampling needs only the number of declared levels; their types are settled after it.
        let levels = options.levels.iter().flatten();
        let layout = Layout {
            location: Location::parse(url)?,
            columns: levels
                .map(|(name, _)| PartitionColumn::inferred(name, &[]))
                .collect(),
            levels_declared: options.levels.is_some(),
            file_extension: options.file_extension.clone(),
            skip_stray_files: options.skip_stray_files,
        };
        let store = layout.location.store(session.runtime_env())?;
        let sample = sample(&layout, &Lister::new(store, &layout.location)).await?;
        Ok(Self {
            options,
            layout,
            sample,
        })
    }

    /// The keys of the directory levels that hold the sampled files.
    pub(crate) fn keys(&self) -> Vec<String> {
        self.sample.keys()
    }

    pub(crate) fn found_data(&self) -> bool {
        !self.sample.is_empty()
    }

    pub(crate) async fn into_table(
        mut self,
        session: &dyn Session,
    ) -> Result<PartitionedListingTable> {
        self.layout.columns = self.partition_columns(session)?;
        self.sample.check_fits(&self.layout)?;
        let format = self
            .options
            .format
            .clone()
            .unwrap_or_else(|| self.format_by_extension(session));
        let Self {
            options,
            layout,
            sample,
        } = self;

        let is_partition_column =
            |name: &str| layout.columns.iter().any(|c| same_name(&c.name, name));
        let without_partitions = |schema: &Schema| {
            let fields = schema
                .fields()
                .iter()
                .filter(|f| !is_partition_column(f.name()));
            Arc::new(Schema::new_with_metadata(
                fields.cloned().collect::<Vec<_>>(),
                schema.metadata().clone(),
            ))
        };
        let declared = options.schema.as_deref().map(without_partitions);
        let declared = declared.filter(|schema| !schema.fields().is_empty());
        let mut files = TableFiles {
            layout: Arc::new(layout.clone()),
            format,
            listings: Arc::new(ListingCache::new()),
            schema_inferred: declared.is_none(),
            header_names: vec![],
        };
        let file_schema = match declared {
            Some(declared) => {
                declared::check_json_keys(session, &files, &sample, &declared).await?;
                files.header_names =
                    declared::header_names(session, &files, &sample, &declared).await?;
                declared
            }
            None if sample.is_empty() => {
                layout.location.check_exists()?;
                return plan_err!(
                    "{} does not exist or has no data files, so its columns cannot be inferred. \
                     Check the location, or declare the schema",
                    layout.location
                );
            }
            None if options.merge_schemas => {
                without_partitions(&schema::of_every_file(session, &files).await?)
            }
            None => without_partitions(&schema::of_sample(session, &files, &sample).await?),
        };

        let estimate = Estimate::from_sample(session, &files, &file_schema, &sample).await?;
        let partition_fields: Vec<_> = layout.columns.iter().map(PartitionColumn::field).collect();
        Ok(PartitionedListingTable {
            schema: TableSchema::builder(file_schema)
                .with_table_partition_cols(partition_fields)
                .build(),
            estimates: Arc::new(Estimates::new(estimate)),
            files: Arc::new(files),
            declaration: Declaration::default(),
        })
    }

    fn partition_columns(&self, session: &dyn Session) -> Result<Vec<PartitionColumn>> {
        let config = session.config_options();
        let infer_types = DppOptions::of(config).infer_partition_types;
        let time_zone = config.execution.time_zone.as_deref();
        let found = || self.keys().into_iter().map(|key| (key, None)).collect();
        let levels = self.options.levels.clone().unwrap_or_else(found);

        let mut columns: Vec<PartitionColumn> = vec![];
        for (level, (name, data_type)) in levels.iter().enumerate() {
            if columns.iter().any(|column| same_name(&column.name, name)) {
                let location = &self.layout.location;
                return plan_err!("Two directory levels of {location} have the key '{name}'");
            }
            let mut fields = self
                .options
                .schema
                .iter()
                .flat_map(|schema| schema.fields());
            let mut column = match (data_type, fields.find(|f| same_name(f.name(), name))) {
                (Some(data_type), _) => PartitionColumn::declared(name, data_type, time_zone)?,
                (None, Some(field)) => {
                    PartitionColumn::declared(field.name(), field.data_type(), time_zone)?
                }
                (None, None) if infer_types => {
                    PartitionColumn::inferred(name, &self.sample.raw_values(level, name))
                }
                (None, None) => PartitionColumn::declared(name, &DataType::Utf8, None)?,
            };
            if let Some(spelling) = self.sample.spelling(level, name) {
                spelling.clone_into(&mut column.key);
            }
            columns.push(column);
        }
        Ok(columns)
    }

    fn format_by_extension(&self, session: &dyn Session) -> Arc<dyn FileFormat> {
        let files = self.sample.files();
        let name = files.first().and_then(|file| file.location.filename());
        let name = name.unwrap_or_default().to_lowercase();
        let compressions = [
            (".gz", FileCompressionType::GZIP),
            (".bz2", FileCompressionType::BZIP2),
            (".xz", FileCompressionType::XZ),
            (".zst", FileCompressionType::ZSTD),
        ];
        let (name, compression) = (compressions.into_iter())
            .find_map(|(suffix, compression)| Some((name.strip_suffix(suffix)?, compression)))
            .unwrap_or((&name, FileCompressionType::UNCOMPRESSED));
        let defaults = session.default_table_options();
        match name.rsplit_once('.').unwrap_or_default().1 {
            "csv" => Arc::new(
                CsvFormat::default()
                    .with_options(defaults.csv)
                    .with_file_compression_type(compression),
            ),
            "json" | "jsonl" | "ndjson" => Arc::new(
                JsonFormat::default()
                    .with_options(defaults.json)
                    .with_file_compression_type(compression),
            ),
            _ => Arc::new(ParquetFormat::default().with_options(defaults.parquet)),
        }
    }
}
