//! Stores in the cloud, made from their URLs and from however the user is logged in.

mod aws;
mod connections;
mod region;
mod renewed;
mod s3;
mod stores;

pub use stores::CloudStores;
#[cfg(feature = "catalogs")]
pub(crate) use {connections::Connections, renewed::Renewed};
