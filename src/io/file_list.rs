//! Files that are known already, and answer in place of a listing.

use object_store::ObjectMeta;
use object_store::path::Path;

/// Sorted by path.
#[derive(Debug)]
pub(crate) struct FileList(Vec<ObjectMeta>);

impl FileList {
    pub(crate) fn new(mut files: Vec<ObjectMeta>) -> Self {
        files.sort_unstable_by(|a, b| a.location.as_ref().cmp(b.location.as_ref()));
        Self(files)
    }

    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.0
            .binary_search_by_key(&path.as_ref(), |file| file.location.as_ref())
            .is_ok()
    }

    pub(crate) fn below(&self, folder: &Path) -> &[ObjectMeta] {
        let prefix = match folder.is_root() {
            true => String::new(),
            false => format!("{folder}/"),
        };
        let start = (self.0).partition_point(|file| file.location.as_ref() < prefix.as_str());
        let from = &self.0[start..];
        &from[..from.partition_point(|file| file.location.as_ref().starts_with(&prefix))]
    }
}
