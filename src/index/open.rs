//! The one way to open a table, whether a path, a lake, a statement or a Rust call names it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;

use super::directories::{PartitionedListingOptions, open_directories};
use crate::io::Location;
use crate::scan::FileIndex;

/// Opens whatever kind of table lies at `url`.
///
/// It is first sampled as plain directories. That stops at the marker of a table format, such as
/// `_delta_log`, so telling the kinds apart costs a plain table no request.
pub(crate) async fn open_index(
    session: &dyn Session,
    url: &str,
    options: PartitionedListingOptions,
) -> Result<Arc<dyn FileIndex>> {
    let location = Location::parse(url)?;
    let index: Arc<dyn FileIndex> =
        match open_directories(session, location.clone(), options.clone()).await {
            #[cfg(feature = "delta")]
            Err(error)
                if super::directories::ManagedTable::is_delta(&error)
                    && options.suit_a_table_format() =>
            {
                return super::delta::open(session, location, options.version).await;
            }
            directories => Arc::new(directories?),
        };
    match options.version {
        Some(version) => index.at_version(session, version).await,
        None => Ok(index),
    }
}
