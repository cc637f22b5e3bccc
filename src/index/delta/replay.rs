//! Replays a log into the files that are live at one version, with their partition values and deleted rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::DateTime;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::internal_err;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, not_impl_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::memory_pool::MemoryReservation;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::state::{DvInfo, ScanFile};
use delta_kernel::schema::StructField;
use delta_kernel::{Engine, EngineData, KernelResult, SnapshotRef};
use object_store::ObjectMeta;
use object_store::path::Path;
use url::Url;

use super::kernel::Kernel;
use super::schema::partition_fields;
use super::statistics::LoggedStatistics;
use super::version::Version;
use crate::error::ErrorKind;
use crate::format::{DeletedRows, LiveRows, ReadDeletedRows};
use crate::index::common::memory_for_files;
use crate::io::LOGGED;
use crate::memory::value_bytes;
use crate::names::same_name;

/// About what a file takes beside its row in the log: its path, its partition values and its extensions.
const BYTES_PER_FILE: usize = 1024;

pub(super) struct Replay {
    version: u64,
    /// The zone in which times without an offset have been read.
    pub(super) zone: Option<String>,
    /// The kernel's row for each live file, with its statistics. A later version's replay starts from them.
    pub(super) rows: Vec<RecordBatch>,
    pub(super) partitions: Vec<LoggedPartition>,
    /// The rows of those files that have a count of them, and the bytes of those files.
    pub(super) counted: (u64, u64),
    _memory: MemoryReservation,
}

pub(super) struct LoggedPartition {
    pub(super) values: Vec<ScalarValue>,
    pub(super) files: Vec<PartitionedFile>,
}

impl Replay {
    /// Up to `count` files, evenly spread over the table.
    pub(super) fn samples(&self, count: usize) -> impl Iterator<Item = &PartitionedFile> {
        let total: usize = self
            .partitions
            .iter()
            .map(|partition| partition.files.len())
            .sum();
        let files = self
            .partitions
            .iter()
            .flat_map(|partition| &partition.files);
        files.step_by(total.div_ceil(count).max(1))
    }

    pub(super) async fn of(
        version: &Version,
        earlier: Option<&Self>,
        session: &dyn Session,
    ) -> Result<Self> {
        let (kernel, snapshot) = (version.kernel(session)?, Arc::clone(&version.snapshot));
        let earlier = earlier.map(|earlier| (earlier.version, earlier.rows.clone()));
        let memory = memory_for_files(session, &version.metadata.location);
        let LiveFiles {
            rows,
            files,
            memory,
        } = kernel
            .call(move |engine| live_files(engine, snapshot, earlier, memory))
            .await??;

        let zone = zone_of(session);
        let mode = version.snapshot.table_configuration().column_mapping_mode();
        let keys = partition_fields(&version.snapshot)?;
        let (mut by_text, mut counted) = (BTreeMap::<_, Vec<_>>::new(), (0u64, 0u64));
        // The kernel gives the files in the order of their rows.
        let statistics = rows.iter().flat_map(|rows| {
            let texts = rows
                .column_by_name("stats")
                .and_then(|texts| texts.as_string_opt::<i32>());
            let texts = texts.map(|texts| Arc::new(texts.clone()));
            (0..rows.num_rows()).map(move |row| {
                let texts = texts.clone().filter(|texts| texts.is_valid(row))?;
                Some(LoggedStatistics { texts, row })
            })
        });
        if files.len() != rows.iter().map(RecordBatch::num_rows).sum::<usize>() {
            return internal_err!(
                "delta_kernel gave other files than rows for {}",
                version.metadata.location
            );
        }
        for (file, statistics) in files.into_iter().zip(statistics) {
            let texts = keys
                .iter()
                .map(|key| text_of(&file, key.physical_name(mode)).cloned());
            let mut readable = readable(&file, version, &kernel)?;
            let spellings = version.listed.spellings.lock();
            if !spellings.is_live(readable.path(), &file.path, version.snapshot.version()) {
                continue;
            }
            if let Some(statistics) = statistics {
                readable = readable.with_extension(statistics);
            }
            if let Some(rows) = live_rows(&file) {
                readable = readable.with_extension(LiveRows(rows));
            }
            if let Some(stats) = &file.stats {
                counted.0 = counted.0.saturating_add(stats.num_records);
                counted.1 = counted.1.saturating_add(readable.object_meta.size);
            }
            by_text
                .entry(Vec::from_iter(texts))
                .or_default()
                .push(readable);
        }
        let partitions = by_text.into_iter().map(|(texts, mut files)| {
            let values =
                partition_values(&texts, &keys, version, zone.as_deref()).map_err(|error| {
                    let file = version.metadata.location.describe(files[0].path());
                    error.context(format!(
                        "Cannot read the partition values that the log gives {file}"
                    ))
                })?;
            files
                .iter_mut()
                .for_each(|file| file.partition_values.clone_from(&values));
            Ok(LoggedPartition { values, files })
        });
        Ok(Self {
            version: version.snapshot.version(),
            partitions: partitions.collect::<Result<_>>()?,
            zone,
            rows,
            counted,
            _memory: memory,
        })
    }
}

pub(super) fn zone_of(session: &dyn Session) -> Option<String> {
    session
        .config_options()
        .execution
        .time_zone
        .as_ref()
        .map(|zone| zone.as_str().to_owned())
}

struct LiveFiles {
    rows: Vec<RecordBatch>,
    files: Vec<ScanFile>,
    memory: MemoryReservation,
}

