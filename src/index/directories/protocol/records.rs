//! What one look at a table's `.dpp` folder shows of its writes.

use std::collections::{HashMap, HashSet};

use datafusion::common::Result;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::path::Path;

use super::disk;
use super::write_id::{JOURNAL, WriteId};
use crate::io::Location;

/// A trace is removed once its number is this far behind the newest.
pub(crate) const KEPT_TRACES: u64 = 32;

#[derive(Debug, Default)]
pub(crate) struct Records {
    pub(super) leases: HashSet<WriteId>,
    pub(super) outcomes: HashSet<WriteId>,
    /// The latest commits, each with its number.
    pub(super) traces: HashMap<WriteId, u64>,
}

impl Records {
    /// A write makes its lease, outcome and trace in that order, which is also that of their names, and removes
    /// the outcome only after it has the trace. So a listing cannot pass between them.
    pub(crate) async fn read(
        store: &dyn ObjectStore,
        location: &Location,
        root: &Path,
    ) -> Result<Self> {
        let folder = root.clone().join(JOURNAL);
        let names: Vec<String> = match location.is_local() {
            true => disk::names_in(folder).await?,
            false => {
                let files = store.list(Some(&folder));
                files
                    .map_ok(|file| file.location.filename().unwrap_or_default().to_owned())
                    .try_collect()
                    .await?
            }
        };
        let mut records = Self::default();
        for name in &names {
            let (Some(id), Some((_, kind))) = (WriteId::parse(name), name.split_once('.')) else {
                continue;
            };
            match (kind, kind.strip_prefix("trace-").map(str::parse)) {
                ("lease", _) => _ = records.leases.insert(id),
                ("outcome", _) => _ = records.outcomes.insert(id),
                (_, Some(Ok(number))) => _ = records.traces.insert(id, number),
                _ => {}
            }
        }
        Ok(records)
    }

    /// The writes whose files will count or not count as they do now, for good.
    pub(crate) fn decided(&self) -> HashSet<WriteId> {
        self.outcomes
            .iter()
            .chain(self.traces.keys())
            .cloned()
            .collect()
    }

    pub(super) fn newest_trace(&self) -> u64 {
        self.traces.values().copied().max().unwrap_or(0)
    }

    /// Whether a trace with this number may have been removed.
    pub(super) fn has_outlived(&self, number: u64) -> bool {
        number.saturating_add(KEPT_TRACES) <= self.newest_trace()
    }
}
