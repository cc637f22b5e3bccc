//! CSV's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::config::{ConfigOptions, CsvOptions};
use datafusion::common::{Result, config_datafusion_err, exec_err, internal_err};
use datafusion::datasource::file_format::csv::{CsvFormat, CsvSink};
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use regex::Regex;

use super::copy::copy;
use super::decoder::{Cells, CsvDecoder};
use super::header::{NO_COMMON_NAME, SampledNames, schema_of};
use super::rows::{RowOptions, Rows};
use super::top::SEPARATORS;
use crate::format::copy::{FileCopy, Removed};
use crate::format::interface::{FileReader, Format, FormatKind, Samples, Wanted};
use crate::format::text::{Guesses, TextReader, infer_type};
use crate::io::PinnedFile;
use crate::keys::value_type;
use crate::names::same_name;
use datafusion::datasource::table_schema::TableSchema;
use std::sync::atomic::Ordering::Relaxed;

pub(in crate::format) const CSV: FormatKind = FormatKind {
    endings: &["csv", "tsv"],
    create: |defaults, compression| {
        let format = CsvFormat::default().with_options(defaults.csv);
        Arc::new(format.with_file_compression_type(compression))
    },
    file_sink: |sink| Some(sink.downcast_ref::<CsvSink>()?),
    typed_sink: |_, _| None,
    adopt: |stock| {
        Some(Box::new(Csv {
            options: stock.downcast_ref::<CsvFormat>()?.options().clone(),
            stock: Arc::clone(stock),
            decoder: None,
            is_partly_renamed: false,
            sampled_separator: None,
        }))
    },
};

#[derive(Debug)]
struct Csv {
    stock: Arc<dyn FileFormat>,
    options: CsvOptions,
    /// Known once the columns are resolved.
    decoder: Option<Arc<CsvDecoder>>,
    is_partly_renamed: bool,
    /// The samples' separator, if it is not that of the options and a header can tell it.
    sampled_separator: Option<u8>,
}

#[async_trait]
impl Format for Csv {
    fn stock(&self) -> &Arc<dyn FileFormat> {
        &self.stock
    }

    async fn resolve_columns(&mut self, samples: &Samples<'_>) -> Result<Schema> {
        let by_default = samples.session.config_options().catalog.has_header;
        let mut csv = self.options.clone();
        csv.has_header.get_or_insert(by_default);
        let null_pattern = csv.null_regex.as_deref().map(Regex::new).transpose();
        let mut decoder = CsvDecoder {
            null: null_pattern.map_err(|error| {
                config_datafusion_err!("'format.null_regex' is invalid: {error}")
            })?,
            options: RowOptions {
                csv,
                text: samples.text,
                is_inferred: samples.declared.is_none(),
                is_header_known: self.options.has_header.is_some(),
                found_separator: Arc::default(),
            },
            sampled_names: SampledNames::default(),
            guesses: Guesses::default(),
            bin: samples.reject_bin(),
        };
        let schema = match &samples.declared {
            Some(declared) => {
                decoder.sampled_names = sampled_names(samples, declared, &decoder).await?;
                self.is_partly_renamed = decoder.sampled_names.is_partly_renamed(declared);
                declared.as_ref().clone()
            }
            None => {
                decoder.guesses = infer(samples, &decoder).await?;
                decoder.guesses.finish()
            }
        };
        let mut names = schema
            .fields()
            .iter()
            .flat_map(|field| field.name().bytes());
        let is_told_by_header =
            decoder.options.csv.has_header == Some(true) && !names.any(|c| SEPARATORS.contains(&c));
        let found = decoder.options.found_separator.load(Relaxed);
        self.sampled_separator =
            (is_told_by_header && SEPARATORS.contains(&found)).then_some(found);
        self.decoder = Some(Arc::new(decoder));
        Ok(schema)
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        wanted: Wanted,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        match &self.decoder {
            Some(decoder) => TextReader::boxed(Arc::clone(decoder), config, wanted, context),
            None => internal_err!("A CSV table is read before its columns are resolved"),
        }
    }

