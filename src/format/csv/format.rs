//! CSV's side of [`Format`]: its columns, and the options that others cannot honour.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::csv::reader::Format as ArrowFormat;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::{ConfigOptions, CsvOptions};
use datafusion::common::{Result, config_datafusion_err, exec_err, internal_err};
use datafusion::datasource::file_format::csv::{CsvFormat, CsvSink};
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::TaskContext;
use regex::Regex;

use super::decoder::CsvDecoder;
use super::header::{NO_COMMON_NAME, SampledNames, schema_of};
use super::rows::{RowOptions, Rows};
use crate::format::interface::{FileReader, Format, FormatKind, Samples};
use crate::format::pinned::PinnedFile;
use crate::format::schema::{blank_columns, find_field, merge};
use crate::format::text::{
    Lookalikes, TextReader, finish_inferred, has_leading_zero, respelled_date,
};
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
                is_header_known: self.options.has_header.is_some(),
            },
            sampled_names: SampledNames::default(),
            lookalikes: Lookalikes::default(),
            blank_columns: vec![],
        };
        let schema = match &samples.declared {
            Some(declared) => {
                decoder.sampled_names = sampled_names(samples, declared, &decoder).await?;
                self.is_partly_renamed = decoder.sampled_names.is_partly_renamed(declared);
                declared.as_ref().clone()
            }
            None => {
                let (schema, lookalikes) = infer(samples, &decoder).await?;
                (decoder.lookalikes, decoder.blank_columns) = (lookalikes, blank_columns(&schema));
                finish_inferred(&schema)
            }
        };
        self.decoder = Some(Arc::new(decoder));
        Ok(schema)
    }

    fn reader(
        &self,
        config: &FileScanConfig,
        takes_every_column: bool,
        _partition: usize,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        match &self.decoder {
            Some(decoder) => {
                TextReader::boxed(Arc::clone(decoder), config, takes_every_column, context)
            }
            None => internal_err!("A CSV table is read before its columns are settled"),
        }
    }

    fn blank_columns(&self) -> &[String] {
        self.decoder.as_ref().map_or(&[], |csv| &csv.blank_columns)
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
            return None;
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

async fn sampled_names(
    samples: &Samples<'_>,
    declared: &Schema,
    decoder: &CsvDecoder,
) -> Result<SampledNames> {
    let is_declared = |name: &&str| declared.fields().iter().any(|f| same_name(f.name(), name));
    let read = |file: Arc<PinnedFile>| async move {
        let suits_table = |cells: &[&str]| cells.iter().any(is_declared);
        let rows = Rows::open(&file, None, &decoder.options, suits_table).await?;
        Ok(rows.header.map(|names| (schema_of(&names), file)))
    };
    let mut found: (Vec<_>, Vec<_>) = Default::default();
    let take = |header| {
        found.extend(header);
        Ok(())
    };
    samples
        .for_each::<Option<(Schema, Arc<PinnedFile>)>, _>(read, take)
        .await?;
    let ((headers, files), mut names) = (found, SampledNames::default());
    for (header, file) in headers.iter().zip(files) {
        if !decoder.options.goes_by_position(header, declared) {
            let learnt = names.learn(header, &headers, declared, &samples.partition_names);
            learnt.map_err(|error| (samples.explain)(file.object(), error))?;
        }
    }
    Ok(names)
}

async fn infer(samples: &Samples<'_>, decoder: &CsvDecoder) -> Result<(Schema, Lookalikes)> {
    let csv = &decoder.options.csv;
    let (mut merged, mut lookalikes) = (Schema::empty(), Lookalikes::default());
    let read = |file: Arc<PinnedFile>| {
        let most = samples.records_to_read(&file, csv.schema_infer_max_rec);
        infer_file(file, most, decoder)
    };
    let take = |(schema, found): (Schema, Lookalikes)| {
        let is_known = |name: &str| find_field(&merged, name, &schema).is_some();
        let is_empty = merged.fields().is_empty() || schema.fields().is_empty();
        if csv.has_header == Some(true)
            && !is_empty
            && !schema.fields().iter().any(|f| is_known(f.name()))
        {
            return exec_err!("{NO_COMMON_NAME}");
        }
        lookalikes.merge(found);
        merge(&mut merged, &schema, Some(&DataType::Utf8))
    };
    samples.for_each(read, take).await?;
    Ok((merged, lookalikes))
}

/// Lets Arrow infer the types, from tidy copies of the file's first `most` rows.
async fn infer_file(
    file: Arc<PinnedFile>,
    most: usize,
    decoder: &CsvDecoder,
) -> Result<(Schema, Lookalikes)> {
    let mut rows = Rows::open(&file, None, &decoder.options, |_| false).await?;
    let (mut merged, mut lookalikes) = (Schema::empty(), Lookalikes::default());
    // One row at least, to find the width where there is no header.
    let mut left = most.max(1);
    while left > 0 {
        let (mut table, wanted) = (vec![], left.min(DEFAULT_SCHEMA_INFER_MAX_RECORD));
        while table.len() < wanted && rows.advance().await? {
            let cells = (0..rows.width.unwrap_or(0)).map(|at| Ok(rows.cell(at)?.into_owned()));
            table.push(cells.collect::<Result<Vec<_>>>()?);
        }
        left = if table.len() < wanted {
            0
        } else {
            left - wanted
        };
        let tidied = |cell: &String| match if rows.is_exact { cell } else { cell.trim() } {
            _ if most == 0 => "text".to_owned(),
            cell if decoder.is_null(cell) => String::new(),
            cell => match respelled_date(cell).filter(|_| !rows.is_exact) {
                None if has_leading_zero(cell) && cell.parse::<f64>().is_ok() => "text".to_owned(),
                date => date.unwrap_or(cell.to_owned()),
            },
        };
        let mut copy = csv::Writer::from_writer(vec![]);
        for record in rows
            .header
            .iter()
            .cloned()
            .chain(table.iter().map(|row| row.iter().map(tidied).collect()))
        {
            copy.write_record(record).map_err(std::io::Error::from)?;
        }
        copy.flush()?;
        let format = ArrowFormat::default().with_header(rows.header.is_some());
        let (schema, _) = format.infer_schema(copy.get_ref().as_slice(), None)?;
        let mut fields = vec![];
        for (at, field) in schema.fields().iter().enumerate() {
            if !rows.is_exact && most > 0 {
                lookalikes.observe(field.name(), table.iter().map(|row| row[at].as_str()));
            }
            if at == 0 || rows.is_exact || !field.name().is_empty() {
                fields.push(Arc::clone(field));
            }
        }
        merge(&mut merged, &Schema::new(fields), Some(&DataType::Utf8))?;
    }
    Ok((merged, lookalikes))
}
