//! When two files are "the same version".
//!
//! They are if their `ObjectMeta`s are equal: path, size, time and tag. Every cache goes by that test.
//! [`FileVersion`] is the part of it that survives a move of the table, or another kind of request.

use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::location::Location;

/// Begins the tag of a file that a table's log describes. It is weak, so no store is ever sent it.
pub(crate) const LOGGED: &str = "W/logged-";

/// The tag to send as `If-Match`. A weak tag never satisfies that header.
pub(super) fn precondition(file: &ObjectMeta) -> Option<&str> {
    let tag = file.e_tag.as_deref();
    tag.filter(|tag| !tag.is_empty() && !tag.starts_with("W/"))
}

/// Whether equal metadata proves equal bytes. Without a strong tag, two versions of one size that were
/// written in one second look alike. But a table format never changes a file that its log names.
pub(super) fn identifies_content(file: &ObjectMeta) -> bool {
    let is_logged = file
        .e_tag
        .as_ref()
        .is_some_and(|tag| tag.starts_with(LOGGED));
    is_logged || precondition(file).is_some()
}

/// A file's size and tag, as a write's manifest stores them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    size: u64,
    tag: Option<String>,
}

impl FileVersion {
    /// A disk's own tag has the inode, which does not survive a move of the table.
    pub(crate) fn of(file: &ObjectMeta, location: &Location) -> Self {
        let tag = match location.is_local() {
            true => Some(file.last_modified.timestamp_micros().to_string()),
            false => (file.e_tag.as_ref()).map(|tag| tag.trim_matches('"').to_owned()),
        };
        Self {
            size: file.size,
            tag,
        }
    }

    pub(crate) fn is_that_of(&self, file: &ObjectMeta, location: &Location) -> bool {
        let Self { size, tag } = Self::of(file, location);
        size == self.size && tag.zip(self.tag.as_ref()).is_none_or(|(a, b)| a == *b)
    }
}
