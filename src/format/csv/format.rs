//! CSV's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::csv::reader::Format as ArrowFormat;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::{ConfigOptions, CsvOptions};
use datafusion::common::{DataFusionError, Result, config_datafusion_err, exec_err, internal_err};
use datafusion::datasource::file_format::csv::{CsvFormat, CsvSink};
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use regex::Regex;

use super::decoder::CsvDecoder;
use super::header::{NO_COMMON_NAME, SampledNames, check_is_header, schema_of};
use super::rows::{RowOptions, Rows};
use crate::format::interface::{FileReader, Format, FormatKind, Samples};
use crate::format::pinned::PinnedFile;
use crate::format::schema::{find_field, merge};
use crate::format::text::{Lookalikes, TextReader, finish_inferred};
use crate::layout::same_name;

pub(in crate::format) const CSV: FormatKind = FormatKind {
    endings: &["csv", "tsv"],
    create: |defaults, compression| {
        let format = CsvFormat::default().with_options(defaults.csv);
        Arc::new(format.with_file_compression_type(compression))
    },
    file_sink: |sink| Some(sink.downcast_ref::<CsvSink>()?),
    unused_sink: |_| None,
    adopt: |stock| {
        Some(Box::new(Csv {
            options: stock.downcast_ref::<CsvFormat>()?.options().clone(),
            stock: Arc::clone(stock),
            decoder: None,
            has_plain_samples: true,
            is_partly_renamed: false,
        }))
    },
};

#[derive(Debug)]
struct Csv {
    stock: Arc<dyn FileFormat>,
    options: CsvOptions,
    /// Known once the columns are settled.
    decoder: Option<Arc<CsvDecoder>>,
    has_plain_samples: bool,
    is_partly_renamed: bool,
}

#[async_trait]
impl Format for Csv {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn settle_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        let by_default = samples.session.config_options().catalog.has_header;
        let mut csv = self.options.clone();
        csv.has_header.get_or_insert(by_default);
        let null_pattern = csv.null_regex.as_deref().map(Regex::new).transpose();
        let mut decoder = CsvDecoder {
            null_pattern: null_pattern.map_err(|error| {
                config_datafusion_err!("'format.null_regex' is invalid: {error}")
            })?,
            options: RowOptions {
                csv,
                text: samples.text,
                is_inferred: samples.declared.is_none(),
            },
            sampled_names: SampledNames::default(),
            lookalikes: Lookalikes::default(),
        };
        let schema = match &samples.declared {
            Some(declared) => {
                decoder.sampled_names = self.sampled_names(samples, declared, &decoder).await?;
                self.is_partly_renamed = decoder.sampled_names.is_partly_renamed(declared);
                declared.as_ref().clone()
            }
            None => {
                let (schema, lookalikes) = self.infer(samples, &decoder).await?;
                decoder.lookalikes = lookalikes;
                schema
            }
        };
        self.decoder = Some(Arc::new(decoder));
        Ok(schema)
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        match &self.decoder {
            Some(decoder) => TextReader::boxed(Arc::clone(decoder), config, context),
            None => internal_err!("A CSV table is read before its columns are settled"),
        }
    }

    fn is_text(&self) -> bool {
        true
    }

    fn obstacle_to_workers(&self, config: &ConfigOptions) -> Option<String> {
        let csv = &self.options;
        let by_default = config.catalog.newlines_in_values;
        let option = if csv.compression.is_compressed() {
            "compression"
        } else if csv.newlines_in_values.unwrap_or(by_default) {
            "newlines_in_values"
        } else if csv.terminator.is_some() {
            // Even a line feed, since by default a carriage return ends a record too.
            "terminator"
        } else if csv.null_regex.is_some() {
            "null_regex"
        } else {
            return (!self.has_plain_samples).then(|| "the way its files are saved".to_owned());
        };
        Some(format!("its option 'format.{option}'"))
    }

    fn obstacle_to_writing(&self) -> Option<String> {
        if self.options.terminator.is_some_and(|end| end != b'\n') {
            return Some("cannot write files with its option 'format.terminator'".to_owned());
        }
        self.is_partly_renamed.then(|| {
            "would write headers unlike those of its files. Declare the columns under the \
             headers' names"
                .to_owned()
        })
    }
}

