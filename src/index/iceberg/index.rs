//! One version of an Iceberg table as a [`FileIndex`]. It never changes, so it is its own [`FileSet`].

use std::sync::Arc;

use async_compression::tokio::bufread::GzipDecoder;
use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use futures::future::join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use tokio::io::AsyncReadExt;

use super::estimate::{estimate, samples};
use super::files::WholeTable;
use super::inquiries;
use super::manifest::Entry;
use super::metadata::{At, Metadata};
use super::snapshot::Snapshot;
use super::transform::Transform;
use crate::error::{ErrorKind, is_table_changed, with_path};
use crate::index::common::{FileIndex, Inquiry, TableVersion};
use crate::index::common::{Intent, KeyOrigins, Transaction, refuse};
use crate::io::{Location, PinnedFile};
use crate::keys::{Bounds, has_reliable_bounds};
use crate::scan::{Estimate, FileSet, Partition, ScanRequest, TableMetadata};

pub(super) const WHY_READ_ONLY: &str =
    "is an Apache Iceberg table. Only a writer of that format may change it";

/// Of the manifests that no key can rule out, so many are fetched at once, for the estimates.
const SAMPLED_MANIFESTS: usize = 8;

/// The most bytes that a compressed metadata file may unpack to.
const MAX_METADATA_SIZE: u64 = 1 << 30;

pub(crate) fn is_metadata_file(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// Opens the table that the metadata `file` in the store of `place` describes.
pub(crate) async fn open_file(
    session: &dyn Session,
    place: &Location,
    file: &Path,
) -> Result<Arc<dyn FileIndex>> {
    let open = async {
        let mut json = match place.store(session.runtime_env())?.get(file).await {
            Err(missing @ object_store::Error::NotFound { .. }) => {
                return Err(ErrorKind::TableNotFound.at(place.describe(file), missing.into()));
            }
            found => found?.bytes().await?,
        };
        if file.as_ref().ends_with(".gz") || file.as_ref().ends_with(".gz.metadata.json") {
            let mut plain = vec![];
            GzipDecoder::new(&json[..])
                .take(MAX_METADATA_SIZE)
                .read_to_end(&mut plain)
                .await?;
            json = plain.into();
        }
        open_described(session, &json, |address| place.also_at(address)).await
    };
    open.await.map_err(|error| {
        let file = place.describe(file);
        with_path(error, &file).context(format!("Cannot open {file}"))
    })
}

/// Opens the table with this metadata. `locate` turns its address into a location.
pub(crate) async fn open_described(
    session: &dyn Session,
    json: &[u8],
    locate: impl FnOnce(&str) -> Result<Location>,
) -> Result<Arc<dyn FileIndex>> {
    let metadata = Metadata::parse(json)?;
    let location = locate(&metadata.location)?;
    IcebergIndex::open(session, Arc::new(metadata), location, At::Current).await
}

#[derive(Debug)]
struct IcebergIndex {
    snapshot: Arc<Snapshot>,
    estimate: Estimate,
    samples: Vec<Entry>,
}

impl IcebergIndex {
    async fn open(
        session: &dyn Session,
        metadata: Arc<Metadata>,
        location: Location,
        at: At,
    ) -> Result<Arc<dyn FileIndex>> {
        let snapshot = Snapshot::read(session, metadata, location, at).await?;
        // Nearly any scan needs a table's only manifest. If one cannot be read, the scan that needs it says so.
        let is_only = snapshot.data_manifests().count() == 1;
        let unprunable = snapshot.data_manifests().filter(|manifest| {
            is_only
                || snapshot
                    .metadata
                    .spec(manifest.spec_id)
                    .is_ok_and(|spec| spec.is_unpartitioned())
        });
        let sampled = unprunable
            .take(SAMPLED_MANIFESTS)
            .map(|m| snapshot.entries(m, session.runtime_env()));
        join_all(Vec::from_iter(sampled)).await;
        let samples = samples(&snapshot);
        Ok(Arc::new(Self {
            estimate: estimate(&snapshot, &samples)?,
            snapshot: Arc::new(snapshot),
            samples,
        }))
    }

    fn bounds_in(&self, column: usize, entries: &[Option<&Entry>]) -> Option<Bounds> {
        let data_type = self
            .snapshot
            .table
            .schema
            .file_schema()
            .field(column)
            .data_type();
        let field = self.snapshot.stored_field(column)?;
        (has_reliable_bounds(data_type) && !field.is_spatial()).then_some(())?;
        // An imported file may have a stale column, whose place its partition's value takes.
        let is_overridden = |entry: &Entry| {
            let spec = self.snapshot.metadata.spec(entry.spec_id);
            self.snapshot.metadata.has_name_mapping()
                && spec.is_ok_and(|spec| spec.identity_of(field.id).is_some())
        };
        let entries = entries
            .iter()
            .map(|entry| entry.filter(|entry| !is_overridden(entry)));
        Entry::bounds(&Vec::from_iter(entries), field.id, data_type)
    }

    async fn at(&self, session: &dyn Session, at: At) -> Result<Arc<dyn FileIndex>> {
        let (metadata, location) = (&self.snapshot.metadata, &self.snapshot.table.location);
        Self::open(session, Arc::clone(metadata), location.clone(), at).await
    }
}

#[async_trait]
impl FileIndex for IcebergIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.snapshot.table
    }

    async fn file_set(self: Arc<Self>, _session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        Ok(self)
    }

    async fn at_version(
        &self,
        session: &dyn Session,
        version: TableVersion,
    ) -> Result<Arc<dyn FileIndex>> {
        self.at(session, At::Version(version)).await
    }

    async fn at_reference(&self, session: &dyn Session, name: &str) -> Result<Arc<dyn FileIndex>> {
        self.at(session, self.snapshot.metadata.reference(name)?)
            .await
    }

    fn columns_for(&self, inquiry: Inquiry) -> Option<Schema> {
        Some(match inquiry {
            Inquiry::History => Inquiry::history(),
            Inquiry::Partitions => inquiries::partition_columns(&self.snapshot),
        })
    }

    async fn answer(
        &self,
        session: &dyn Session,
        inquiry: Inquiry,
    ) -> Result<Vec<Vec<ScalarValue>>> {
        match inquiry {
            Inquiry::History => Ok(inquiries::history(&self.snapshot)),
            Inquiry::Partitions => {
                inquiries::partitions(&self.snapshot, session.runtime_env()).await
            }
        }
    }

    fn begin(self: Arc<Self>, _: Intent, _: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        refuse(&self.snapshot.table, WHY_READ_ONLY)
    }
}

