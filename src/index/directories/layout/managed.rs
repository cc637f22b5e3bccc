//! Recognises tables whose own metadata says which of their files count.
//!
//! These formats keep replaced and uncommitted files beside live ones, so reading every file would
//! give wrong rows. Whether any file is dead yet cannot be told from a listing.

use std::fmt;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::name::{is_hidden_folder, split};
use crate::error::{ErrorKind, is_outage};
use crate::io::{Lister, Location, PAGE_SIZE};

const DELTA: &str = "a Delta Lake table";
const ICEBERG: &str = "an Apache Iceberg table";
const HUDI: &str = "an Apache Hudi table";
const MARKER_FOLDERS: [(&str, &str); 3] = [
    ("_delta_log", DELTA),
    (".hoodie", HUDI),
    ("_spark_metadata", "the output of a Spark streaming sink"),
];

/// A table format that a marker, such as `_delta_log`, has given away.
#[derive(Debug)]
pub(crate) struct ManagedTable {
    kind: &'static str,
    marker: String,
    location: String,
    /// Whether the marker is directly inside the location.
    is_at_root: bool,
}

/// Fails if a write to `location` would put a file into a Delta, Iceberg or other managed table.
///
/// The table's root may be the location, or lie above it past `key=value` folders and one other.
pub(crate) async fn check_unmanaged(location: &Location, runtime: &RuntimeEnv) -> Result<()> {
    let lister = Lister::new(location.store(runtime)?, location);
    let (mut folders, mut plain_names) = (vec![location.root().clone()], 0);
    while let Some(folder) = folders.last()
        && let (Some(name), Some(parent)) = (folder.filename(), folder.parent())
    {
        plain_names += usize::from(split(name).is_none());
        // A disk is cheap to ask.
        if plain_names > 1 && !location.is_local() {
            break;
        }
        folders.push(parent);
    }
    let checks = folders.iter().flat_map(|table| {
        let names = MARKER_FOLDERS.iter().map(|(marker, _)| *marker);
        // Beside another folder than its `data`, a `metadata` may be a table of its own.
        let is_in = |name| location.root().prefix_matches(&table.clone().join(name));
        let metadata =
            (table == location.root() || is_in("data") || is_in("metadata")).then_some("metadata");
        let markers = names
            .chain(metadata)
            .map(|marker| table.clone().join(marker));
        let listings =
            markers.map(|marker| lister.store().list(Some(&marker)).take(FEW_FILES).boxed());
        Vec::from_iter(listings.map(|files| search_first_page(location, table, files)))
    });
    let searched = try_join_all(Vec::from_iter(checks)).await?;
    refuse_any(searched.into_iter().find_map(|(found, _)| found)).map_err(for_writing)
}

/// Enough of a marker folder's files to tell its kind.
const FEW_FILES: usize = 100;

/// Rewords a [`ManagedTable`] error for a write, since its own advice is about reading.
pub(crate) fn for_writing(error: DataFusionError) -> DataFusionError {
    reworded(
        error,
        "The files would be in",
        "Only a writer of that format may change it",
    )
}

/// Rewords it for a table that a catalog takes for plain files.
#[cfg(feature = "catalogs")]
pub(crate) fn for_catalog(error: DataFusionError) -> DataFusionError {
    let advice =
        "Its folder has dead files too. Register it as what it is, or query its location as a path";
    reworded(
        error,
        "The catalog takes it for plain files, but it is",
        advice,
    )
}

fn reworded(error: DataFusionError, finding: &str, advice: &str) -> DataFusionError {
    let DataFusionError::External(cause) = error.find_root() else {
        return error;
    };
    match cause.downcast_ref() {
        Some(ManagedTable {
            kind,
            marker,
            location,
            ..
        }) => ErrorKind::Unsupported.at(
            location,
            DataFusionError::NotImplemented(format!(
                "{finding} {kind}, as {marker} shows. {advice}"
            )),
        ),
        None => error,
    }
}

impl ManagedTable {
    pub(crate) fn is_delta_root(&self) -> bool {
        self.is_at_root && self.kind == DELTA
    }

    pub(crate) fn is_iceberg_root(&self) -> bool {
        self.is_at_root && self.kind == ICEBERG
    }

    /// The error for whoever took the table for plain directories.
    pub(crate) fn into_error(self) -> DataFusionError {
        let location = self.location.clone();
        ErrorKind::Unsupported.at(location, DataFusionError::External(Box::new(self)))
    }
}

pub(crate) fn refuse_any(found: Option<ManagedTable>) -> Result<()> {
    found.map_or(Ok(()), |table| Err(table.into_error()))
}

impl std::error::Error for ManagedTable {}

impl fmt::Display for ManagedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            marker,
            location,
            ..
        } = self;
        let reader = match *kind {
            DELTA => "Name its root, with the `delta` feature, and declare no columns for it",
            ICEBERG => {
                "Name its root or a metadata file, with the `iceberg` feature, and declare no columns for it"
            }
            _ => "Use a reader of that format",
        };
        write!(
            f,
            "{location} holds {kind}, as {marker} shows, and only its own metadata tells which \
             files count. {reader}, or to read every file regardless, set the table option \
             'dpp.ignore_table_format' to 'true'"
        )
    }
}

