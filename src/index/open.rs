//! The one way to open a table, whether a path, a lake, a statement or a Rust call names it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;

use super::common::FileIndex;
use super::directories::{Found, PartitionedListingOptions};
#[cfg(feature = "iceberg")]
use super::iceberg;
use crate::io::Location;

/// Opens whatever kind of table lies at `url`.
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
        match Found::at(session, location.clone(), options.clone()).await? {
            #[cfg(feature = "delta")]
            Found::Managed(table) if table.is_delta_root() && options.suit_a_table_format() => {
                return super::delta::open(session, location, options.version).await;
            }
            #[cfg(feature = "iceberg")]
            Found::Managed(table) if table.is_iceberg_root() && options.suit_a_table_format() => {
                iceberg::open_folder(session, location).await?
            }
            found => Arc::new(found.into_index(session).await?),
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
