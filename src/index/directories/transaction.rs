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
use super::kept_columns::keep_columns;
use super::layout::{KeyValue, Layout, PartitionColumn, Position, check_unmanaged, for_writing};
use super::listing::{KnownWrites, TableListing, Watches};
use super::placement::Placement;
use super::protocol::{Commit, Journal, Replacement, Staging, WriteId, replace_file};
use super::replaceable::of_its_format;
use super::sample::sample;
use crate::error::ErrorKind;
use crate::index::common::{Intent, KeyOrigins, Transaction};
use crate::io::{Lister, Location, child_path};
use crate::scan::FileSet;
use datafusion::common::plan_datafusion_err;
use futures::TryStreamExt;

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
    /// What the scan for the rows to change has listed.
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
    watches: Arc<Watches>,
}

/// Begins a `COPY` to `location`, with a level of directories for each of the `keys`.
pub(crate) fn begin_copy(
    location: Location,
    keys: &[FieldRef],
    extension: &str,
    intent: Intent,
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
        intent,
        extension,
        Default::default(),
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
        let mut transaction = Self::new(
            Arc::clone(&table.layout),
            intent,
            extension,
            Arc::clone(&table.known_writes),
        );
        (transaction.table, transaction.origins) = (Some(table), origins);
        Ok(Arc::new(transaction))
    }

    fn new(layout: Arc<Layout>, intent: Intent, extension: String, known: KnownWrites) -> Self {
        Self {
            id: WriteId::new(intent != Intent::Insert),
            listing: Arc::new(TableListing::new(&layout, known)),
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
    async fn check_location(&self, lister: &Lister, context: &Arc<TaskContext>) -> Result<()> {
        let (layout, location) = (&self.layout, &self.layout.location);
        check_unmanaged(location, &context.runtime_env()).await?;
        // The option lets a managed table be read, and not written.
        if layout.choice.ignore_table_format {
            let mut layout = Layout::clone(layout);
            layout.choice.ignore_table_format = false;
            sample(&layout, lister, true).await?;
        }
        if (self.intent.overwrites() || self.intent == Intent::Copy) && location.file().is_none() {
            let files = self.listing.files(context).await?;
            for file in files.below(location.root()) {
                if layout.is_data(file)? && self.intent == Intent::Copy {
                    return exec_err!(
                        "The folder has data already, such as {}. Add rows with INSERT INTO, or \
                         replace them with INSERT OVERWRITE, or with the option OVERWRITE of COPY",
                        location.describe(&file.location)
                    );
                }
                if self.intent == Intent::Replace
                    && layout.is_data(file)?
                    && !self.could_have_written(&file.location)
                {
                    return exec_err!(
                        "OVERWRITE replaces only {} files, in the folder itself or in key=value directories, and not {}",
                        self.extension,
                        location.describe(&file.location)
                    );
                }
            }
        }
        Ok(())
    }

    /// Whether a `COPY` of this format, with any keys, could have made the `file`.
    fn could_have_written(&self, file: &Path) -> bool {
        let folders = file.parent().unwrap_or_default();
        let mut folders = folders
            .prefix_match(self.layout.location.root())
            .into_iter()
            .flatten();
        file.as_ref().ends_with(&self.extension)
            && folders.all(|folder| folder.as_ref().contains('='))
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
            None => seen,
        };
        replaced.retain(|file| is_chosen(&file.location));
        let paths = replaced.iter().map(|file| file.location.clone()).collect();
        let mut replacement = self.replacement.lock();
        (replacement.replaced, replacement.spared) = (replaced, spared);
        Ok(paths)
    }

    /// Has an overwrite remove the files of each partition that it has written to or cleared.
    async fn replace_partitions(&self) -> Result<()> {
        let (layout, written) = (&self.layout, std::mem::take(&mut *self.written.lock()));
        let takes_all = self.intent == Intent::Replace && layout.location.file().is_none();
        if !takes_all && (self.intent != Intent::Overwrite || written.is_empty()) {
            return Ok(());
        }
        let (files, mut old) = (self.listing.files(&self.prepared()?.context).await?, vec![]);
        for file in files.below(layout.location.root()) {
            if layout.is_data(file)?
                && (takes_all
                    || layout
                        .values_of(&Position::default(), &file.location)?
                        .is_some_and(|values| written.contains(&values)))
            {
                old.push(file.clone());
            }
        }
        self.replace(old, |_| true).await.map(drop)
    }

    /// What the commit removes. Fails if the statement has read part of another write.
    async fn replacement(&self) -> Result<Replacement> {
        self.prepared()?.watches.confirm().await?;
        let claims_table = self.intent == Intent::Merge && !self.written.lock().is_empty();
        self.replace_partitions().await?;
        Ok(Replacement {
            extension: self.layout.choice.extension.clone(),
            takes_partitions: !self.intent.changes_rows(),
            claims_table,
            read_elsewhere: std::mem::take(&mut *self.listing.read_elsewhere.lock()),
            ..std::mem::take(&mut *self.replacement.lock())
        })
    }

    /// Two merges of one new key may share no file, and even no directory. So the later must find that the rows which
    /// it has matched against are no longer all.
    async fn check_reading(&self) -> Result<()> {
        let (
            Prepared {
                journal, watches, ..
            },
            Some(table),
        ) = (self.prepared()?, &self.table)
        else {
            return Ok(());
        };
        if self.intent != Intent::Merge {
            return Ok(());
        }
        let lister = Lister::new(Arc::clone(&journal.store), &journal.location);
        watches
            .table(&self.layout, &lister, &table.known_writes)
            .check_again()
            .await
    }

    fn next_stem(&self) -> String {
        self.id.file_stem(self.files_begun.fetch_add(1, Relaxed))
    }
}

