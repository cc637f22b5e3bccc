//! One snapshot of a table: its columns and its manifests, and the way to the files that those name.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use chrono::DateTime;
use datafusion::arrow::datatypes::{self as arrow, Fields};
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{
    DataFusionError, Result, ScalarValue, not_impl_datafusion_err, not_impl_err,
};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::manifest::{Entry, Manifest, PartitionEntries, bytes_of};
use super::metadata::{At, Metadata, Spec};
use super::schema::{Field, Schema};
use crate::error::{ErrorKind, with_path};
use crate::format::parquet_format;
use crate::index::common::memory_for_files;
use crate::io::{FileStore, LOGGED, Location};
use crate::scan::TableMetadata;

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) metadata: Arc<Metadata>,
    at: At,
    pub(super) table: Arc<TableMetadata>,
    pub(super) manifests: Vec<Arc<Manifest>>,
    /// The field id of each partition column of `table`.
    pub(super) key_ids: Vec<i32>,
    pub(super) defaults: HashMap<Vec<String>, ScalarValue>,
    /// Whether the manifests' counts of rows agree with the summary's. Some writers give each file its whole commit's.
    counts_add_up: bool,
    /// For the manifests that have been fetched.
    memory: MemoryReservation,
}

impl Snapshot {
    /// Reads the manifest list of the snapshot `at` some point.
    pub(super) async fn read(
        session: &dyn Session,
        metadata: Arc<Metadata>,
        location: Location,
        at: At,
    ) -> Result<Self> {
        let (snapshot, schema) = metadata.snapshot(at)?;
        let manifests = match snapshot.map(|s| {
            (
                &s.manifest_list,
                &s.manifests,
                &metadata.partition_specs[..],
            )
        }) {
            None => vec![],
            Some((Some(address), ..)) => {
                let list = |file: Bytes| Manifest::all_in(&file);
                fetch(&location, address, session.runtime_env(), list).await?
            }
            Some((_, Some(addresses), [spec])) => addresses
                .iter()
                .map(|address| Manifest::unlisted(address, spec.spec_id))
                .collect(),
            Some(_) => {
                return not_impl_err!(
                    "An Iceberg snapshot without a manifest list, unless its table has one partition spec"
                );
            }
        };
        let listed: Option<i128> = manifests
            .iter()
            .filter(|m| !m.holds_deletes)
            .map(|m| m.rows.map(i128::from))
            .sum();
        let summarized = snapshot.and_then(|s| s.summarized("total-records")?.parse().ok());

        let options = session.default_table_options().parquet;
        let mut columns = arrow::Schema::new(schema.to_arrow());
        if options.global.schema_force_view_types {
            columns = transform_schema_to_view(&columns);
        }
        let keys = partition_columns(&metadata, schema, &manifests)?;
        let stored = (0..columns.fields().len()).filter(|at| !keys.contains(at));
        let scanned = TableSchema::builder(Arc::new(columns.project(&Vec::from_iter(stored))?))
            .with_table_partition_cols(Fields::clone(columns.project(&keys)?.fields()))
            .build();
        let mapping = metadata.name_mapping()?;
        let format = parquet_format(options, Some(schema.stored_names(&mapping)));
        let defaults = schema.defaults(columns.fields());
        let mut table = TableMetadata::declared(location, format, scanned, Arc::new(columns));
        table.unreadable = schema.unreadable();
        Ok(Self {
            key_ids: keys.iter().map(|at| schema.fields[*at].id).collect(),
            counts_add_up: listed
                .zip(summarized)
                .is_none_or(|(listed, summarized)| listed == summarized),
            memory: memory_for_files(session, &table.location),
            table: Arc::new(table),
            defaults,
            manifests: manifests.into_iter().map(Arc::new).collect(),
            metadata,
            at,
        })
    }

    pub(super) fn described(&self) -> Option<&super::metadata::Snapshot> {
        self.metadata.snapshot(self.at).ok()?.0
    }

    pub(super) fn schema(&self) -> Result<&Schema> {
        Ok(self.metadata.snapshot(self.at)?.1)
    }

    /// The field behind one of the columns that a scan reads from the files.
    pub(super) fn stored_field(&self, column: usize) -> Option<&Field> {
        let name = self.table.schema.file_schema().field(column).name();
        self.schema()
            .ok()?
            .fields
            .iter()
            .find(|field| field.name == *name)
    }

    pub(super) fn data_manifests(&self) -> impl Iterator<Item = &Arc<Manifest>> + Clone {
        self.manifests
            .iter()
            .filter(|manifest| !manifest.holds_deletes)
    }