/// The table format whose marker `path` is or lies in. It is a file or a folder below `root`.
pub(crate) fn marked_by(
    location: &Location,
    root: &Path,
    path: &Path,
    is_file: bool,
) -> Option<ManagedTable> {
    let relative = path
        .as_ref()
        .strip_prefix(root.as_ref())
        .unwrap_or_default();
    let mut names = relative.split('/').filter(|name| !name.is_empty());
    let file = if is_file { names.next_back() } else { None };
    // A table in a folder that a glob passes by is of no concern.
    let reach = location
        .glob()
        .filter(|_| root == location.root())
        .map_or(usize::MAX, |glob| glob.reach(names.clone()));
    let hudi_partition = file.filter(|name| name.starts_with(".hoodie_partition_metadata"));
    for (depth, name) in names.clone().chain(hudi_partition).enumerate().take(reach) {
        let by_folder = MARKER_FOLDERS.iter().find(|(marker, _)| *marker == name);
        let kind = match by_folder {
            Some((_, kind)) => *kind,
            None if Some(name) == hudi_partition => HUDI,
            None if is_hidden_folder(name) => break,
            None if is_transactional(name) => "a transactional Hive table",
            None if name == "metadata" && file.is_some_and(is_iceberg_metadata) => ICEBERG,
            None => continue,
        };
        return Some(ManagedTable {
            kind,
            marker: location.describe(path),
            location: location.to_string(),
            is_at_root: depth == 0 && root == location.root() && location.glob().is_none(),
        });
    }
    None
}

/// `base_0000002`, `delta_0000001_0000001_0000` or `delete_delta_…`, perhaps with `_v0000123`.
fn is_transactional(name: &str) -> bool {
    let is_id = |part: &str| part.len() >= 7 && part.bytes().all(|c| c.is_ascii_digit());
    if let Some(rest) = name.strip_prefix("base_") {
        return is_id(rest.split_once("_v").map_or(rest, |(id, _)| id));
    }
    let ids = name
        .strip_prefix("delete_")
        .unwrap_or(name)
        .strip_prefix("delta_");
    ids.is_some_and(|ids| ids.split('_').take(2).filter(|id| is_id(id)).count() == 2)
}

fn is_iceberg_metadata(file: &str) -> bool {
    file.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// The Iceberg table of which `data` is the folder of that name.
pub(crate) async fn marked_beside(
    location: &Location,
    lister: &Lister,
    data: &Path,
) -> Result<Option<ManagedTable>> {
    let table = data.parent().unwrap_or_default();
    let metadata = table.clone().join("metadata");
    Ok(
        search_first_page(location, &table, lister.store().list(Some(&metadata)))
            .await?
            .0,
    )
}

/// Looks for the marker folders in `table` without listing all of it. On an object store, names
/// come in order, so they are on the first page, or on the first after `_`.
pub(crate) async fn marked_unlisted(
    location: &Location,
    lister: &Lister,
    table: &Path,
    is_first_page_known: bool,
) -> Result<Option<ManagedTable>> {
    let (store, search) = (lister.store(), |files| {
        search_first_page(location, table, files)
    });
    if location.is_local() {
        for (marker, _) in MARKER_FOLDERS {
            if let (Some(found), _) = search(store.list(Some(&table.clone().join(marker)))).await? {
                return Ok(Some(found));
            }
        }
        return Ok(None);
    }
    if !is_first_page_known {
        let (found, is_whole) = search(store.list(Some(table))).await?;
        if found.is_some() || is_whole {
            return Ok(found);
        }
    }
    Ok(
        search(store.list_with_offset(Some(table), &table.clone().join("_")))
            .await?
            .0,
    )
}

/// The first marker in `table` that the first page of `files` shows, and whether there are no more pages.
async fn search_first_page(
    location: &Location,
    table: &Path,
    files: BoxStream<'static, object_store::Result<ObjectMeta>>,
) -> Result<(Option<ManagedTable>, bool)> {
    let (mut files, mut count) = (files.take(PAGE_SIZE), 0);
    while let Some(file) = files.next().await {
        let file = match file {
            Ok(file) => file,
            Err(error) if is_outage(&error) => {
                return Err(ErrorKind::Store.at(location, error.into()));
            }
            // The user may have no right to look outside the location.
            Err(_) => break,
        };
        count += 1;
        // Another table's folder further down says nothing about this one.
        let mut names = file.location.prefix_match(table).into_iter().flatten();
        let is_marker = |name: &str| name == "metadata" || is_hidden_folder(name);
        if names.next().is_some_and(|name| is_marker(name.as_ref()))
            && let Some(found) = marked_by(location, table, &file.location, true)
        {
            return Ok((Some(found), false));
        }
    }
    Ok((None, count < PAGE_SIZE))
}
