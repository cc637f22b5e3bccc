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
mod schemas;
mod service;
mod thrift;

pub use address::Catalog;
pub(crate) use address::attach_catalog;
pub(super) use schemas::WithDatabases;