    fn blank_columns(&self) -> &[String] {
        self.decoder.as_ref().map_or(&[], |csv| &csv.guesses.blank)
    }

    fn option_that_workers_lose(&self, config: &ConfigOptions) -> Option<&'static str> {
        let csv = &self.options;
        let by_default = config.catalog.newlines_in_values;
        let option = if csv.compression.is_compressed() {
            "compression"
        } else if csv.newlines_in_values.unwrap_or(by_default) {
            "newlines_in_values"
        } else if self.decoder.as_ref().is_some_and(|csv| csv.bin.is_some()) {
            "store_rejects"
        } else if csv.null_regex.is_some() {
            "null_regex"
        } else {
            return None;
        };
        Some(option)
    }

    fn for_writing(&self) -> Arc<dyn FileFormat> {
        match self.sampled_separator {
            Some(separator) => Arc::new(
                CsvFormat::default()
                    .with_options(self.options.clone())
                    .with_delimiter(separator),
            ),
            None => Arc::clone(&self.stock),
        }
    }

    fn has_spellings(&self) -> bool {
        true
    }

    async fn copy(
        &self,
        file: &Arc<PinnedFile>,
        table: &TableSchema,
        removed: Removed,
    ) -> Result<FileCopy> {
        match &self.decoder {
            Some(decoder) => copy(decoder, file, table.file_schema(), removed).await,
            None => internal_err!("A CSV table is rewritten before its columns are resolved"),
        }
    }

    /// The writer does not quote a cell that would begin a comment, and may escape otherwise than the reader undoes.
    fn check_writable(&self, rows: &RecordBatch) -> Result<()> {
        let csv = &self.options;
        let escape = csv.escape.filter(|escape| *escape != csv.quote);
        let lacks_escape = csv.double_quote == Some(false) && escape.is_none();
        let null = self.decoder.as_ref().and_then(|csv| csv.null.as_ref());
        for (at, column) in rows.columns().iter().enumerate() {
            let comment = csv.comment.filter(|_| at == 0);
            if !value_type(column.data_type()).is_string() {
                continue;
            }
            for cell in cast(column, &DataType::Utf8View)?
                .as_string_view()
                .iter()
                .flatten()
            {
                let option = match cell.as_bytes() {
                    [] => {
                        let name = rows.schema_ref().field(at).name();
                        return exec_err!(
                            "An empty text in '{name}' would read back from CSV as NULL. If that is fine, write nullif(…, '')"
                        );
                    }
                    [first, ..] if Some(*first) == comment => "comment",
                    bytes if escape.is_some_and(|escape| bytes.contains(&escape)) => "escape",
                    bytes
                        if lacks_escape
                            && (bytes.contains(&csv.quote) || bytes.contains(&b'\\')) =>
                    {
                        "double_quote"
                    }
                    _ if null.is_some_and(|null| null.is_match(cell)) => "null_regex",
                    _ => continue,
                };
                return exec_err!(
                    "The text '{cell}' would not read back under the table's 'format.{option}'"
                );
            }
        }
        Ok(())
    }

    fn obstacle_to_writing(&self) -> Option<String> {
        if self.decoder.as_ref().is_some_and(|csv| csv.bin.is_some()) {
            return Some("cannot change a table that sets records aside".to_owned());
        }
        if self.options.terminator.is_some_and(|end| end != b'\n') {
            return Some("cannot write files with its option 'format.terminator'".to_owned());
        }
        let csv = &self.options;
        let null = self.decoder.as_ref().and_then(|csv| csv.null.as_ref());
        let is_null =
            |text: &String| text.is_empty() || null.is_some_and(|null| null.is_match(text));
        if !csv.null_value.as_ref().is_none_or(is_null) {
            return Some(
                "would read its 'format.null_value' as text. Set 'format.null_regex' too"
                    .to_owned(),
            );
        }
        let forms = [
            &csv.date_format,
            &csv.datetime_format,
            &csv.timestamp_format,
            &csv.timestamp_tz_format,
            &csv.time_format,
        ];
        if forms.iter().any(|form| form.is_some()) {
            return Some("could not read times that it writes in a format of their own".to_owned());
        }
        self.is_partly_renamed.then(|| {
            "would write headers unlike those of its files. Declare the columns under the \
             headers' names"
                .to_owned()
        })
    }
}