/// The inner error is that of a full pool.
fn live_files(
    engine: &dyn Engine,
    snapshot: SnapshotRef,
    earlier: Option<(u64, Vec<RecordBatch>)>,
    memory: MemoryReservation,
) -> KernelResult<Result<LiveFiles>> {
    let scan = snapshot.scan_builder().without_row_transforms().build()?;
    let batches = match earlier {
        None => Box::new(scan.scan_metadata(engine)?),
        Some((version, rows)) => {
            let rows = rows
                .into_iter()
                .map(|rows| Box::new(ArrowEngineData::new(rows)) as Box<dyn EngineData>);
            scan.scan_metadata_from(engine, version, rows, None)?
        }
    };
    let (mut rows, mut files) = (vec![], vec![]);
    for batch in batches {
        let batch = batch?;
        files = batch.visit_scan_files(files, |files, file| files.push(file))?;
        let live =
            ArrowEngineData::try_from_engine_data(batch.scan_files.apply_selection_vector()?)?;
        let live = live.record_batch();
        let bytes: usize = live.columns().iter().map(value_bytes).sum();
        if let Err(error) = memory.try_grow(bytes + live.num_rows() * BYTES_PER_FILE) {
            return Ok(Err(error));
        }
        rows.extend(Some(live.clone()).filter(|live| live.num_rows() > 0));
    }
    Ok(Ok(LiveFiles {
        rows,
        files,
        memory,
    }))
}

/// The count in the log includes the rows that a deletion vector has deleted.
fn live_rows(file: &ScanFile) -> Option<usize> {
    let deleted = file.dv_info.cardinality().ok()?.unwrap_or(0);
    file.stats
        .as_ref()?
        .num_records
        .checked_sub(deleted)?
        .try_into()
        .ok()
}

/// The log's text for one partition column of `file`. It has none for NULL.
fn text_of<'a>(file: &'a ScanFile, key: &str) -> Option<&'a String> {
    let values = &file.partition_values;
    let in_any_case = || Some(values.iter().find(|(name, _)| same_name(name, key))?.1);
    values.get(key).or_else(in_any_case)
}

fn partition_values(
    texts: &[Option<String>],
    keys: &[StructField],
    version: &Version,
    zone: Option<&str>,
) -> Result<Vec<ScalarValue>> {
    let columns = keys
        .iter()
        .zip(version.metadata.schema.table_partition_cols());
    let values = texts.iter().zip(columns).map(|(text, (key, column))| {
        let Some(text) = text.as_ref().filter(|text| !text.is_empty()) else {
            return ScalarValue::try_new_null(column.data_type());
        };
        // A time without an offset is in its writer's zone, which only the session can tell.
        if let (DataType::Timestamp(_, Some(own)), Some(zone)) = (column.data_type(), zone) {
            let time = string_to_datetime(&zone.parse::<Tz>()?, text)?;
            return Ok(ScalarValue::TimestampMicrosecond(
                Some(time.timestamp_micros()),
                Some(Arc::clone(own)),
            ));
        }
        if column.data_type().is_string() || column.data_type().is_binary() {
            return ScalarValue::try_from_string(text.clone(), column.data_type());
        }
        let primitive = key.data_type().as_primitive_opt();
        let primitive =
            primitive.ok_or_else(|| exec_datafusion_err!("'{}' is nested", key.name()))?;
        let value = primitive
            .parse_scalar(text)
            .and_then(|value| value.to_array(1));
        match value {
            Ok(value) => ScalarValue::try_from_array(&value, 0)?.cast_to(column.data_type()),
            // The text may be from before the column was widened, as `1.5` for a `DECIMAL(9, 2)` is.
            Err(_) => ScalarValue::try_from_string(text.clone(), column.data_type()),
        }
    });
    values.collect()
}

/// `file` as the scan takes it, but without partition values.
fn readable(file: &ScanFile, version: &Version, kernel: &Kernel) -> Result<PartitionedFile> {
    let (root, table) = (version.snapshot.table_root(), &version.metadata.location);
    let invalid = || {
        exec_datafusion_err!(
            "The log of {table} has an invalid entry for '{}'",
            file.path
        )
    };
    let url = root.join(&file.path).map_err(|_| invalid())?;
    // Spark spells `s3` as `s3a`.
    let store_of = |url: &Url| {
        (
            url.scheme().starts_with("file"),
            url.username().to_owned(),
            url.host().map(|h| h.to_owned()),
        )
    };
    if store_of(&url) != store_of(root) {
        let place = format!(
            "{}://{}{}",
            url.scheme(),
            url.host_str().unwrap_or_default(),
            url.path()
        );
        let cause =
            not_impl_datafusion_err!("The log of {table} names a file in another store, {place}");
        return Err(ErrorKind::Unsupported.at(table, cause));
    }
    let table_id = version.snapshot.table_configuration().metadata().id();
    let readable = PartitionedFile::new_from_meta(ObjectMeta {
        location: Path::from_url_path(url.path()).map_err(|_| invalid())?,
        last_modified: DateTime::from_timestamp_millis(file.modification_time).unwrap_or_default(),
        size: file.size.try_into().map_err(|_| invalid())?,
        e_tag: Some(format!("{LOGGED}{table_id}")),
        version: None,
    });
    Ok(match file.dv_info.has_vector() {
        false => readable,
        true => readable.with_extension(DeletedRows(Arc::new(DeletionVector {
            kernel: kernel.clone(),
            vector: file.dv_info.clone(),
            root: root.clone(),
        }))),
    })
}

struct DeletionVector {
    kernel: Kernel,
    vector: DvInfo,
    root: Url,
}

#[async_trait]
impl ReadDeletedRows for DeletionVector {
    async fn positions(&self) -> Result<Vec<u64>> {
        let (vector, root) = (self.vector.clone(), self.root.clone());
        let positions = self
            .kernel
            .call(move |engine| vector.get_row_indexes(engine, &root));
        Ok(positions.await?.unwrap_or_default())
    }
}
