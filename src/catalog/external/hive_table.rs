//! A table as Glue and the Metastore describe it, and the index that it opens as.
//!
//! Glue names the fields. The Metastore numbers them, and those numbers are the aliases here.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_datafusion_err, not_impl_err};
use serde::{Deserialize, Deserializer};

use super::hive_types::parse_type;
use super::service::TableName;
use crate::format::Serde;
use crate::index::FileIndex;
use crate::index::{
    Details, HiveTable, RegisteredPartition, Registry, open_delta, open_iceberg_file,
    open_projected, open_registered, open_unpartitioned,
};
use crate::io::Location;

type Properties = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Table {
    #[serde(alias = "7", deserialize_with = "or_default")]
    storage_descriptor: Storage,
    #[serde(alias = "8", deserialize_with = "or_default")]
    pub(super) partition_keys: Vec<Column>,
    #[serde(alias = "9", deserialize_with = "properties")]
    parameters: Properties,
    #[serde(alias = "12", deserialize_with = "or_default")]
    table_type: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Column {
    #[serde(alias = "1")]
    pub(super) name: String,
    #[serde(rename = "Type", alias = "2", deserialize_with = "or_default")]
    pub(super) type_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Storage {
    #[serde(alias = "1", deserialize_with = "or_default")]
    columns: Vec<Column>,
    #[serde(alias = "2", deserialize_with = "or_default")]
    location: String,
    #[serde(alias = "3", deserialize_with = "or_default")]
    input_format: String,
    #[serde(alias = "7", deserialize_with = "or_default")]
    serde_info: SerdeInfo,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SerdeInfo {
    #[serde(alias = "2", deserialize_with = "or_default")]
    serialization_library: String,
    #[serde(alias = "3", deserialize_with = "properties")]
    parameters: Properties,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Partition {
    #[serde(alias = "1")]
    pub(super) values: Vec<String>,
    #[serde(alias = "6", default, deserialize_with = "or_default")]
    storage_descriptor: Storage,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    json: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

fn properties<'de, D: Deserializer<'de>>(json: D) -> Result<Properties, D::Error> {
    let all: BTreeMap<String, Option<String>> = or_default(json)?;
    Ok(all
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect())
}

impl Table {
    fn has(&self, key: &str, value: &str) -> bool {
        self.parameters
            .get(key)
            .is_some_and(|known| known.eq_ignore_ascii_case(value))
    }

    pub(super) async fn open(
        &self,
        registry: Arc<dyn Registry>,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        let storage = &self.storage_descriptor;
        if self.table_type.to_uppercase().contains("VIEW") {
            return not_impl_err!(
                "It is a view. Create it again with CREATE VIEW, in this engine's SQL"
            );
        }
        if self.has("table_type", "iceberg") {
            let address = self.parameters.get("metadata_location");
            let file = Location::at_address(
                address.ok_or_else(|| not_impl_datafusion_err!("It has no 'metadata_location'"))?,
                None,
            )?;
            return open_iceberg_file(session, &file, file.root()).await;
        }
        // Spark may leave a placeholder in the usual place.
        let is_placeholder =
            storage.location.is_empty() || storage.location.contains("__PLACEHOLDER__");
        let address = storage
            .serde_info
            .parameters
            .get("path")
            .filter(|_| is_placeholder)
            .unwrap_or(&storage.location);
        if self.has("table_type", "delta") || self.has("spark.sql.sources.provider", "delta") {
            return open_delta(session, Location::at_address(address, None)?, None).await;
        }
        let is_by_spark = self.parameters.contains_key("spark.sql.sources.provider");
        let has_keys = !self.partition_keys.is_empty();
        let serde = match self.parameters.get("storage_handler") {
            _ if self.has("transactional", "true") || self.table_type == "GOVERNED" => {
                return not_impl_err!("It is a transactional table");
            }
            _ if is_by_spark && has_keys && !self.has("spark.sql.partitionProvider", "catalog") => {
                return not_impl_err!(
                    "Spark has not registered its partitions. Run MSCK REPAIR TABLE there"
                );
            }
            Some(handler) => Err(format!("the storage handler '{handler}'")),
            None => self.serde(storage),
        };
        let table = HiveTable {
            serde: serde.map_err(|what| {
                not_impl_datafusion_err!(
                    "It has {what}. Only Parquet, delimited text and JSON can be read"
                )
            })?,
            location: Location::at_address(address, None)?,
            // Some of Glue's clients list the keys among the columns too.
            columns: fields(storage.columns.iter().filter(|c| {
                self.partition_keys
                    .iter()
                    .all(|key| !key.name.eq_ignore_ascii_case(&c.name))
            }))?,
            keys: fields(&self.partition_keys)?,
        };
        if table.columns.is_empty()
            || (table.serde != Serde::Parquet && table.columns.len() < storage.columns.len())
        {
            return not_impl_err!("It has no columns, or one that is named like a partition key");
        }
        match has_keys {
            false => open_unpartitioned(table, session).await,
            true if self.has("projection.enabled", "true") => {
                open_projected(table, &self.parameters, session).await
            }
            true => open_registered(&table, registry, session).await,
        }
    }

    /// How the files of `storage` are written, which is the table's own or a partition's.
    fn serde(&self, storage: &Storage) -> Result<Serde, String> {
        let (own, given) = (&self.storage_descriptor.serde_info, &storage.serde_info);
        let class = if given.serialization_library.is_empty() {
            own
        } else {
            given
        };
        let all = own
            .parameters
            .iter()
            .chain(&given.parameters)
            .chain(&self.parameters);
        let properties = all
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        Serde::parse(
            &class.serialization_library,
            &storage.input_format,
            &properties,
        )
    }

    pub(super) fn registered(&self, partitions: Vec<Partition>) -> Vec<RegisteredPartition> {
        let own = &self.storage_descriptor;
        let serde = self.serde(&self.storage_descriptor);
        let registered = |Partition {
                              values,
                              storage_descriptor: storage,
                          }| {
            let is_alike =
                storage.serde_info == own.serde_info && storage.input_format == own.input_format;
            let details = match (!is_alike).then(|| self.serde(&storage)) {
                Some(Err(obstacle)) => Details::Unreadable(obstacle),
                Some(other) if other != serde => Details::Unreadable(
                    "another SerDe than its table, or other properties of it".to_owned(),
                ),
                _ if storage.location.is_empty() => Details::Unreadable("no location".to_owned()),
                _ => Details::Folder(storage.location),
            };
            RegisteredPartition { values, details }
        };
        partitions.into_iter().map(registered).collect()
    }
}

fn fields<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<Fields> {
    let mut names = HashSet::new();
    let field = |Column { name, type_name }: &Column| match parse_type(type_name) {
        _ if !names.insert(name.to_lowercase()) => {
            not_impl_err!("It has two columns named '{name}'")
        }
        Some(data_type) => Ok(Field::new(name.to_lowercase(), data_type, true)),
        None => not_impl_err!("Column '{name}' has the type '{type_name}'"),
    };
    columns.into_iter().map(field).collect()
}

/// The partitions of one table, as a catalog's `service` registers them.
#[derive(Debug)]
pub(super) struct Partitions<S> {
    pub(super) service: Arc<S>,
    pub(super) name: TableName,
    pub(super) table: Table,
}

impl<S> Partitions<S> {
    pub(super) fn of(service: Arc<S>, name: &TableName, table: &Table) -> Arc<Self> {
        let (name, table) = (name.clone(), table.clone());
        Arc::new(Self {
            service,
            name,
            table,
        })
    }
}
