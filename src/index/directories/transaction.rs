//! One write to a table of directories, or to the folder or file of a `COPY`.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Result, ScalarValue, exec_err, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::Count;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use super::files::{DirectoryFiles, ListingSource};
use super::index::DirectoryIndex;
use super::layout::{KeyValue, Layout, PartitionColumn, Position, check_unmanaged, for_writing};
use super::listing::TableListing;
use super::placement::Placement;
use super::protocol::{Commit, Journal, Replacement, Staging, WriteId, replace_file};
use super::replaceable::of_its_format;
use super::sample::sample;
use crate::index::common::{Intent, KeyOrigins, Transaction};
use crate::io::{Lister, Location, child_path};
use crate::scan::FileSet;

pub(super) struct DirectoryTransaction {
    id: WriteId,
    intent: Intent,
    layout: Arc<Layout>,
    /// `None` for a `COPY`.
    table: Option<Arc<DirectoryIndex>>,
    /// The ending of new files, with its dot.
    extension: String,
    origins: KeyOrigins,
    /// What an overwrite reads and replaces.
    listing: Arc<TableListing>,
    /// What the scan of a `DELETE` has listed.
    listed: Arc<Mutex<Vec<PartitionedFile>>>,
    prepared: OnceLock<Prepared>,
    commit: Mutex<Option<Commit>>,
    files_begun: AtomicU32,
    /// The values of each partition that has a new file.
    written: Mutex<HashSet<Vec<ScalarValue>>>,
    replacement: Mutex<Replacement>,
}

struct Prepared {
    context: Arc<TaskContext>,
    journal: Journal,
    staging: Staging,
    placement: Placement,
}

/// Begins a `COPY` to `location`, with a level of directories for each of the `keys`.
pub(crate) fn begin_copy(
    location: Location,
    keys: &[FieldRef],
    extension: &str,
) -> Result<Arc<dyn Transaction>> {
    let column = |key: &FieldRef| PartitionColumn::declared(key.name(), key.data_type(), None);
    let grammar = KeyValue {
        columns: keys.iter().map(column).collect::<Result<_>>()?,
        ..KeyValue::default()
    };
    let layout = Layout {
        location,
        grammar: Arc::new(grammar),
        choice: Default::default(),
    };
    let extension = format!(".{}", extension.trim_start_matches('.'));
    Ok(Arc::new(DirectoryTransaction::new(
        Arc::new(layout),
        Intent::Copy,
        extension,
    )))
}

impl DirectoryTransaction {
    pub(super) fn of_table(
        table: Arc<DirectoryIndex>,
        intent: Intent,
        origins: KeyOrigins,
    ) -> Result<Arc<dyn Transaction>> {
        let format = table.metadata.format.stock();
        let chosen = &table.layout.choice.extension;
        let usual = match format.compression_type() {
            Some(compression) => format!(".{}", format.get_ext_with_compression(&compression)?),
            None => format!(".{}", format.get_ext()),
        };
        let extension = if usual.ends_with(chosen) {
            usual
        } else {
            chosen.clone()
        };
        let mut transaction = Self::new(Arc::clone(&table.layout), intent, extension);
        (transaction.table, transaction.origins) = (Some(table), origins);
        Ok(Arc::new(transaction))
    }

    fn new(layout: Arc<Layout>, intent: Intent, extension: String) -> Self {
        Self {
            id: WriteId::new(intent != Intent::Insert),
            listing: Arc::new(TableListing::new(&layout)),
            table: None,
            origins: vec![],
            listed: Arc::default(),
            prepared: OnceLock::new(),
            commit: Mutex::default(),
            files_begun: AtomicU32::new(0),
            written: Mutex::default(),
            replacement: Mutex::default(),
            intent,
            layout,
            extension,
        }
    }

    fn prepared(&self) -> Result<&Prepared> {
        let prepared = self.prepared.get();
        prepared.ok_or_else(|| internal_datafusion_err!("The write has not been prepared"))
    }

    /// Fails if the location belongs to a table format, or if a `COPY` would add to data that is there.
    async fn check_location(&self, lister: &Lister, context: &TaskContext) -> Result<()> {
        let (layout, location) = (&self.layout, &self.layout.location);
        check_unmanaged(location, &context.runtime_env()).await?;
        // The option lets a managed table be read, and not written.
        if layout.choice.ignore_table_format {
            let mut layout = Layout::clone(layout);
            layout.choice.ignore_table_format = false;
            sample(&layout, lister, true).await?;
        }
        if matches!(self.intent, Intent::Overwrite | Intent::Copy) && location.file().is_none() {
            let files = self.listing.files(context).await?;
            for file in files.below(location.root()) {
                if layout.is_data(file)? && self.intent == Intent::Copy {
                    return exec_err!(
                        "The folder has data already, such as {}. Add rows with INSERT INTO, or \
                         replace them with INSERT OVERWRITE",
                        location.describe(&file.location)
                    );
                }
            }
        }
        Ok(())
    }

