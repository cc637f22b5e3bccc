//! Lists a partition until two listings agree.
//!
//! A listing takes time. If a manifest appears just after the listing has passed its name, the listing can
//! show old files beside new ones. No file name is ever reused, so files that two consecutive listings
//! both show did exist together.

use std::collections::HashSet;

use datafusion::common::{DataFusionError, Result};
use object_store::path::Path;
use object_store::{Error, ObjectMeta};

use super::evidence::live_files;
use super::write_id::WriteId;
use crate::error::table_changed;
use crate::index::directories::layout::Layout;
use crate::io::Lister;

pub(crate) const MAX_LISTINGS: usize = 32;
const EXACT_LISTINGS: usize = 8;

pub(crate) fn changed_directory(layout: &Layout, directory: &Path) -> DataFusionError {
    let path = layout.location.describe(directory);
    let cause = Error::Precondition {
        path: path.clone(),
        source: "its listings disagree".into(),
    };
    table_changed(path, cause.into())
}

/// The committed files in the `directories` of one partition. `first` is a listing of them, if the
/// caller has one already.
pub(crate) async fn list_until_stable(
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
/// It was if no file has gone, and no write of ours has added one. A steady feed of inserts would never allow
/// that. So after [`EXACT_LISTINGS`], new inserts are tolerated, as long as `previous` has none of their files.
pub(crate) fn agree(previous: &HashSet<Path>, current: &HashSet<Path>, listings: usize) -> bool {
    let arrivals = current.difference(previous).filter_map(WriteId::of_file);
    let arrivals: HashSet<_> = arrivals.collect();
    let are_whole_inserts = || {
        let mut known = previous.iter().filter_map(WriteId::of_file);
        !arrivals.iter().any(WriteId::is_exclusive) && !known.any(|id| arrivals.contains(&id))
    };
    previous.is_subset(current)
        && (arrivals.is_empty() || (listings >= EXACT_LISTINGS && are_whole_inserts()))
}