#[async_trait]
impl Transaction for DirectoryTransaction {
    fn id(&self) -> String {
        self.id.to_string()
    }

    fn owns(&self, scanned: &dyn FileSet) -> bool {
        self.listing.overlaps(&scanned.metadata().location)
    }

    fn files_to_read(&self, scanned: &dyn FileSet) -> Result<Option<Arc<dyn FileSet>>> {
        let Some(files) = (scanned as &dyn std::any::Any).downcast_ref::<DirectoryFiles>() else {
            return Ok(None);
        };
        let location = &scanned.metadata().location;
        if files.is_vacant() && location.resolved() != self.layout.location.resolved() {
            let cause = plan_datafusion_err!(
                "The write reads {location}, which has no files. If that is misspelt, it would pass for an empty table"
            );
            return Err(ErrorKind::TableNotFound.at(location, cause));
        }
        Ok(match self.intent {
            Intent::Insert | Intent::Copy => None,
            Intent::Overwrite | Intent::Replace => {
                Some(files.listed_from(ListingSource::Overwrite(Arc::clone(&self.listing))))
            }
            _ => Some(files.listed_from(ListingSource::Recorded(Arc::clone(&self.listed)))),
        })
    }

    async fn prepare(
        &self,
        context: &Arc<TaskContext>,
        bytes_written: Count,
    ) -> Result<Arc<dyn ObjectStore>> {
        let location = &self.layout.location;
        let (journal, watches) = (
            Journal::try_new(location, context)?,
            Watches::awaited(context),
        );
        let lister = Lister::new(Arc::clone(&journal.store), location);
        (self.check_location(&lister, context).await).map_err(for_writing)?;
        let prepared = self.prepared.get_or_init(|| Prepared {
            context: Arc::clone(context),
            watches,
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
            let replaces = self.intent.overwrites() || self.intent.changes_rows();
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
        let stem = self.next_stem();
        let (directory, values) = self.prepared()?.placement.find(values).await?;
        let file = child_path(directory, &format!("{stem}{}", self.extension))?;
        if !self.layout.covers(&file) {
            return exec_err!("A new file would not be part of the table. Name a folder instead");
        }
        self.written.lock().insert(values);
        Ok(file)
    }

    async fn clear_partition(&self, values: &[ScalarValue]) -> Result<()> {
        let (_, values) = self.prepared()?.placement.find(values).await?;
        self.written.lock().insert(values);
        Ok(())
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

    fn copy_of(&self, original: &Path, mark: &str) -> Result<Path> {
        // Two endings are enough for `.csv.gz`.
        let name = original.filename().unwrap_or_default();
        let endings = name
            .rmatch_indices('.')
            .take(2)
            .last()
            .map_or("", |(at, _)| &name[at..]);
        let endings = if endings.ends_with(&self.layout.choice.extension) {
            endings
        } else {
            &self.extension
        };
        let path = child_path(
            original.parent().unwrap_or_default(),
            &format!("{}{mark}{endings}", self.next_stem()),
        )?;
        self.replacement
            .lock()
            .originals
            .insert(path.clone(), original.clone());
        Ok(path)
    }

    async fn last_file(&self) -> Result<Option<ObjectMeta>> {
        let Some(table) = self
            .table
            .as_ref()
            .filter(|_| self.files_begun.load(Relaxed) == 0)
        else {
            return Ok(None);
        };
        self.replace_partitions().await?;
        let replaced = self.replacement.lock().replaced.clone();
        let paths = HashSet::<_>::from_iter(replaced.iter().map(|file| &file.location));
        let Some(smallest) = replaced.iter().min_by_key(|file| file.size) else {
            return Ok(None);
        };
        let (store, location) = (&self.prepared()?.journal.store, &self.layout.location);
        let mut pages = Lister::new(Arc::clone(store), location).descendants(location.root());
        while let Some(page) = pages.try_next().await? {
            for file in page {
                if !paths.contains(&file.location) && self.layout.is_data(&file)? {
                    return Ok(None);
                }
            }
        }
        if table.metadata.format.magic().is_none() {
            keep_columns(store, &self.layout, table.metadata.schema.file_schema()).await?;
        }
        Ok(Some(smallest.clone()))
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
            Some(commit) => {
                commit
                    .finish(staging.close().await, replacement, self.check_reading())
                    .await
            }
            None => replace_file(journal, staging.close().await, replacement.map(drop))
                .await
                .map(|()| None),
        };
        if let Some(table) = &self.table {
            table.note_change();
            if let Ok(Some(records)) = &outcome {
                *table.known_writes.lock() = Arc::new(records.decided());
            }
        }
        outcome.map(drop).map_err(for_writing)
    }
}

impl fmt::Debug for DirectoryTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DirectoryTransaction({})", self.id)
    }
}
