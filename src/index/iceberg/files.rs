//! One scan of a snapshot: chooses manifests, then partitions within them, and hands out their files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::compute::cast_with_options;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use futures::future::{ready, try_join};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::delete_files::Identities;
use super::deletes::Deletes;
use super::manifest::{Manifest, PartitionEntries, PartitionKey, Summary};
use super::metadata::Spec;
use super::pruning::WantedPartitions;
use super::snapshot::Snapshot;
use super::transform::Transform;
use crate::format::{Defaults, DeletedRows, LiveRows};
use crate::metrics::ScanMetrics;
use crate::scan::{FilePages, Partition, PartitionFilter};
use crate::settings::DppOptions;

/// A manifest can have many megabytes, which are all held until it is decoded.
pub(super) const CONCURRENT_MANIFESTS: usize = 32;

#[derive(Clone)]
pub(super) struct WholeTable {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) metrics: Arc<ScanMetrics>,
    pub(super) context: Arc<TaskContext>,
}

/// The test of one field of a spec.
struct FieldTest {
    field: usize,
    data_type: DataType,
    wanted: WantedPartitions,
}

/// What a scan's filter asks of the partitions of each spec, by its id.
struct Tests(HashMap<i32, Vec<FieldTest>>);

impl Tests {
    fn try_new(snapshot: &Snapshot, filter: &PartitionFilter) -> Result<Self> {
        let (schema, mut domains, mut tests) = (snapshot.schema()?, HashMap::new(), HashMap::new());
        let may_hide_nulls = snapshot
            .manifests
            .iter()
            .any(|manifest| manifest.may_hide_nulls());
        for id in
            HashSet::<i32>::from_iter(snapshot.manifests.iter().map(|manifest| manifest.spec_id))
        {
            let fields = snapshot.metadata.spec(id)?.fields.iter().enumerate();
            let of_spec = fields.filter_map(|(at, field)| {
                let source = schema
                    .fields
                    .iter()
                    .find(|column| Some(column.id) == field.source_id)?;
                let domain = domains
                    .entry(source.id)
                    .or_insert_with(|| filter.domain(&source.name));
                let domain = domain
                    .as_ref()
                    .filter(|domain| !(domain.has_null && may_hide_nulls))?;
                let data_type = source.data_type().ok()?;
                Some(FieldTest {
                    field: at,
                    wanted: WantedPartitions::of(domain, field.transform, &data_type)?,
                    data_type: field.transform.result_type(&data_type).clone(),
                })
            });
            tests.insert(id, of_spec.collect());
        }
        Ok(Self(tests))
    }

    fn keep_manifest(&self, manifest: &Manifest) -> bool {
        self.0
            .get(&manifest.spec_id)
            .into_iter()
            .flatten()
            .all(|test| {
                let Summary {
                    low,
                    high,
                    has_null,
                } = manifest.summary(test.field, &test.data_type);
                test.wanted.may_be_in(low.as_ref(), high.as_ref(), has_null)
            })
    }

    fn keep_partition(&self, (spec_id, values): &PartitionKey) -> bool {
        let mut tests = self.0.get(spec_id).into_iter().flatten();
        tests.all(|test| test.wanted.contains(values[test.field].as_ref()))
    }
}

/// What turns the manifests of one call of [`Partition::files`] into files.
struct Selection {
    table: WholeTable,
    filter: Arc<PartitionFilter>,
    tests: Tests,
    deletes: Deletes,
    /// The partitions that have been counted. One can be in many manifests.
    counted: HashSet<PartitionKey>,
}

impl WholeTable {
    fn fetch(
        &self,
        manifests: Vec<Arc<Manifest>>,
    ) -> BoxStream<'static, Result<Arc<[PartitionEntries]>>> {
        let options = DppOptions::of(self.context.session_config().options());
        let concurrency = self
            .snapshot
            .table
            .location
            .list_concurrency(&options)
            .min(CONCURRENT_MANIFESTS);
        let this = self.clone();
        let fetch = move |manifest: Arc<Manifest>| {
            let this = this.clone();
            async move {
                this.metrics.listings.add(1);
                this.snapshot
                    .entries(&manifest, &this.context.runtime_env())
                    .await
            }
        };
        stream::iter(manifests)
            .map(fetch)
            .buffer_unordered(concurrency)
            .boxed()
    }

    async fn select(self, filter: Arc<PartitionFilter>) -> Result<FilePages> {
        let tests = Tests::try_new(&self.snapshot, &filter)?;
        let (mut of_data, mut of_deletes) = (vec![], vec![]);
        for manifest in &self.snapshot.manifests {
            match (tests.keep_manifest(manifest), manifest.holds_deletes) {
                (true, false) => of_data.push(Arc::clone(manifest)),
                (true, true) => of_deletes.push(Arc::clone(manifest)),
                (false, false) => self
                    .metrics
                    .files_skipped
                    .add(manifest.files.map_or(0, |n| n.max(0) as usize)),
                (false, true) => {}
            }
        }
        // No file can be handed out before all the deletes are known, but the first manifests are fetched meanwhile.
        let mut data = self.fetch(of_data);
        let (deletes, first): (Vec<_>, _) =
            try_join(self.fetch(of_deletes).try_collect(), data.try_next()).await?;
        let mut selection = Selection {
            deletes: Deletes::try_new(&deletes, &self.snapshot, &self.context)?,
            counted: HashSet::new(),
            table: self,
            filter,
            tests,
        };
        let manifests = stream::iter(first.map(Ok)).chain(data);
        Ok(manifests
            .and_then(move |partitions| ready(selection.files(&partitions)))
            .boxed())
    }
}

