//! Lists a partition until two listings agree.
//!
//! A listing is not a snapshot. One that passes the place of a manifest just before it is made can go
//! on to see old files beside new ones. But no name is used twice, so the files that two listings in a
//! row have shown were all there at once.

use std::collections::HashSet;

use datafusion::common::{DataFusionError, Result};
use object_store::path::Path;
use object_store::{Error, ObjectMeta};

use super::lister::Lister;
use super::manifest::{WriteId, live_files};
use super::table_layout::Layout;

pub(super) const MAX_LISTINGS: usize = 32;
const EXACT_LISTINGS: usize = 8;

const CHANGED: &str = "The table changed while it was being read. Run the query again";

/// The store's `error` about a file that a listing showed, with the cure.
pub(crate) fn changed(error: DataFusionError) -> DataFusionError {
    error.context(CHANGED)
}

/// Whether `error` is one of [`changed`].
pub(crate) fn is_changed(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ObjectStore(_))
        && error.to_string().contains(CHANGED)
}

pub(super) fn changed_directory(layout: &Layout, directory: &Path) -> DataFusionError {
    changed(DataFusionError::from(Error::Precondition {
        path: layout.location.describe(directory),
        source: "its listings disagree".into(),
    }))
}

/// The files that count in the `directories` of one partition, of which `first` may be a listing.
pub(super) async fn settle(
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

/// Whether `previous` will do, after so many `listings`.
///
/// Files of other writers may have come since. A steady feed of our own inserts would starve readers, so
/// in the end those may too. `previous` then has each insert whole, but perhaps not in the order of commits.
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
