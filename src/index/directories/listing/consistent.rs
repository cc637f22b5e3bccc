//! Lists a partition until two listings agree.
//!
//! A listing is not a snapshot. One that passes the place of a manifest just before it is made can go
//! on to see old files beside new ones. But no name is used twice, so the files that two listings in a
//! row have shown were all there at once.

use std::collections::HashSet;

use datafusion::common::{DataFusionError, Result};
use object_store::path::Path;
use object_store::{Error, ObjectMeta};

use super::manifest::{WriteId, live_files};
use crate::error::table_changed;
use crate::index::directories::layout::Layout;
use crate::io::Lister;

pub(super) const MAX_LISTINGS: usize = 32;
const EXACT_LISTINGS: usize = 8;

pub(super) fn changed_directory(layout: &Layout, directory: &Path) -> DataFusionError {
    let path = layout.location.describe(directory);
    let cause = Error::Precondition {
        path: path.clone(),
        source: "its listings disagree".into(),
    };
    table_changed(path, cause.into())
}

/// The committed files in the `directories` of one partition. `first` is a listing of them, if the
/// caller has one already.
pub(super) async fn list_until_stable(
    layout: &Layout,
    lister: &Lister,
    directories: &[Path],
    mut first: Option<Vec<ObjectMeta>>,
) -> Result<Vec<ObjectMeta>> {
    let (mut previous, mut committed) = (None::<HashSet<Path>>, HashSet::new());
    for listings in 0..MAX_LISTINGS {
        let listed = match first.take() {
            Some(listed) => listed,
            None => lister.all_below(directories).await?,
        };
        let store = lister.store().as_ref();
        let Some(mut live) = live_files(store, &layout.location, listed, &mut committed).await?
        else {
            previous = None;
            continue;
        };
        let mut current = HashSet::new();
        for file in &live {
            current.extend(layout.is_data(file)?.then(|| file.location.clone()));
        }
        if let Some(previous) = previous.filter(|previous| agree(previous, &current, listings)) {
            live.retain(|f| previous.contains(&f.location) || !current.contains(&f.location));
            return Ok(live);
        }
        previous = Some(current);
    }
    Err(changed_directory(layout, &directories[0]))
}

/// Whether the listing `previous` was a true state of the partition, given the `current` one after it.
///
/// It was if none of its files has gone, and none of ours has come. A steady feed of inserts would
/// never allow
/// that. So after [`EXACT_LISTINGS`], an insert may have come too, if `previous` has no part of it.
pub(super) fn agree(previous: &HashSet<Path>, current: &HashSet<Path>, listings: usize) -> bool {
    let arrivals = current.difference(previous).filter_map(WriteId::of_file);
    let arrivals: HashSet<_> = arrivals.collect();
    let are_whole_inserts = || {
        let mut known = previous.iter().filter_map(WriteId::of_file);
        !arrivals.iter().any(WriteId::is_exclusive) && !known.any(|id| arrivals.contains(&id))
    };
    previous.is_subset(current)
        && (arrivals.is_empty() || (listings >= EXACT_LISTINGS && are_whole_inserts()))
}
