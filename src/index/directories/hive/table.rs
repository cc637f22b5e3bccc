//! What all of a catalog's Hive tables share, and those that are just one folder.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStoreExt;

use crate::error::{ErrorKind, is_outage, is_transient};
use crate::format::Serde;
use crate::index::common::FileIndex;
use crate::index::directories::estimate::SampledSize;
use crate::index::directories::index::DirectoryIndex;
use crate::index::directories::layout::{
    FileChoice, KeyValue, Layout, PartitionColumn, for_catalog, marked_unlisted, refuse_any,
};
use crate::index::directories::options::PartitionedListingOptions;
use crate::index::directories::sample::{Sample, sample, sample_unless_managed};
use crate::io::{CacheAccess, Lister, Location};
use crate::scan::TableMetadata;

#[derive(Debug)]
pub(crate) struct HiveTable {
    pub(crate) location: Location,
    /// The columns in the files.
    pub(crate) columns: Fields,
    pub(crate) keys: Fields,
    pub(crate) serde: Serde,
    /// These two are as in [`TableMetadata`].
    pub(crate) unreadable: Vec<(String, String)>,
    pub(crate) padded: Vec<String>,
}

impl HiveTable {
    pub(super) fn partition_columns(&self) -> Result<Vec<PartitionColumn>> {
        self.keys
            .iter()
            .map(|key| PartitionColumn::declared(key.name(), key.data_type(), None))
            .collect()
    }

    /// The `layout` may have the keys in another order than queries see them in.
    pub(super) fn metadata(&self, layout: &Layout, session: &dyn Session) -> TableMetadata {
        let options = session.default_table_options().parquet;
        let mut stored = Schema::new(self.columns.clone());
        if self.serde == Serde::Parquet && options.global.schema_force_view_types {
            stored = transform_schema_to_view(&stored);
        }
        let columns = Schema::new(Fields::from_iter(
            stored.fields().iter().chain(&self.keys).cloned(),
        ));
        let keys = Vec::from_iter(layout.columns().iter().map(PartitionColumn::field));
        let schema = TableSchema::builder(Arc::new(stored))
            .with_table_partition_cols(keys)
            .build();
        let format = self.serde.format(&self.columns, options);
        TableMetadata {
            unreadable: self.unreadable.clone(),
            padded: self.padded.clone(),
            is_in_catalog: true,
            ..TableMetadata::declared(layout.location.clone(), format, schema, Arc::new(columns))
        }
    }

    /// The table as an index of whatever directories fit `layout`.
    pub(super) async fn into_directories(
        self,
        layout: Layout,
        found: &Sample,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        let metadata = self.metadata(&layout, session);
        let size = SampledSize::measure(session, &metadata, &layout, found).await?;
        // Its columns are the catalog's, so no lesson may open it again.
        let (options, lessons) = (PartitionedListingOptions::default(), usize::MAX);
        Ok(Arc::new(DirectoryIndex::new(
            metadata, layout, options, lessons, size,
        )))
    }
}

pub(crate) async fn open_unpartitioned(
    table: HiveTable,
    session: &dyn Session,
) -> Result<Arc<dyn FileIndex>> {
    let mut layout = all_files_in(table.location.clone());
    let mut found = take_sample(&layout, session).await;
    if !found.as_ref().is_ok_and(|found| !found.is_empty())
        && is_file(&table.location, session.runtime_env()).await?
    {
        layout = all_files_in(table.location.clone().into_file());
        found = take_sample(&layout, session).await;
    }
    table.into_directories(layout, &found?, session).await
}

/// A layout without levels, in which subfolders of any name count.
pub(super) fn all_files_in(location: Location) -> Layout {
    let grammar = KeyValue {
        is_complete: true,
        ..KeyValue::default()
    };
    Layout {
        location,
        grammar: Arc::new(grammar),
        choice: FileChoice::default(),
    }
}

pub(super) async fn take_sample(layout: &Layout, session: &dyn Session) -> Result<Sample> {
    let location = &layout.location;
    let lister = Lister::new(location.store(session.runtime_env())?, location);
    sample(
        layout,
        &lister.with_cache(CacheAccess::for_opening(location, session.config())),
        true,
    )
    .await
    .map_err(for_catalog)
}

/// A sample of a table whose partitions may lie anywhere. Its own folder may be closed to the user, or hold anything
/// but a table of another format.
pub(super) async fn sample_if_possible(layout: &Layout, session: &dyn Session) -> Result<Sample> {
    let location = &layout.location;
    let Ok(store) = location.store(session.runtime_env()) else {
        return Ok(Sample::default());
    };
    let lister = Lister::new(store, location)
        .with_cache(CacheAccess::for_opening(location, session.config()));
    let managed = match sample_unless_managed(layout, &lister, true).await {
        Ok(Ok(found)) => return Ok(found),
        Ok(Err(managed)) => Some(managed),
        Err(error) if is_transient(&error) => return Err(error),
        Err(_) => marked_unlisted(location, &lister, location.root(), false).await?,
    };
    refuse_any(managed)
        .map(|()| Sample::default())
        .map_err(for_catalog)
}

/// Glue's crawlers register single files too.
pub(super) async fn is_file(location: &Location, runtime: &RuntimeEnv) -> Result<bool> {
    match location.store(runtime)?.head(location.root()).await {
        Err(error) if is_outage(&error) => Err(ErrorKind::Store.at(location, error.into())),
        found => Ok(found.is_ok_and(|file| file.size > 0)),
    }
}
