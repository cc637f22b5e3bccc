//! JSON's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::common::config::{ConfigOptions, JsonOptions};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::file_format::json::{JsonFormat, JsonSink};
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use serde_json::Value;

use super::check::{Check, respelled};
use super::decoder::JsonDecoder;
use super::pieces::Pieces;
use crate::format::interface::{FileReader, Format, FormatKind, Samples};
use crate::format::pinned::PinnedFile;
use crate::format::schema::{merge, respelled_member};
use crate::format::text::{Lookalikes, TextReader, finish_inferred, is_engine_output};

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
            has_plain_samples: true,
        }))
    },
};

#[derive(Debug)]
struct Json {
    stock: Arc<dyn FileFormat>,
    options: JsonOptions,
    is_inferred: bool,
    lookalikes: Arc<Lookalikes>,
    has_plain_samples: bool,
}

#[async_trait]
impl Format for Json {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn settle_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        let most = (self.options.schema_infer_max_rec).unwrap_or(DEFAULT_SCHEMA_INFER_MAX_RECORD);
        self.is_inferred = samples.declared.is_none();
        let is_exact = samples.text.is_exact || !self.is_inferred;
        let mut columns = samples
            .declared
            .as_deref()
            .cloned()
            .unwrap_or(Schema::empty());
        let mut lookalikes = Lookalikes::default();
        let take = |(schema, found, is_plain): (Schema, Lookalikes, bool)| {
            let [wanted, stored] =
                [&columns, &schema].map(|s| DataType::Struct(s.fields().clone()));
            if let Some((name, key)) = respelled_member(&wanted, &stored) {
                return exec_err!("{}", respelled(name, key));
            }
            self.has_plain_samples &= is_plain;
            lookalikes.merge(found);
            match self.is_inferred {
                true => merge(&mut columns, &schema, None),
                false => Ok(()),
            }
        };
        samples
            .for_each(|file| infer_file(file, most, is_exact), take)
            .await?;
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
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let decoder = JsonDecoder {
            is_inferred: self.is_inferred,
            lookalikes: Arc::clone(&self.lookalikes),
        };
        TextReader::boxed(decoder, config, context)
    }

    fn is_text(&self) -> bool {
        true
    }

    fn obstacle_to_workers(&self, _config: &ConfigOptions) -> Option<String> {
        let obstacle = if self.options.compression.is_compressed() {
            Some("its option 'format.compression'")
        } else if !self.options.newline_delimited {
            Some("its option 'format.newline_delimited'")
        } else {
            (!self.has_plain_samples).then_some("the way its files are saved")
        };
        obstacle.map(str::to_owned)
    }

    fn obstacle_to_writing(&self) -> Option<String> {
        (!self.options.newline_delimited)
            .then(|| "cannot write files with its option 'format.newline_delimited'".to_owned())
    }
}

async fn infer_file(
    file: Arc<PinnedFile>,
    most: usize,
    is_exact: bool,
) -> Result<(Schema, Lookalikes, bool)> {
    let mut pieces = Pieces::open(&file, None).await?;
    let syntax = Check::of_records(&Fields::empty(), &|_| false, false);
    let mut records: Vec<Value> = vec![];
    while records.len() < most
        && let Some(piece) = pieces.next(&syntax).await?
    {
        let values = serde_json::Deserializer::from_slice(&piece).into_iter();
        for record in values.take(most - records.len()) {
            records.push(record.map_err(|error| {
                let cause = DataFusionError::External(error.into());
                cause.context("A text is not UTF-8, or a value is too large or too deeply nested")
            })?);
        }
    }
    let schema = infer_json_schema_from_iterator(records.iter().map(Ok))?;

    let mut lookalikes = Lookalikes::default();
    if !is_exact && !is_engine_output(file.object()) {
        check_one_spelling(&schema, &records)?;
        for name in schema.fields().iter().map(|field| field.name()) {
            lookalikes.observe(name, records.iter().filter_map(|r| r.get(name)?.as_str()));
        }
    }
    Ok((schema, lookalikes, pieces.is_plain))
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
