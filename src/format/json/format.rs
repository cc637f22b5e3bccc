//! JSON's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::common::config::{ConfigOptions, JsonOptions};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::json::{JsonFormat, JsonSink};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use serde_json::Value;

use super::check::{Check, respelled};
use super::copy::copy;
use super::decoder::JsonDecoder;
use super::hive_keys::HiveKeys;
use super::pieces::Pieces;
use super::sieve::Sieve;
use crate::format::copy::{FileCopy, Removed};
use crate::format::interface::{FileReader, Format, FormatKind, Samples, Wanted};
use crate::format::rejects::RejectBin;
use crate::format::schema::respelled_member;
use crate::format::text::{Author, Guesses, TextReader};
use crate::io::PinnedFile;
use datafusion::datasource::table_schema::TableSchema;

pub(in crate::format) const JSON: FormatKind = FormatKind {
    endings: &["json", "jsonl", "ndjson"],
    create: |defaults, compression| {
        let format = JsonFormat::default().with_options(defaults.json);
        Arc::new(format.with_file_compression_type(compression))
    },
    file_sink: |sink| Some(sink.downcast_ref::<JsonSink>()?),
    typed_sink: |_, _| None,
    adopt: |stock| {
        Some(Box::new(Json {
            options: stock.downcast_ref::<JsonFormat>()?.options().clone(),
            stock: Arc::clone(stock),
            is_inferred: false,
            guesses: Arc::default(),
            hive_keys: None,
            bin: None,
        }))
    },
};

#[derive(Debug)]
struct Json {
    stock: Arc<dyn FileFormat>,
    options: JsonOptions,
    is_inferred: bool,
    guesses: Arc<Guesses>,
    hive_keys: Option<Arc<HiveKeys>>,
    bin: Option<RejectBin>,
}

/// The JSON of a Hive table, whose columns are declared.
#[cfg(feature = "catalogs")]
pub(in crate::format) fn hive_json(keys: Arc<HiveKeys>) -> Box<dyn Format> {
    Box::new(Json {
        stock: Arc::new(JsonFormat::default()),
        options: JsonOptions::default(),
        is_inferred: false,
        guesses: Arc::default(),
        hive_keys: Some(keys),
        bin: None,
    })
}

#[async_trait]
impl Format for Json {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn resolve_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        self.is_inferred = samples.declared.is_none();
        self.bin = samples.reject_bin();
        let is_exact = samples.text.is_exact || !self.is_inferred;
        let (declared, mut merged) = (samples.declared.as_deref(), Guesses::default());
        let take = |found: Guesses| {
            let known = declared.map_or(&merged.columns, Schema::fields);
            let [wanted, stored] = [known, &found.columns].map(|all| DataType::Struct(all.clone()));
            match respelled_member(&wanted, &stored) {
                Some((name, key)) => exec_err!("{}", respelled(name, key)),
                None if declared.is_some() => Ok(()),
                None => merged.merge(found, None),
            }
        };
        let read = |file: Arc<PinnedFile>| {
            let most = samples.records_to_read(&file, self.options.schema_infer_max_rec);
            infer_file(file, most, is_exact, self.bin.clone())
        };
        samples.for_each(read, take).await?;
        let columns = declared.cloned().unwrap_or_else(|| merged.finish());
        self.guesses = Arc::new(merged);
        Ok(columns)
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        wanted: Wanted,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let decoder = JsonDecoder {
            is_inferred: self.is_inferred,
            guesses: Arc::clone(&self.guesses),
            hive_keys: self.hive_keys.clone(),
            bin: self.bin.clone(),
        };
        TextReader::boxed(decoder, config, wanted, context)
    }

    fn blank_columns(&self) -> &[String] {
        &self.guesses.blank
    }

    fn option_that_workers_lose(&self, _config: &ConfigOptions) -> Option<&'static str> {
        match self.options.compression.is_compressed() {
            true => Some("compression"),
            false if self.bin.is_some() => Some("store_rejects"),
            false => (!self.options.newline_delimited).then_some("newline_delimited"),
        }
    }

    async fn copy(
        &self,
        file: &Arc<PinnedFile>,
        _table: &TableSchema,
        removed: Removed,
    ) -> Result<FileCopy> {
        copy(file, removed).await
    }

    fn obstacle_to_writing(&self) -> Option<String> {
        if self.bin.is_some() {
            return Some("cannot change a table that sets records aside".to_owned());
        }
        (!self.options.newline_delimited)
            .then(|| "cannot write files with its option 'format.newline_delimited'".to_owned())
    }
}

async fn infer_file(
    file: Arc<PinnedFile>,
    mut most: usize,
    is_exact: bool,
    bin: Option<RejectBin>,
) -> Result<Guesses> {
    let mut pieces = match bin {
        Some(bin) => {
            Pieces::sifted(Sieve {
                bin,
                file: Arc::clone(&file),
                columns: None,
            })
            .await?
        }
        None => Pieces::open(&file, None, false).await?,
    };
    let mut merged = Guesses::default();
    while most > 0
        && let Some(piece) = pieces.next(&Check::default()).await?
    {
        let records = serde_json::Deserializer::from_slice(&piece).into_iter();
        let records: Result<Vec<Value>, _> = records.take(most).collect();
        let records =
            records.map_err(|error| exec_datafusion_err!("Invalid JSON or UTF-8: {error}"))?;
        most -= records.len();
        let schema = infer_json_schema_from_iterator(records.iter().map(Ok))?;
        if !is_exact && Author::of(file.object()) < Author::Engine {
            check_one_spelling(&schema, &records)?;
            for name in schema.fields().iter().map(|field| field.name()) {
                merged.observe(name, records.iter().filter_map(|r| r.get(name)?.as_str()));
            }
        }
        merged.add(&schema, Some(&DataType::Utf8))?;
    }
    Ok(merged)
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
