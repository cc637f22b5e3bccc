//! Catalogs that are kept elsewhere: AWS Glue, a Hive Metastore, and Iceberg's REST protocol.
//!
//! Each is a `service` that names databases and tables, and gives a table's definition. `schemas` shows one to
//! DataFusion. A definition is looked up once for each statement that uses its table.

mod address;
mod glue;
mod glue_filter;
mod hive_table;
mod hive_types;
mod http;
mod metastore;
mod rest;
mod rest_login;
mod schemas;
mod service;
mod spark;
mod terms;
mod thrift;
mod vended;
mod view;

pub use address::Catalog;
pub(crate) use address::attach_catalog;
pub(crate) use schemas::WithDatabases;
pub(crate) use view::{CatalogView, ViewDialect};