    /// Has the commit remove the files that `is_chosen` picks among all those `seen` in some partitions.
    async fn replace(
        &self,
        seen: Vec<ObjectMeta>,
        is_chosen: impl Fn(&Path) -> bool,
    ) -> Result<HashSet<Path>> {
        let spared = seen.iter().map(|file| file.location.clone()).collect();
        let mut replaced = match &self.table {
            Some(table) => of_its_format(table, seen, &self.prepared()?.context).await?,
            None => vec![],
        };
        replaced.retain(|file| is_chosen(&file.location));
        let paths = replaced.iter().map(|file| file.location.clone()).collect();
        let extension = self.layout.choice.extension.clone();
        *self.replacement.lock() = Replacement {
            replaced,
            spared,
            extension,
        };
        Ok(paths)
    }

    /// What the commit removes.
    async fn replacement(&self) -> Result<Replacement> {
        if self.intent == Intent::Overwrite {
            let layout = &self.layout;
            let files = self.listing.files(&self.prepared()?.context).await?;
            let (written, mut old) = (std::mem::take(&mut *self.written.lock()), vec![]);
            for file in files.below(layout.location.root()) {
                if layout.is_data(file)?
                    && let Some(values) = layout.values_of(&Position::default(), &file.location)?
                    && written.contains(&values)
                {
                    old.push(file.clone());
                }
            }
            self.replace(old, |_| true).await?;
        }
        Ok(std::mem::take(&mut *self.replacement.lock()))
    }
}

#[async_trait]
impl Transaction for DirectoryTransaction {
    fn id(&self) -> String {
        self.id.to_string()
    }

    fn files_to_read(&self, scanned: &dyn FileSet) -> Option<Arc<dyn FileSet>> {
        let files = (scanned as &dyn std::any::Any).downcast_ref::<DirectoryFiles>()?;
        let source = match self.intent {
            Intent::Overwrite => ListingSource::Overwrite(Arc::clone(&self.listing)),
            Intent::Delete => ListingSource::Recorded(Arc::clone(&self.listed)),
            Intent::Insert | Intent::Copy => return None,
        };
        (self.listing.overlaps(&scanned.metadata().location)).then(|| files.listed_from(source))
    }

    async fn prepare(
        &self,
        context: &Arc<TaskContext>,
        bytes_written: Count,
    ) -> Result<Arc<dyn ObjectStore>> {
        let location = &self.layout.location;
        let journal = Journal::try_new(location, context)?;
        let lister = Lister::new(Arc::clone(&journal.store), location);
        (self.check_location(&lister, context).await).map_err(for_writing)?;
        let prepared = self.prepared.get_or_init(|| Prepared {
            context: Arc::clone(context),
            staging: Staging::new(
                Arc::clone(&journal.store),
                location,
                &self.id,
                bytes_written,
            ),
            placement: Placement::new(&self.layout, lister, self.origins.clone()),
            journal,
        });
        Ok(Arc::new(prepared.staging.clone()))
    }

    async fn start(&self) -> Result<()> {
        // One file is put in place in one step, and needs no commit.
        if self.layout.location.file().is_none() {
            let replaces = matches!(self.intent, Intent::Overwrite | Intent::Delete);
            let commit =
                Commit::begin(self.prepared()?.journal.clone(), self.id.clone(), replaces).await?;
            *self.commit.lock() = Some(commit);
        }
        Ok(())
    }

    async fn new_file(&self, values: &[ScalarValue]) -> Result<Path> {
        if let Some(file) = self.layout.location.file() {
            return Ok(file.clone());
        }
        let stem = self.id.file_stem(self.files_begun.fetch_add(1, Relaxed));
        let (directory, values) = self.prepared()?.placement.find(values).await?;
        let file = child_path(directory, &format!("{stem}{}", self.extension))?;
        if !self.layout.covers(&file) {
            return exec_err!("A new file would not be part of the table. Name a folder instead");
        }
        self.written.lock().insert(values);
        Ok(file)
    }

    async fn remove(&self, paths: &[&str]) -> Result<Vec<PartitionedFile>> {
        let listed = std::mem::take(&mut *self.listed.lock()).into_iter();
        let listed = BTreeMap::from_iter(listed.map(|file| (file.path().to_string(), file)));
        let find = |path: &&str| {
            let file = listed.get(*path).cloned();
            file.ok_or_else(|| internal_datafusion_err!("The write has not listed {path}"))
        };
        let mut files = paths.iter().map(find).collect::<Result<Vec<_>>>()?;
        let partitions = HashSet::<_>::from_iter(files.iter().map(|file| &file.partition_values));
        let seen = listed
            .values()
            .filter(|file| partitions.contains(&file.partition_values));
        let seen = seen.map(|file| file.object_meta.clone()).collect();
        let chosen = HashSet::<_>::from_iter(paths);
        let removed = self
            .replace(seen, |path| chosen.contains(&path.as_ref()))
            .await?;
        files.retain(|file| removed.contains(file.path()));
        Ok(files)
    }

    async fn end(&self, written: Result<()>) -> Result<()> {
        let Prepared {
            journal, staging, ..
        } = self.prepared()?;
        let replacement = match written {
            Ok(()) => self.replacement().await,
            Err(error) => Err(staging.cause_of(error)),
        };
        let commit = self.commit.lock().take();
        let outcome = match commit {
            Some(commit) => commit.finish(staging.close().await, replacement).await,
            None => replace_file(journal, staging.close().await, replacement.map(drop)).await,
        };
        self.table.iter().for_each(|table| table.note_change());
        outcome.map_err(for_writing)
    }
}

impl fmt::Debug for DirectoryTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DirectoryTransaction({})", self.id)
    }
}