impl Selection {
    fn files(&mut self, partitions: &[PartitionEntries]) -> Result<Vec<PartitionedFile>> {
        let (snapshot, metrics) = (&self.table.snapshot, &self.table.metrics);
        let Some(first) = partitions.first() else {
            return Ok(vec![]);
        };
        let spec = snapshot.metadata.spec(first.key.0)?;
        let keys = snapshot
            .key_ids
            .iter()
            .zip(snapshot.table.schema.table_partition_cols());
        let columns = keys.map(|(id, key)| {
            let at = spec
                .identity_of(*id)
                .ok_or_else(|| internal_datafusion_err!("A spec lacks a partition column"))?;
            let written =
                ScalarValue::iter_to_array(partitions.iter().map(|p| p.written[at].clone()))?;
            Ok(cast_with_options(
                &written,
                key.data_type(),
                &DEFAULT_CAST_OPTIONS,
            )?)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let passing = match columns.is_empty() {
            true => vec![true; partitions.len()],
            false => self.filter.keep(&columns, 0)?,
        };

        let mut files = vec![];
        for (row, partition) in partitions.iter().enumerate() {
            let is_kept = passing[row] && self.tests.keep_partition(&partition.key);
            if !spec.is_unpartitioned() && self.counted.insert(partition.key.clone()) {
                metrics.directories_seen.add(1);
                metrics.directories_kept.add(is_kept.into());
            }
            if is_kept {
                let values = columns
                    .iter()
                    .map(|column| ScalarValue::try_from_array(column, row));
                self.add_files(partition, spec, values.collect::<Result<_>>()?, &mut files)?;
            }
        }
        Ok(files)
    }

    fn add_files(
        &self,
        partition: &PartitionEntries,
        spec: &Spec,
        values: Vec<ScalarValue>,
        files: &mut Vec<PartitionedFile>,
    ) -> Result<()> {
        let snapshot = &self.table.snapshot;
        let fields = spec.fields.iter().zip(&partition.written);
        let identities = fields.filter(|(field, _)| field.transform == Transform::Identity);
        let identities: Identities = identities
            .filter_map(|(field, value)| Some((field.source_id?, value.clone())))
            .collect();
        let defaults = defaults(snapshot, &identities)?;
        for entry in &partition.entries {
            let (object, elsewhere) = snapshot.locate(entry, "parquet", &self.table.context)?;
            let mut file = PartitionedFile::new_from_meta(object)
                .with_partition_values(values.clone())
                .with_extension(entry.clone());
            file = match (
                self.deletes.of(entry, &partition.key, &identities)?,
                entry.rows,
            ) {
                (Some(deletes), _) => file.with_extension(DeletedRows(Arc::new(deletes))),
                (None, Some(rows)) => file.with_extension(LiveRows(rows as usize)),
                (None, None) => file,
            };
            if let Some(store) = elsewhere {
                file = file.with_extension(store);
            }
            if !defaults.values.is_empty() {
                file = file.with_extension(defaults.clone());
            }
            files.push(file);
        }
        Ok(())
    }
}

/// What the files of a partition have in the columns that they lack. Those that came from a Hive table lack the
/// columns that it was partitioned by, or have stale ones of those names.
fn defaults(snapshot: &Snapshot, identities: &Identities) -> Result<Defaults> {
    let (mut defaults, mut overriding) = (snapshot.defaults.clone(), vec![]);
    for (id, value) in identities
        .iter()
        .filter(|(id, _)| !snapshot.key_ids.contains(id))
    {
        if let Some((path, field)) = snapshot.schema()?.find(*id) {
            let data_type = match snapshot.table.columns.fields().find(&path[0]) {
                Some((_, column)) if path.len() == 1 => column.data_type().clone(),
                _ => field.data_type()?,
            };
            if snapshot.metadata.has_name_mapping() && path.len() == 1 {
                overriding.push(path[0].clone());
            }
            defaults.insert(path, value.cast_to(&data_type)?);
        }
    }
    Ok(Defaults {
        values: Arc::new(defaults),
        overriding,
    })
}

impl Partition for WholeTable {
    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages {
        self.clone()
            .select(Arc::clone(filter))
            .try_flatten_stream()
            .boxed()
    }
}