impl Csv {
    async fn sampled_names(
        &mut self,
        samples: &Samples<'_>,
        declared: &Schema,
        decoder: &CsvDecoder,
    ) -> Result<SampledNames> {
        let has_header = decoder.options.csv.has_header == Some(true);
        let is_declared = |name: &&str| declared.fields().iter().any(|f| same_name(f.name(), name));
        let suits_table = |cells: &[&str]| match has_header {
            true => cells.iter().any(is_declared),
            false => cells.len() == declared.fields().len(),
        };
        let read = |file: Arc<PinnedFile>| async move {
            let rows = Rows::open(&file, None, &decoder.options, suits_table).await?;
            Ok((rows.header, rows.is_plain, file))
        };
        let (mut headers, mut files) = (vec![], vec![]);
        let take = |(header, is_plain, file): (Option<Vec<String>>, bool, Arc<PinnedFile>)| {
            self.has_plain_samples &= is_plain;
            if let Some(names) = header {
                headers.push(schema_of(&names));
                files.push(file);
            }
            Ok(())
        };
        samples.for_each(read, take).await?;
        let mut names = SampledNames::default();
        for (header, file) in headers.iter().zip(files) {
            let learnt = match decoder.options.goes_by_position(header, declared) {
                true => check_is_header(header, declared),
                false => names.learn(header, &headers, declared, &samples.partition_names),
            };
            learnt.map_err(|error| (samples.explain)(file.object(), error))?;
        }
        Ok(names)
    }

    async fn infer(
        &mut self,
        samples: &Samples<'_>,
        decoder: &CsvDecoder,
    ) -> Result<(Schema, Lookalikes)> {
        let has_header = decoder.options.csv.has_header == Some(true);
        let (mut merged, mut lookalikes) = (Schema::empty(), Lookalikes::default());
        let take = |(schema, found, is_plain): (Schema, Lookalikes, bool)| {
            let is_known = |name: &str| find_field(&merged, name, &schema).is_some();
            let is_empty = merged.fields().is_empty() || schema.fields().is_empty();
            if has_header && !is_empty && !schema.fields().iter().any(|f| is_known(f.name())) {
                return exec_err!("{NO_COMMON_NAME}");
            }
            self.has_plain_samples &= is_plain;
            lookalikes.merge(found);
            merge(&mut merged, &schema, Some(&DataType::Utf8))
        };
        samples
            .for_each(|file| infer_file(file, decoder), take)
            .await?;
        Ok((finish_inferred(&merged), lookalikes))
    }
}

/// Lets Arrow infer the types, from a tidy copy of the file's first rows.
async fn infer_file(
    file: Arc<PinnedFile>,
    decoder: &CsvDecoder,
) -> Result<(Schema, Lookalikes, bool)> {
    let most =
        (decoder.options.csv.schema_infer_max_rec).unwrap_or(DEFAULT_SCHEMA_INFER_MAX_RECORD);
    let mut rows = Rows::open(&file, None, &decoder.options, |_| false).await?;
    let mut table: Vec<Vec<String>> = vec![];
    // One row at least, to find a title above the header, or the width where there is no header.
    while table.len() < most.max(1) && rows.advance().await? {
        let cell = |at| {
            let cell = rows.cell(at)?;
            let cell = if rows.is_exact { &cell } else { cell.trim() };
            Ok(if decoder.is_null(cell) { "" } else { cell }.to_owned())
        };
        table.push(
            (0..rows.width.unwrap_or(0))
                .map(cell)
                .collect::<Result<_>>()?,
        );
    }
    let failed = |error: csv::Error| DataFusionError::External(error.into());
    let mut copy = csv::Writer::from_writer(vec![]);
    for record in rows.header.iter().chain(&table) {
        copy.write_record(record).map_err(failed)?;
    }
    copy.flush()?;
    let format = ArrowFormat::default().with_header(rows.header.is_some());
    let (schema, _) = format.infer_schema(copy.get_ref().as_slice(), Some(most))?;

    let mut lookalikes = Lookalikes::default();
    let mut fields = vec![];
    for (at, field) in schema.fields().iter().enumerate() {
        if !rows.is_exact && most > 0 {
            lookalikes.observe(field.name(), table.iter().map(|row| row[at].as_str()));
        }
        if at == 0 || rows.is_exact || !field.name().is_empty() {
            fields.push(Arc::clone(field));
        }
    }
    Ok((Schema::new(fields), lookalikes, rows.is_plain))
}
