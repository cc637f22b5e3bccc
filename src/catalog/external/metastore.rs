//! The Hive Metastore, from version 2.3 on.
//!
//! Its filters cannot hold a list of keys. So a scan fetches all the partitions' names, which spell their values,
//! and asks for the details of those that it keeps.

use std::collections::HashMap;
use std::io::ErrorKind::{ConnectionRefused, InvalidData, InvalidInput};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::instant::Instant;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use url::Url;

use super::hive_table::{Partitions, Table};
use super::service::{DEADLINE, Service, catalog_error, within_deadline};
use super::terms::TableName;
use super::thrift::Argument::{self, Short, Struct, Text, Texts};
use super::thrift::call;
use super::view::CatalogView;
use crate::error::table_changed;
use crate::index::FileIndex;
use crate::index::{DEFAULT_PARTITION, Details, RegisteredPartition, Registry};
use crate::scan::PartitionFilter;

const DEFAULT_PORT: u16 = 9083;
const PAUSES: [Duration; 3] = [
    Duration::from_millis(50),
    Duration::from_millis(200),
    Duration::from_millis(800),
];
/// The field of `get_table_req`'s result that holds a `NoSuchObjectException`.
const NO_SUCH_TABLE: &str = "2";

#[derive(Debug)]
pub(super) struct Metastore {
    host: String,
    address: String,
}

impl Metastore {
    pub(super) fn at(url: &Url) -> Self {
        let host = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(DEFAULT_PORT)
        );
        Self {
            address: format!("thrift://{host}"),
            host,
        }
    }

    async fn call(&self, method: &'static str, arguments: Vec<Argument>) -> Result<Json> {
        let (host, arguments, start) = (self.host.clone(), Struct(arguments), Instant::now());
        let calling = SpawnedTask::spawn_blocking(move || {
            // Each call only reads, so one whose connection is dropped can be made again.
            let attempt = || call(&host, method, &arguments);
            PAUSES
                .iter()
                .fold(attempt(), |outcome, pause| match outcome {
                    Err(thrift::Error::Transport(_)) if start.elapsed() < DEADLINE / 2 => {
                        std::thread::sleep(*pause);
                        attempt()
                    }
                    outcome => outcome,
                })
        });
        let outcome = async {
            calling
                .join()
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
        };
        within_deadline(&self.address, outcome)
            .await?
            .map_err(|error| match error {
                thrift::Error::Application(refusal) => catalog_error(
                    &self.address,
                    InvalidInput,
                    format_args!("answered: {}", refusal.message),
                ),
                thrift::Error::Transport(cause) => {
                    let what = format_args!(
                        "cannot be reached: {}. It must need neither Kerberos nor TLS",
                        cause.message
                    );
                    catalog_error(&self.address, ConnectionRefused, what)
                }
                other => catalog_error(
                    &self.address,
                    InvalidData,
                    format_args!("does not speak Thrift's binary protocol: {other}"),
                ),
            })
    }

    fn value_of<T: DeserializeOwned>(&self, mut result: Json) -> Result<T> {
        let Some(value) = result.get_mut("0").map(Json::take) else {
            let exception = result
                .as_object()
                .and_then(|fields| fields.values().next()?["1"].as_str());
            return Err(catalog_error(
                &self.address,
                InvalidInput,
                format_args!("answered: {}", exception.unwrap_or("nothing")),
            ));
        };
        serde_json::from_value(value).map_err(|_| {
            catalog_error(
                &self.address,
                InvalidData,
                "sent a reply that its protocol does not allow",
            )
        })
    }
}

fn arguments(name: &TableName) -> Vec<Argument> {
    vec![Text(name.database.clone()), Text(name.table.clone())]
}

#[async_trait]
impl Service for Metastore {
    type Definition = Table;

    async fn databases(&self) -> Result<Vec<String>> {
        self.value_of(self.call("get_all_databases", vec![]).await?)
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.value_of(
            self.call("get_all_tables", vec![Text(database.to_owned())])
                .await?,
        )
    }

    async fn definition(&self, name: &TableName) -> Result<Option<Table>> {
        #[derive(Deserialize)]
        struct Found {
            #[serde(rename = "1")]
            table: Table,
        }
        let result = self
            .call("get_table_req", vec![Struct(arguments(name))])
            .await?;
        match result.get(NO_SUCH_TABLE) {
            Some(_) => Ok(None),
            None => Ok(Some(self.value_of::<Found>(result)?.table)),
        }
    }

    fn view(name: &TableName, table: &Table) -> Result<Option<CatalogView>> {
        CatalogView::of(name, table)
    }

    async fn open(
        self: Arc<Self>,
        name: &TableName,
        table: &Table,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        table.open(Partitions::of(self, name, table), session).await
    }
}

impl Partitions<Metastore> {
    async fn ask<T: DeserializeOwned>(&self, method: &'static str, last: Argument) -> Result<T> {
        let arguments = arguments(&self.name).into_iter().chain([last]).collect();
        self.service
            .value_of(self.service.call(method, arguments).await?)
    }
}

#[async_trait]
impl Registry for Partitions<Metastore> {
    fn lists_all(&self) -> bool {
        true
    }

    async fn candidates(&self, _filter: &PartitionFilter) -> Result<Vec<RegisteredPartition>> {
        let names: Vec<String> = self.ask("get_partition_names", Short(-1)).await?;
        let value = |level: &str| {
            percent_decode_str(level.split_once('=').unwrap_or_default().1)
                .decode_utf8_lossy()
                .into_owned()
        };
        let partition = |name: String| RegisteredPartition {
            values: name.split('/').map(value).collect(),
            details: Details::Unfetched(name),
        };
        Ok(names.into_iter().map(partition).collect())
    }

    async fn details(&self, wanted: Vec<RegisteredPartition>) -> Result<Vec<RegisteredPartition>> {
        let names = wanted
            .iter()
            .filter_map(|partition| match &partition.details {
                Details::Unfetched(name) => Some(name.clone()),
                _ => None,
            });
        let found = self.table.registered(
            self.ask("get_partitions_by_names", Texts(names.collect()))
                .await?,
        );
        // A partition's name spells an empty value as NULL.
        let named = |values: &[String]| {
            Vec::from_iter(
                values
                    .iter()
                    .map(|v| if v.is_empty() { DEFAULT_PARTITION } else { v }.to_owned()),
            )
        };
        let mut found: HashMap<_, _> = found
            .into_iter()
            .map(|one| (named(&one.values), one))
            .collect();
        let in_order = wanted
            .into_iter()
            .map(|RegisteredPartition { values, .. }| {
                let dropped = || {
                    table_changed(
                        &self.name,
                        exec_datafusion_err!(
                            "The partition {values:?} of {} has been dropped",
                            self.name
                        ),
                    )
                };
                found.remove(&values).ok_or_else(dropped)
            });
        in_order.collect()
    }
}
