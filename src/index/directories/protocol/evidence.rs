//! Which of a directory's files count while it has a manifest.
//!
//! A file is left out only on positive evidence: a trace, an outcome or a lease. A manifest without any is a request
//! that came late, or part of a copy of the table. Where the records and the files do not tell one story, the reader
//! fails and names the manifest.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Result, exec_err};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use super::manifest::{COMMITTED, Manifest, beside, read_if_there};
use super::records::Records;
use super::write_id::WriteId;
use crate::io::Location;

/// What the records say of a write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Committed,
    Aborted,
    /// It has a lease, and no outcome.
    Undecided,
    /// It has no record.
    Unknown,
}

impl Standing {
    /// `None` if the write has made progress since the `records` were read.
    pub(super) async fn of(
        id: &WriteId,
        records: &Records,
        store: &dyn ObjectStore,
        root: &Path,
    ) -> Result<Option<Self>> {
        // A write that has finished can still be "aborted" by a late request, so its trace comes first.
        Ok(if records.traces.contains_key(id) {
            Some(Self::Committed)
        } else if records.outcomes.contains(id) {
            let outcome = read_if_there(store, &id.outcome_in(root)).await?;
            outcome.map(|text| {
                if text == COMMITTED {
                    Self::Committed
                } else {
                    Self::Aborted
                }
            })
        } else if records.leases.contains(id) {
            Some(Self::Undecided)
        } else {
            Some(Self::Unknown)
        })
    }
}

/// The files of a manifest that a listing shows.
#[derive(Default)]
struct Shown {
    added: Vec<Path>,
    replaced: Vec<Path>,
    /// A file with the name and size of a replaced one, but another time or tag, as in a copy.
    lookalike: Option<Path>,
}

impl Shown {
    fn of(
        manifest: &Manifest,
        path: &Path,
        listed: &HashMap<&Path, &ObjectMeta>,
        location: &Location,
    ) -> Result<Self> {
        let mut shown = Self::default();
        for name in &manifest.added {
            shown
                .added
                .extend(Some(beside(path, name)?).filter(|file| listed.contains_key(file)));
        }
        for (name, version) in &manifest.replaced {
            match listed.get(&beside(path, name)?) {
                Some(file) if version.is_that_of(file, location) => {
                    shown.replaced.push(file.location.clone())
                }
                Some(file) if version.has_size_of(file) => {
                    shown.lookalike = Some(file.location.clone())
                }
                _ => {}
            }
        }
        Ok(shown)
    }

    /// The files that do not count, or else why that cannot be told. The write `is_old` if its trace could be gone.
    fn dead(
        self,
        manifest: &Manifest,
        standing: Standing,
        is_old: bool,
    ) -> Result<Vec<Path>, &'static str> {
        const NO_RECORD: &str = "No record says whether its write took effect";
        let has_new = !self.added.is_empty();
        let old_count = self.replaced.len() + usize::from(self.lookalike.is_some());
        let is_in_doubt = has_new || manifest.added.is_empty() && old_count > 0;
        match standing {
            Standing::Committed if self.lookalike.is_some() => Err(
                "Its write took effect, and a file that it replaced has another time or tag now",
            ),
            Standing::Committed if old_count > 0 && self.added.len() < manifest.added.len() => {
                Err("Its write took effect, and a file that it added is missing")
            }
            Standing::Committed => Ok(self.replaced),
            Standing::Aborted => Ok(self.added),
            Standing::Undecided if is_old && is_in_doubt => Err(NO_RECORD),
            Standing::Undecided if has_new && old_count == 0 && !manifest.replaced.is_empty() => {
                Err("Its write has no outcome, and the files that it replaces are missing")
            }
            Standing::Undecided => Ok(self.added),
            // A write that had ended would have left a trace, unless that is too long ago.
            Standing::Unknown
                if is_in_doubt && (old_count > 0 || manifest.after.is_some() && !is_old) =>
            {
                Err(NO_RECORD)
            }
            Standing::Unknown => Ok(vec![]),
        }
    }
}

/// The `listed` files without those that a manifest hides. `None` if a write has made progress since
/// the listing, which must then be repeated.
///
/// `committed` holds the writes known to have committed before the listing began. Any found now are
/// added.
pub(super) async fn live_files(
    store: &dyn ObjectStore,
    location: &Location,
    mut listed: Vec<ObjectMeta>,
    committed: &mut HashSet<WriteId>,
) -> Result<Option<Vec<ObjectMeta>>> {
    let by_path: HashMap<_, _> = listed.iter().map(|f| (&f.location, f)).collect();
    let (mut dead, mut news, mut records) = (HashSet::new(), vec![], HashMap::new());
    for path in listed.iter().map(|file| &file.location) {
        let Some(id) = WriteId::of_manifest(path) else {
            continue;
        };
        let Some(manifest) = Manifest::read(store, location, path).await? else {
            return Ok(None);
        };
        let (shown, root) = (
            Shown::of(&manifest, path, &by_path, location)?,
            manifest.root(path),
        );
        let (mut standing, mut is_old) = (Standing::Committed, false);
        if !committed.contains(&id) {
            if !records.contains_key(&root) {
                records.insert(root.clone(), Records::read(store, location, &root).await?);
            }
            is_old = manifest
                .after
                .is_some_and(|number| records[&root].has_outlived(number));
            match Standing::of(&id, &records[&root], store, &root).await? {
                None => return Ok(None),
                Some(Standing::Committed) if shown.added.len() < manifest.added.len() => {
                    committed.insert(id);
                    return Ok(None);
                }
                Some(Standing::Committed) => news.push(id),
                // A write that has just ended may have no record, but then it has no manifest either.
                Some(_) if read_if_there(store, path).await?.is_none() => return Ok(None),
                Some(other) => standing = other,
            }
        }
        match shown.dead(&manifest, standing, is_old) {
            Ok(files) => dead.extend(files.into_iter().chain([path.clone()])),
            Err(doubt) => {
                return exec_err!(
                    "Cannot tell which files count beside the manifest {}. {doubt}, as in a copy of a table that was \
                     being written. Copy the table again, or remove the manifest together with either the files that \
                     it has 'replaced' or those that it has 'added'",
                    location.describe(path)
                );
            }
        }
    }
    committed.extend(news);
    listed.retain(|file| !dead.contains(&file.location));
    Ok(Some(listed))
}
