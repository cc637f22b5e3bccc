//! Writes generated rows as Parquet.
//!
//! Fact rows come in no date order, and a writer for each of 2,000 dates would need too much
//! memory. So rows are first spilled into buckets of dates, and each bucket is then split alone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Seek;
use std::path::Path;

use datafusion::arrow::array::{Int32Array, RecordBatch, RecordBatchReader, UInt32Array};
use datafusion::arrow::compute::{interleave_record_batch, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::Result;
use datafusion::common::cast::as_int32_array;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use indicatif::ProgressBar;

use crate::args::GenerateArgs;

/// Makes a bucket of `store_sales` about 100 MB.
const BUCKETS_PER_SCALE: f64 = 7.0;
const MAX_BUCKETS: usize = 256;
const ROWS_PER_WRITE: usize = 65_536;

/// Returns the number of rows.
pub(super) fn plain(
    batches: Box<dyn RecordBatchReader>,
    folder: &Path,
    bar: &ProgressBar,
) -> Result<u64> {
    let mut writer = parquet_writer(folder, 0, batches.schema())?;
    for batch in batches {
        let batch = batch?;
        writer.write(&batch)?;
        bar.inc(batch.num_rows() as u64);
    }
    writer.close()?;
    Ok(bar.position())
}

/// Returns the number of rows.
pub(super) fn partitioned(
    batches: Box<dyn RecordBatchReader>,
    key: &str,
    args: &GenerateArgs,
    folder: &Path,
    bar: &ProgressBar,
) -> Result<u64> {
    let key_index = batches.schema().index_of(key)?;
    let bucket_count = ((args.scale * BUCKETS_PER_SCALE).ceil() as usize).min(MAX_BUCKETS);
    let buckets = spill(batches, key_index, bucket_count, folder, bar)?;
    let rows = bar.position();
    bar.set_position(0);
    bar.set_message("partitions written");

    for bucket in buckets {
        let mut batches =
            StreamReader::try_new_buffered(bucket, None)?.collect::<Result<Vec<_>, _>>()?;
        let mut partitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, batch) in batches.iter_mut().enumerate() {
            let keys = batch.remove_column(key_index);
            for (row, value) in as_int32_array(&keys)?.iter().enumerate() {
                partitions.entry(value).or_default().push((number, row));
            }
        }
        let batches: Vec<_> = batches.iter().collect();
        for (value, rows) in partitions {
            let value = value.map_or("__HIVE_DEFAULT_PARTITION__".to_owned(), |day| {
                day.to_string()
            });
            let directory = folder.join(format!("{key}={value}"));
            write_partition(&batches, &rows, args.files_per_partition.get(), &directory)?;
            bar.inc(1);
        }
    }
    Ok(rows)
}

/// Nameless files, which the system removes even if the process is killed.
fn spill(
    batches: Box<dyn RecordBatchReader>,
    key_index: usize,
    bucket_count: usize,
    folder: &Path,
    bar: &ProgressBar,
) -> Result<Vec<File>> {
    // Unoptimized compression would take most of a debug build's time.
    let compression = (bucket_count > 1).then_some(CompressionType::LZ4_FRAME);
    let options = IpcWriteOptions::default().try_with_compression(compression)?;
    let schema = batches.schema();
    let mut writers = vec![];
    // NULL is by far the commonest key, so it gets a bucket of its own.
    for _ in 0..=bucket_count {
        let file = std::io::BufWriter::new(tempfile::tempfile_in(folder)?);
        writers.push(StreamWriter::try_new_with_options(
            file,
            &schema,
            options.clone(),
        )?);
    }
    for batch in batches {
        let batch = batch?;
        let keys: &Int32Array = as_int32_array(batch.column(key_index))?;
        let mut members = vec![vec![]; writers.len()];
        for (row, key) in keys.iter().enumerate() {
            // A prime modulus first, so that the weekly dates of `inventory` spread too.
            let bucket = key.map_or(bucket_count, |day| {
                day.unsigned_abs() as usize % 1009 % bucket_count
            });
            members[bucket].push(row as u32);
        }
        for (writer, rows) in writers
            .iter_mut()
            .zip(members)
            .filter(|(_, rows)| !rows.is_empty())
        {
            writer.write(&take_record_batch(&batch, &UInt32Array::from(rows))?)?;
        }
        bar.inc(batch.num_rows() as u64);
    }
    let finish = |writer: StreamWriter<std::io::BufWriter<File>>| {
        let mut file = writer
            .into_inner()?
            .into_inner()
            .map_err(|error| error.into_error())?;
        file.rewind()?;
        Ok(file)
    };
    writers.into_iter().map(finish).collect()
}

fn write_partition(
    batches: &[&RecordBatch],
    rows: &[(usize, usize)],
    files: usize,
    directory: &Path,
) -> Result<()> {
    fs::create_dir(directory)?;
    let files = files.min(rows.len());
    for file in 0..files {
        let share = &rows[file * rows.len() / files..(file + 1) * rows.len() / files];
        let mut writer = parquet_writer(directory, file, batches[0].schema())?;
        for chunk in share.chunks(ROWS_PER_WRITE) {
            writer.write(&interleave_record_batch(batches, chunk)?)?;
        }
        writer.close()?;
    }
    Ok(())
}

fn parquet_writer(folder: &Path, number: usize, schema: SchemaRef) -> Result<ArrowWriter<File>> {
    let file = File::create(folder.join(format!("part-{number:05}.parquet")))?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .build();
    Ok(ArrowWriter::try_new(file, schema, Some(properties))?)
}
