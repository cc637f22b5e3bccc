//! A write's id, and the names that are made of it.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use object_store::path::Path;
use uuid::{Builder, Uuid, Version};

use crate::index::directories::layout::last_name;

/// The folder in a table's root that holds the records of its writes.
pub(crate) const JOURNAL: &str = ".dpp";

/// All but the last eight digits of a UUID that begins with the time. Those digits number the files.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct WriteId(String);

impl WriteId {
    const LENGTH: usize = 28;

    pub(crate) fn new(is_exclusive: bool) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let millis = now.unwrap_or_default().as_millis() as u64;
        let [random @ .., _, _, _, _, _, _] = *Uuid::new_v4().as_bytes();
        let version = match is_exclusive {
            true => Version::Custom,
            false => Version::SortRand,
        };
        let mut id = Builder::from_unix_timestamp_millis(millis, &random)
            .with_version(version)
            .into_uuid()
            .to_string();
        id.truncate(Self::LENGTH);
        Self(id)
    }

    /// The id with which `text` begins.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let id = text.get(..Self::LENGTH)?;
        let version = Uuid::try_parse(&format!("{id}00000000"))
            .ok()?
            .get_version();
        matches!(version, Some(Version::Custom | Version::SortRand)).then(|| Self(id.to_owned()))
    }

    /// The write that made a data file.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        Self::parse(last_name(path).strip_prefix("part-")?)
    }

    /// The write whose manifest is at `path`, if one is.
    pub(crate) fn of_manifest(path: &Path) -> Option<Self> {
        let name = last_name(path).strip_prefix(".dpp-")?;
        Self::parse(name).filter(|_| &name[Self::LENGTH..] == ".manifest")
    }

    /// Whether only one such write may change a directory at a time. That is any but an insert.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.0.as_bytes()[14] == b'8'
    }

    pub(crate) fn file_stem(&self, number: u32) -> String {
        format!("part-{self}{number:08x}")
    }

    pub(crate) fn manifest_in(&self, directory: &Path) -> Path {
        directory.clone().join(format!(".dpp-{self}.manifest"))
    }

    pub(super) fn trace_in(&self, root: &Path, number: u64) -> Path {
        root.clone()
            .join(JOURNAL)
            .join(format!("{self}.trace-{number}"))
    }

    pub(crate) fn outcome_in(&self, root: &Path) -> Path {
        root.clone().join(JOURNAL).join(format!("{self}.outcome"))
    }
}

impl fmt::Display for WriteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
