//! Copies a Parquet file without some rows, value by stored value. So it keeps its own schema, logical types, field ids,
//! INT96 and metadata, whatever Arrow would make of them.

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use datafusion::parquet::data_type::DataType;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use futures::{StreamExt, stream};

use super::chunks::{read_chunks, rows_in};
use crate::format::copy::{FileCopy, Removed};
use crate::io::PinnedFile;

const ROWS_AT_ONCE: usize = 8192;

/// A number of rows in a row, and whether they stay.
type Run = (usize, bool);

pub(super) fn copy(
    file: &Arc<PinnedFile>,
    footer: Arc<ParquetMetaData>,
    removed: &Removed,
) -> Result<FileCopy> {
    let (mut groups, mut first) = (vec![], 0_usize);
    for (at, group) in footer
        .row_groups()
        .iter()
        .enumerate()
        .filter(|_| !removed.is_all())
    {
        let end = first.saturating_add(rows_in(group));
        let runs = runs_of((first..end).map(|row| !removed.has(row)));
        groups.extend(runs.iter().any(|(_, stays)| *stays).then_some((at, runs)));
        first = end;
    }
    let schema = footer.file_metadata().schema_descr().root_schema_ptr();
    let writer = SerializedFileWriter::new(vec![], schema, Arc::new(properties_of(&footer)))?;
    let is_wanted = removed.is_all() || !groups.is_empty();
    let state = is_wanted.then(|| (Arc::clone(file), footer, groups.into_iter(), writer));
    let bytes = stream::try_unfold(state, |state| async {
        let Some((file, footer, mut groups, mut writer)) = state else {
            return Ok::<_, DataFusionError>(None);
        };
        let Some((at, runs)) = groups.next() else {
            return Ok(Some((Bytes::from(writer.into_inner()?), None)));
        };
        let chunks = read_chunks(&file, footer.row_group(at), |_| true).await?;
        copy_group(chunks, &runs, &mut writer)?;
        Ok(Some((
            take(writer.inner_mut()).into(),
            Some((file, footer, groups, writer)),
        )))
    });
    Ok(FileCopy {
        bytes: bytes.boxed(),
        compression: FileCompressionType::UNCOMPRESSED,
        mark: "",
    })
}

fn runs_of(rows: impl Iterator<Item = bool>) -> Vec<Run> {
    let mut runs: Vec<Run> = vec![];
    for stays in rows {
        match runs.last_mut() {
            Some((length, same)) if *same == stays && *length < ROWS_AT_ONCE => *length += 1,
            _ => runs.push((1, stays)),
        }
    }
    runs
}

/// Readers go by a file's writer and its keys to tell the calendar and the zone of its times, so those stay too.
fn properties_of(footer: &ParquetMetaData) -> WriterProperties {
    let (about, groups) = (footer.file_metadata(), footer.row_groups());
    let mut properties =
        WriterProperties::builder().set_key_value_metadata(about.key_value_metadata().cloned());
    if let Some(writer) = about.created_by() {
        properties = properties.set_created_by(writer.to_owned());
    }
    if let Some(first) = groups.first() {
        let has_one_order = groups
            .iter()
            .all(|group| group.sorting_columns() == first.sorting_columns());
        properties = properties
            .set_sorting_columns(first.sorting_columns().filter(|_| has_one_order).cloned());
        for chunk in first.columns() {
            let path = chunk.column_path();
            properties = properties.set_column_compression(path.clone(), chunk.compression());
            if chunk.bloom_filter_offset().is_some() {
                properties = properties.set_column_bloom_filter_enabled(path.clone(), true);
            }
        }
    }
    properties.build()
}

fn copy_group(
    chunks: Vec<ColumnReader>,
    runs: &[Run],
    writer: &mut SerializedFileWriter<Vec<u8>>,
) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for chunk in chunks {
        let Some(mut column) = group.next_column()? else {
            return internal_err!("A row group has more columns than its file");
        };
        match chunk {
            ColumnReader::BoolColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::Int32ColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::Int64ColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::Int96ColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::FloatColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::DoubleColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::ByteArrayColumnReader(values) => copy_chunk(values, runs, &mut column),
            ColumnReader::FixedLenByteArrayColumnReader(values) => {
                copy_chunk(values, runs, &mut column)
            }
        }?;
        column.close()?;
    }
    group.close()?;
    Ok(())
}

fn copy_chunk<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    runs: &[Run],
    column: &mut SerializedColumnWriter,
) -> Result<()> {
    for (rows, stays) in runs {
        let (mut values, mut definitions, mut repetitions) = (vec![], vec![], vec![]);
        let (read, ..) = reader.read_records(
            *rows,
            Some(&mut definitions),
            Some(&mut repetitions),
            &mut values,
        )?;
        if read != *rows {
            return exec_err!("A column has fewer rows than its footer says");
        }
        if *stays {
            let [definitions, repetitions] = [&definitions, &repetitions]
                .map(|levels| (!levels.is_empty()).then_some(&levels[..]));
            column
                .typed::<T>()
                .write_batch(&values, definitions, repetitions)?;
        }
    }
    Ok(())
}