async fn sampled_names(
    samples: &Samples<'_>,
    declared: &Schema,
    decoder: &CsvDecoder,
) -> Result<SampledNames> {
    let is_declared = |name: &String| declared.fields().iter().any(|f| same_name(f.name(), name));
    let read = |file: Arc<PinnedFile>| async move {
        let suits_table = |cells: &[String]| cells.iter().any(is_declared);
        let rows = Rows::open(&file, None, &decoder.options, suits_table).await?;
        Ok(rows.header.map(|names| (schema_of(&names), file)))
    };
    let (mut found, mut names) = (vec![], SampledNames::default());
    let take = |header: Option<_>| {
        found.extend(header);
        Ok(())
    };
    samples.for_each(read, take).await?;
    let (headers, files): (Vec<_>, Vec<Arc<PinnedFile>>) = found.into_iter().unzip();
    for (header, file) in headers.iter().zip(files) {
        if !decoder.options.goes_by_position(header, declared) {
            let learnt = names.learn(header, &headers, declared, &samples.partition_names);
            learnt.map_err(|error| (samples.explain)(file.object(), error))?;
        }
    }
    Ok(names)
}

async fn infer(samples: &Samples<'_>, decoder: &CsvDecoder) -> Result<Guesses> {
    let (csv, mut merged) = (&decoder.options.csv, Guesses::default());
    let read = |file: Arc<PinnedFile>| {
        let most = samples.records_to_read(&file, csv.schema_infer_max_rec);
        infer_file(file, most, decoder)
    };
    let take = |found: Guesses| {
        let (known, names) = (Schema::new(merged.columns.clone()), &found.columns);
        let is_new = |f: &FieldRef| !known.fields().iter().any(|k| same_name(k.name(), f.name()));
        if !known.fields().is_empty() && !names.is_empty() && names.iter().all(is_new) {
            return exec_err!("{NO_COMMON_NAME}");
        }
        merged.merge(found, Some(&DataType::Utf8))
    };
    samples.for_each(read, take).await?;
    Ok(merged)
}

async fn infer_file(file: Arc<PinnedFile>, mut most: usize, csv: &CsvDecoder) -> Result<Guesses> {
    let mut rows = Rows::open(&file, None, &csv.options, |_| false).await?;
    let mut names = rows.header.clone().unwrap_or_default();
    if rows.header.is_none() && rows.advance().await? {
        names.extend((1..=rows.width.unwrap_or(0)).map(|n| format!("column_{n}")));
        rows = Rows::open(&file, None, &csv.options, |_| false).await?;
    }
    let places = Vec::from_iter((0..names.len()).map(Some));
    let mut merged = Guesses::default();
    loop {
        let wanted = most.min(DEFAULT_SCHEMA_INFER_MAX_RECORD);
        let Cells { columns, lines, .. } = csv
            .next_cells((&mut rows, &file), &places, wanted, false)
            .await?;
        let mut fields = vec![];
        for (at, (name, cells)) in names.iter().zip(&columns).enumerate() {
            merged.observe(name, cells.iter().flatten().filter(|_| !rows.is_exact));
            // To infer from no rows is how DataFusion asks for text.
            let data_type = (most > 0).then(|| infer_type(cells, rows.is_exact));
            let field = Field::new(name, data_type.unwrap_or(Ok(DataType::Utf8))?, true);
            fields.extend((at == 0 || rows.is_exact || !name.is_empty()).then_some(field));
        }
        merged.add(&Schema::new(fields), Some(&DataType::Utf8))?;
        most -= lines.len();
        if most == 0 || lines.is_empty() {
            return Ok(merged);
        }
    }
}