    /// The specs that data files were written under.
    pub(super) fn specs(&self) -> Vec<&Spec> {
        let ids = BTreeSet::from_iter(self.data_manifests().map(|manifest| manifest.spec_id));
        ids.into_iter()
            .flat_map(|id| self.metadata.spec(id))
            .collect()
    }

    /// The files in `manifest`, which is fetched the first time.
    pub(super) async fn entries(
        &self,
        manifest: &Arc<Manifest>,
        runtime: &RuntimeEnv,
    ) -> Result<Arc<[PartitionEntries]>> {
        let (metadata, described) = (Arc::clone(&self.metadata), Arc::clone(manifest));
        let counts_add_up = self.counts_add_up;
        let read = move |file: Bytes| {
            described.read(&file, metadata.spec(described.spec_id)?, counts_add_up)
        };
        let fetch = || async {
            let partitions = fetch(&self.table.location, &manifest.address, runtime, read).await?;
            self.memory.try_grow(bytes_of(&partitions))?;
            Ok(partitions.into())
        };
        manifest.partitions.get_or_try_init(fetch).await.cloned()
    }

    /// The file of `entry`, which must be in `format`, and its store if that is not the table's.
    pub(super) fn locate(
        &self,
        entry: &Entry,
        format: &str,
        context: &TaskContext,
    ) -> Result<(ObjectMeta, Option<FileStore>)> {
        let location = &self.table.location;
        let (path, elsewhere) = location.find(entry.address()?)?;
        let found = entry.file.text("file_format").unwrap_or_default();
        let obstacle = match entry.file.bytes("key_metadata") {
            Some([_, ..]) => Some("encrypted"),
            _ => (!found.eq_ignore_ascii_case(format)).then_some(found),
        };
        if let Some(obstacle) = obstacle {
            let file = elsewhere.as_ref().unwrap_or(location).describe(&path);
            let cause = not_impl_datafusion_err!(
                "{file} is {obstacle}. Only plain Parquet files of an Iceberg table can be read"
            );
            return Err(ErrorKind::Unsupported.at(file, cause));
        }
        let table_id = self.metadata.table_uuid.as_deref().unwrap_or_default();
        let object = ObjectMeta {
            location: path,
            last_modified: DateTime::UNIX_EPOCH,
            size: entry.count("file_size_in_bytes")?,
            e_tag: Some(format!("{LOGGED}{table_id}")),
            version: None,
        };
        let store = elsewhere.map(|place| {
            FileStore::try_new(&place, &context.runtime_env(), context.session_config())
        });
        Ok((object, store.transpose()?))
    }
}

/// The columns that every data file has one value of, by their places in `schema`. A scan takes them from
/// the manifests, as it takes Hive's from directory names.
fn partition_columns(
    metadata: &Metadata,
    schema: &Schema,
    manifests: &[Manifest],
) -> Result<Vec<usize>> {
    if manifests.iter().any(Manifest::may_hide_nulls) {
        return Ok(vec![]);
    }
    let data = manifests.iter().filter(|manifest| !manifest.holds_deletes);
    let mut ids = BTreeSet::from_iter(data.map(|manifest| manifest.spec_id));
    if ids.is_empty() {
        ids.insert(metadata.default_spec_id);
    }
    let specs = ids
        .into_iter()
        .map(|id| metadata.spec(id))
        .collect::<Result<Vec<_>>>()?;
    let mut columns = vec![];
    for id in specs[0].fields.iter().filter_map(|field| field.source_id) {
        let is_in_all = specs.iter().all(|spec| spec.identity_of(id).is_some());
        let column = schema.fields.iter().position(|field| field.id == id);
        columns.extend(column.filter(|column| is_in_all && !columns.contains(column)));
    }
    Ok(columns)
}

/// Fetches the file at `address`, and has another thread `decode` it.
async fn fetch<T: Send + 'static>(
    table: &Location,
    address: &str,
    runtime: &RuntimeEnv,
    decode: impl FnOnce(Bytes) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (path, elsewhere) = table.find(address)?;
    let place = elsewhere.as_ref().unwrap_or(table);
    let read = async {
        let file = place.store(runtime)?.get(&path).await?.bytes().await?;
        let decoded = SpawnedTask::spawn_blocking(move || decode(file))
            .join()
            .await;
        decoded.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    };
    read.await.map_err(|error| {
        let file = place.describe(&path);
        with_path(error, &file).context(format!("Cannot read {file}"))
    })
}