#[async_trait]
impl FileSet for IcebergIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.snapshot.table
    }

    fn estimate(&self) -> &Estimate {
        &self.estimate
    }

    fn has_bounds(&self) -> bool {
        true
    }

    fn bounds(&self, column: usize, files: &[PartitionedFile]) -> Option<Bounds> {
        self.bounds_in(
            column,
            &Vec::from_iter(files.iter().map(PartitionedFile::extension)),
        )
    }

    fn clustering(&self, column: usize) -> f64 {
        /// No manifest has been fetched yet that could tell.
        const UNKNOWN: f64 = 0.25;
        match Vec::from_iter(self.samples.iter().map(Some)) {
            _ if self.is_partitioned_by(column) => 1.0,
            samples if samples.is_empty() => UNKNOWN,
            samples => self.estimate.clustering(self.bounds_in(column, &samples)),
        }
    }

    fn is_partitioned_by(&self, column: usize) -> bool {
        let id = self.snapshot.stored_field(column).map(|field| field.id);
        let mut fields = self
            .snapshot
            .specs()
            .into_iter()
            .flat_map(|spec| &spec.fields);
        fields.any(|f| {
            f.source_id == id && !matches!(f.transform, Transform::Void | Transform::Unknown)
        })
    }

    async fn root(self: Arc<Self>, request: &ScanRequest) -> Result<Arc<dyn Partition>> {
        Ok(Arc::new(WholeTable {
            snapshot: Arc::clone(&self.snapshot),
            metrics: Arc::clone(&request.metrics),
            context: Arc::clone(&request.context),
        }))
    }

    fn describe(&self) -> Option<(&'static str, String)> {
        Some((
            "iceberg_snapshot",
            self.snapshot.described()?.snapshot_id.to_string(),
        ))
    }

    fn may_misstate_sizes(&self) -> bool {
        true
    }

    fn explain_failure(&self, file: &PinnedFile, error: DataFusionError) -> DataFusionError {
        let path = file.describe();
        let advice = match is_table_changed(&error) {
            true => ". Its snapshot may have expired",
            false => "",
        };
        with_path(error, &path).context(format!("Cannot read {path}{advice}"))
    }
}
