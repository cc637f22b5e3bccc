//! The one way to open a table, whether a path, a lake, a statement or a Rust call names it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;

#[cfg(any(feature = "delta", feature = "iceberg"))]
use super::directories::ManagedTable;
use super::directories::{PartitionedListingOptions, open_directories};
#[cfg(feature = "iceberg")]
use super::iceberg;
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
    #[cfg(feature = "iceberg")]
    if iceberg::is_metadata_file(location.name())
        && location.glob().is_none()
        && options.suit_a_table_format()
    {
        let index = iceberg::open_iceberg_file(session, &location, location.root()).await?;
        return at_version(index, session, &options).await;
    }
    let index: Arc<dyn FileIndex> =
        match open_directories(session, location.clone(), options.clone()).await {
            #[cfg(feature = "delta")]
            Err(error) if ManagedTable::is_delta(&error) && options.suit_a_table_format() => {
                return super::delta::open(session, location, options.version).await;
            }
            #[cfg(feature = "iceberg")]
            Err(error) if ManagedTable::is_iceberg(&error) && options.suit_a_table_format() => {
                iceberg::open_folder(session, location).await?
            }
            directories => Arc::new(directories?),
        };
    at_version(index, session, &options).await
}

async fn at_version(
    index: Arc<dyn FileIndex>,
    session: &dyn Session,
    options: &PartitionedListingOptions,
) -> Result<Arc<dyn FileIndex>> {
    match options.version {
        Some(version) => index.at_version(session, version).await,
        None => Ok(index),
    }
}
