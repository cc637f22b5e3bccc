//! Reads a CSV file's columns by the names in its header, where DataFusion goes by position.

use std::sync::Arc;

use datafusion::arrow::csv::reader::Format;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::config::CsvOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err, internal_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, Literal};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};

use super::{DeferredScan, find_field};

/// How much of a file is fetched to find its header.
const HEADER_BYTES: u64 = 1 << 20;

pub(crate) const NO_COMMON_HEADER: &str = "The file's first line names none of the table's \
    columns. If the files have no headers, set the table option 'format.has_header' to false";

pub(super) struct CsvHeaders {
    options: CsvOptions,
    schema_inferred: bool,
    sampled_names: Vec<Option<String>>,
}

impl CsvHeaders {
    /// `None` unless the scan reads CSV files that have headers.
    pub(super) fn of(scan: &DeferredScan) -> Option<Self> {
        let format = scan.table.format.downcast_ref::<CsvFormat>()?;
        let source = scan.template.file_source.downcast_ref::<CsvSource>()?;
        source.has_header().then(|| Self {
            options: (format.options().clone())
                .with_has_header(true)
                .with_newlines_in_values(source.newlines_in_values()),
            schema_inferred: scan.table.schema_inferred,
            sampled_names: scan.table.header_names.clone(),
        })
    }

    /// A scan like `config` for this file's columns, or `None` if `config` suits it as it is.
    pub(super) async fn config_for(
        &self,
        file: &PartitionedFile,
        config: &FileScanConfig,
        store: &Arc<dyn ObjectStore>,
    ) -> Result<Option<FileScanConfig>> {
        let header = self.read_header(file, config, store).await?;
        let table = config.file_source.table_schema();
        let (file_schema, all) = (table.file_schema(), table.table_schema());
        let place_of = |name: &str| find_field(&header, name, all).map(|(at, _)| at);
        let by_own_name: Vec<_> = all.fields().iter().map(|f| place_of(f.name())).collect();
        // Where each of the table's columns is in this file.
        let found: Vec<_> = (by_own_name.iter().enumerate())
            .map(|(at, place)| place.or_else(|| place_of(self.sampled_name(at)?)))
            .collect();
        let width = file_schema.fields().len();
        let same_width = header.fields().len() == width;
        let none_moved = found
            .iter()
            .enumerate()
            .all(|(at, place)| place.is_none_or(|p| p == at));
        let all_found = found[..width].iter().all(Option::is_some);
        let none_found = found[..width].iter().all(Option::is_none);
        let in_place = same_width && none_moved;
        let may_be_renamed =
            in_place && !self.schema_inferred && found[width..].iter().all(Option::is_none);
        // A declared schema may give every column a new name, and then position is all there is.
        let all_renamed = may_be_renamed && by_own_name.iter().all(Option::is_none);
        if header.fields().is_empty() || (in_place && all_found) || all_renamed {
            return Ok(None);
        }
        let is_unsampled = |at: &usize| found[*at].is_none() && self.sampled_name(*at).is_none();
        if may_be_renamed && let Some(at) = (0..width).find(is_unsampled) {
            return exec_err!(
                "The file has column '{}' where the table has '{}'. Declare it under the header's \
                 name, or declare both",
                header.field(at).name(),
                file_schema.field(at).name()
            );
        }
        if none_found {
            return exec_err!("{NO_COMMON_HEADER}");
        }

        let fields = (0..header.fields().len()).map(|at| {
            match found[..width].iter().position(|place| *place == Some(at)) {
                Some(column) => file_schema.field(column).clone(),
                None => Field::new(format!("unread column {at}"), DataType::Utf8, true),
            }
        });
        let own = TableSchema::builder(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
            .with_table_partition_cols(table.table_partition_cols().clone())
            .build();
        let relocate = |expr: PhysicalExprRef| {
            let Some(column) = expr.downcast_ref::<Column>() else {
                return Ok(Transformed::no(expr));
            };
            let index = column.index();
            let place = match index.checked_sub(width) {
                Some(level) => Some(header.fields().len() + level),
                None => found[index],
            };
            let moved: PhysicalExprRef = match place {
                Some(at) => Arc::new(Column::new(column.name(), at)),
                None => Arc::new(Literal::new(ScalarValue::try_new_null(
                    all.field(index).data_type(),
                )?)),
            };
            Ok(Transformed::yes(moved))
        };
        let source = CsvSource::new(own).with_csv_options(self.options.clone());
        let projected = match config.file_source.projection().cloned() {
            Some(projection) => {
                let projection = projection.try_map_exprs(|e| e.transform_up(relocate).data())?;
                source.try_pushdown_projection(&projection)?
            }
            None => None,
        };
        let Some(file_source) = projected else {
            return internal_err!("A CSV scan must take a projection");
        };
        let mut config = config.clone();
        config.file_source = file_source;
        Ok(Some(config))
    }

    fn sampled_name(&self, column: usize) -> Option<&str> {
        self.sampled_names.get(column)?.as_deref()
    }

    async fn read_header(
        &self,
        file: &PartitionedFile,
        config: &FileScanConfig,
        store: &Arc<dyn ObjectStore>,
    ) -> Result<Schema> {
        let compression = config.file_compression_type;
        let mut start = vec![];
        if compression.is_compressed() {
            let bytes = store.get(file.path()).await?.into_stream();
            let mut text =
                compression.convert_stream(bytes.map_err(DataFusionError::from).boxed())?;
            while (start.len() as u64) < HEADER_BYTES
                && let Some(chunk) = text.try_next().await?
            {
                start.extend_from_slice(&chunk);
            }
        } else {
            let end = file.object_meta.size.min(HEADER_BYTES);
            start = store.get_range(file.path(), 0..end).await?.into();
        }
        let options = &self.options;
        let mut format = Format::default()
            .with_header(true)
            .with_delimiter(options.delimiter)
            .with_quote(options.quote);
        if let Some(escape) = options.escape {
            format = format.with_escape(escape);
        }
        if let Some(terminator) = options.terminator {
            format = format.with_terminator(terminator);
        }
        if let Some(comment) = options.comment {
            format = format.with_comment(comment);
        }
        Ok(format.infer_schema(start.as_slice(), Some(0))?.0)
    }
}
