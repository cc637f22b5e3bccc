//! JSON's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::common::config::{ConfigOptions, JsonOptions};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::json::{JsonFormat, JsonSink};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use serde_json::Value;

use super::check::{Check, respelled};
use super::decoder::JsonDecoder;
use super::pieces::Pieces;
use crate::format::interface::{FileReader, Format, FormatKind, Samples};
use crate::format::pinned::PinnedFile;
use crate::format::schema::{blank_columns, merge, respelled_member};
use crate::format::text::{Author, Lookalikes, TextReader, finish_inferred};

pub(in crate::format) const JSON: FormatKind = FormatKind {
    endings: &["json", "jsonl", "ndjson"],
    create: |defaults, compression| {
        let format = JsonFormat::default().with_options(defaults.json);
        Arc::new(format.with_file_compression_type(compression))
    },
    file_sink: |sink| Some(sink.downcast_ref::<JsonSink>()?),
    unused_sink: |_| None,
    adopt: |stock| {
        Some(Box::new(Json {
            options: stock.downcast_ref::<JsonFormat>()?.options().clone(),
            stock: Arc::clone(stock),
            is_inferred: false,
            lookalikes: Arc::default(),
            blank_columns: vec![],
        }))
    },
};

#[derive(Debug)]
struct Json {
    stock: Arc<dyn FileFormat>,
    options: JsonOptions,
    is_inferred: bool,
    lookalikes: Arc<Lookalikes>,
    blank_columns: Vec<String>,
}

#[async_trait]
impl Format for Json {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn settle_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        self.is_inferred = samples.declared.is_none();
        let is_exact = samples.text.is_exact || !self.is_inferred;
        let mut columns = samples
            .declared
            .as_deref()
            .cloned()
            .unwrap_or(Schema::empty());
        let mut lookalikes = Lookalikes::default();
        let take = |(schema, found): (Schema, Lookalikes)| {
            let [wanted, stored] =
                [&columns, &schema].map(|s| DataType::Struct(s.fields().clone()));
            if let Some((name, key)) = respelled_member(&wanted, &stored) {
                return exec_err!("{}", respelled(name, key));
            }
            lookalikes.merge(found);
            match self.is_inferred {
                true => merge(&mut columns, &schema, None),
                false => Ok(()),
            }
        };
        let read = |file: Arc<PinnedFile>| {
            let most = samples.records_to_read(&file, self.options.schema_infer_max_rec);
            infer_file(file, most, is_exact)
        };
        samples.for_each(read, take).await?;
        self.blank_columns = blank_columns(&columns);
        self.lookalikes = Arc::new(lookalikes);
        Ok(if self.is_inferred {
            finish_inferred(&columns)
        } else {
            columns
        })
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        takes_every_column: bool,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let decoder = JsonDecoder {
            is_inferred: self.is_inferred,
            lookalikes: Arc::clone(&self.lookalikes),
        };
        TextReader::boxed(decoder, config, takes_every_column, context)
    }

    fn blank_columns(&self) -> &[String] {
        &self.blank_columns
    }

    fn obstacle_to_workers(&self, _config: &ConfigOptions) -> Option<String> {
        let option = match self.options.compression.is_compressed() {
            true => Some("compression"),
            false => (!self.options.newline_delimited).then_some("newline_delimited"),
        };
        option.map(|name| format!("its option 'format.{name}'"))
    }

    fn obstacle_to_writing(&self) -> Option<String> {
        (!self.options.newline_delimited)
            .then(|| "cannot write files with its option 'format.newline_delimited'".to_owned())
    }
}

async fn infer_file(
    file: Arc<PinnedFile>,
    mut most: usize,
    is_exact: bool,
) -> Result<(Schema, Lookalikes)> {
    let mut pieces = Pieces::open(&file, None).await?;
    let (mut merged, mut lookalikes) = (Schema::empty(), Lookalikes::default());
    while most > 0
        && let Some(piece) = pieces.next(&Check::default()).await?
    {
        let records = serde_json::Deserializer::from_slice(&piece).into_iter();
        let records: Vec<Value> =
            records
                .take(most)
                .collect::<Result<_, _>>()
                .map_err(|error| {
                    let cause = DataFusionError::External(error.into());
                    cause.context(
                        "A text is not UTF-8, or a value is too large or too deeply nested",
                    )
                })?;
        most -= records.len();
        let schema = infer_json_schema_from_iterator(records.iter().map(Ok))?;
        if !is_exact && Author::of(file.object()) < Author::Engine {
            check_one_spelling(&schema, &records)?;
            for name in schema.fields().iter().map(|field| field.name()) {
                lookalikes.observe(name, records.iter().filter_map(|r| r.get(name)?.as_str()));
            }
        }
        merge(&mut merged, &schema, Some(&DataType::Utf8))?;
    }
    Ok((merged, lookalikes))
}

/// Keys that differ only in case are two columns if some record has both, and else a slip.
fn check_one_spelling(schema: &Schema, records: &[Value]) -> Result<()> {
    let mut names: Vec<_> = schema.fields().iter().map(|f| f.name()).collect();
    names.sort_by_cached_key(|name| name.to_lowercase());
    for pair in names.windows(2) {
        let has_both = |record: &Value| pair.iter().all(|key| record.get(key).is_some());
        if pair[0].to_lowercase() == pair[1].to_lowercase() && !records.iter().any(has_both) {
            return exec_err!("{}", respelled(pair[0], pair[1]));
        }
    }
    Ok(())
}
