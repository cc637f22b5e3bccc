//! When two files are "the same version".
//!
//! They are if their `ObjectMeta`s are equal: path, size, time and tag. Every cache goes by that test.
//! [`FileVersion`] is the part of it that survives a move of the table, or another kind of request.

use chrono::{DateTime, Utc};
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

    pub(crate) fn has_size_of(&self, file: &ObjectMeta) -> bool {
        self.size == file.size
    }

    pub(crate) fn is_that_of(&self, file: &ObjectMeta, location: &Location) -> bool {
        let Self { size, tag } = Self::of(file, location);
        size == self.size && tag.zip(self.tag.as_ref()).is_none_or(|(a, b)| a == *b)
    }
}

/// What a file is known by under any spelling of its location: its name, size and time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct FileIdentity(String, u64, i64);

impl FileIdentity {
    pub(crate) fn of(file: &ObjectMeta) -> Self {
        let name = file.location.filename().unwrap_or_default();
        Self(name.to_owned(), file.size, file.last_modified.timestamp())
    }
}

/// A plan takes a file's size and time to a worker, but not its tag. So the tag goes as a time in 1970.
pub(crate) fn stamp_version(file: &mut ObjectMeta, is_local: bool) {
    // A table's log may give any time, which must not pass for a stamp.
    let unstamped = if is_stamp(file.last_modified) {
        DateTime::UNIX_EPOCH
    } else {
        file.last_modified
    };
    file.last_modified = stamp_of(file, is_local).unwrap_or(unstamped);
}

fn is_stamp(time: DateTime<Utc>) -> bool {
    time.timestamp_nanos_opt()
        .is_some_and(|time| (1..=STAMPS as i64).contains(&time))
}

fn stamp_of(file: &ObjectMeta, is_local: bool) -> Option<DateTime<Utc>> {
    // A disk's own tag has the inode, which may differ from host to host.
    let tag = match precondition(file)? {
        _ if is_local => file.last_modified.timestamp_millis().to_string(),
        tag => tag.trim_matches('"').to_owned(),
    };
    let hash = tag.bytes().fold(0_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    Some(DateTime::from_timestamp_nanos((hash % STAMPS) as i64 + 1))
}

/// The nanoseconds of a year. No file is from 1970.
const STAMPS: u64 = 365 * 86_400 * 1_000_000_000;

/// Whether a store's file is `now` the version that has been `listed`, and perhaps stamped.
#[cfg(feature = "distributed")]
pub(crate) fn is_stamped_version(listed: &ObjectMeta, now: &ObjectMeta, is_local: bool) -> bool {
    listed.size == now.size
        && (!is_stamp(listed.last_modified)
            || stamp_of(now, is_local).is_none_or(|stamp| stamp == listed.last_modified))
}

#[cfg(all(test, feature = "distributed"))]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_tells_versions_of_one_size_apart() {
        let tagged = |tag: &str| ObjectMeta {
            location: "a".into(),
            last_modified: DateTime::from_timestamp_nanos(1),
            size: 1,
            e_tag: Some(tag.to_owned()),
            version: None,
        };
        for (tag, is_same) in [("now", true), ("then", false), (LOGGED, true)] {
            let mut listed = tagged(tag);
            stamp_version(&mut listed, false);
            assert_eq!(is_stamped_version(&listed, &tagged("now"), false), is_same);
        }
    }
}
