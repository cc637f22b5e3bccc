//! A table as Glue and the Metastore describe it, and the index that it opens as.
//!
//! Glue names the fields. The Metastore numbers them, and those numbers are the aliases here.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_datafusion_err, not_impl_err};
use serde::{Deserialize, Deserializer};

use super::hive_types::parse_type;
use super::spark;
use super::terms::{Column, Properties, TableName, or_default};
use crate::format::Serde;
use crate::index::FileIndex;
use crate::index::{
    Details, HiveTable, RegisteredPartition, Registry, open_delta, open_iceberg_file,
    open_projected, open_registered, open_unpartitioned,
};
use crate::io::Location;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Table {
    #[serde(alias = "7", deserialize_with = "or_default")]
    storage_descriptor: Storage,
    #[serde(alias = "8", deserialize_with = "or_default")]
    pub(super) partition_keys: Vec<Column>,
    #[serde(alias = "9", deserialize_with = "properties")]
    pub(super) parameters: Properties,
    #[serde(alias = "10", deserialize_with = "or_default")]
    pub(super) view_original_text: String,
    #[serde(alias = "11", deserialize_with = "or_default")]
    pub(super) view_expanded_text: String,
    #[serde(alias = "12", deserialize_with = "or_default")]
    pub(super) table_type: String,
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
    #[serde(alias = "10", deserialize_with = "properties")]
    parameters: Properties,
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
    #[serde(alias = "7", default, deserialize_with = "properties")]
    parameters: Properties,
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
        if self.has("table_type", "iceberg") {
            let address = self.parameters.get("metadata_location");
            let file = Location::at_address(
                address.ok_or_else(|| not_impl_datafusion_err!("It has no 'metadata_location'"))?,
                None,
            )?;
            return open_iceberg_file(session, &file, file.root()).await;
        }
        // Spark goes by its own path, and may leave a placeholder in the usual place.
        let is_by_spark = spark::provider(&self.parameters).is_some();
        let is_placeholder =
            storage.location.is_empty() || storage.location.contains("__PLACEHOLDER__");
        let path = storage
            .serde_info
            .parameters
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case("path"));
        let address = path
            .filter(|_| is_by_spark || is_placeholder)
            .map_or(&storage.location, |(_, path)| path);
        if self.has("table_type", "delta") || self.has("spark.sql.sources.provider", "delta") {
            return open_delta(session, Location::at_address(address, None)?, None).await;
        }
        let has_keys = !self.partition_keys.is_empty();
        let serde = match self.parameters.get("storage_handler") {
            _ if self.has("transactional", "true") || self.table_type == "GOVERNED" => {
                return not_impl_err!(
                    "It is a transactional table. Have its own engine copy it into an external table of Parquet files"
                );
            }
            _ if is_by_spark && has_keys && !self.has("spark.sql.partitionProvider", "catalog") => {
                return not_impl_err!(
                    "Spark has not registered its partitions. Run MSCK REPAIR TABLE there"
                );
            }
            Some(handler) => Err(format!("the storage handler '{handler}'")),
            None => self.serde(storage, &Properties::new()),
        };
        let serde = serde.map_err(|what| {
            not_impl_datafusion_err!(
                "It has {what}, which cannot be read here. Have its own engine copy it into a plain Parquet table"
            )
        })?;
        // Some of Glue's clients list the keys among the columns too.
        let is_key = |column: &&Column| {
            self.partition_keys
                .iter()
                .any(|key| key.name.eq_ignore_ascii_case(&column.name))
        };
        let all = self.columns()?;
        let stored = Vec::from_iter(all.iter().filter(|column| !is_key(column)));
        if stored.is_empty() || (serde != Serde::Parquet && stored.len() < all.len()) {
            return not_impl_err!("It has no columns, or one that is named like a partition key");
        }
        let every = || stored.iter().copied().chain(&self.partition_keys);
        let unreadable = every().filter_map(|column| {
            let obstacle = match (parse_type(&column.type_name), &column.default) {
                (None, _) => format!("the type '{}'", column.type_name),
                (_, default) => format!(
                    "Spark's default {}, which its older files do not hold",
                    default.as_ref()?
                ),
            };
            Some((column.name.to_lowercase(), obstacle))
        });
        let padded =
            every().filter(|column| column.type_name.trim().to_lowercase().starts_with("char"));
        let table = HiveTable {
            location: Location::at_address(address, None)?,
            columns: fields(stored.iter().copied())?,
            keys: fields(&self.partition_keys)?,
            unreadable: unreadable.collect(),
            padded: padded.map(|column| column.name.to_lowercase()).collect(),
            serde,
        };
        match has_keys {
            false => open_unpartitioned(table, session).await,
            true if self.has("projection.enabled", "true") => {
                open_projected(table, &self.parameters, session).await
            }
            true => open_registered(&table, registry, session).await,
        }
    }

    /// Spark's own schema if it has one, since it may have left a stand-in for Hive's.
    pub(super) fn columns(&self) -> Result<Vec<Column>> {
        let hive_s = &self.storage_descriptor.columns;
        let is_stand_in = matches!(&hive_s[..], [only] if only.name == "col" && only.type_name == "array<string>");
        let is_spark_s =
            is_stand_in || hive_s.is_empty() || spark::provider(&self.parameters).is_some();
        let spark_s = is_spark_s
            .then(|| spark::columns(&self.parameters))
            .transpose()?;
        Ok(spark_s.flatten().unwrap_or_else(|| hive_s.clone()))
    }

    /// Whether its files' columns go by their places, so that a partition's own list of them matters.
    pub(super) fn goes_by_position(&self) -> bool {
        matches!(
            self.serde(&self.storage_descriptor, &Properties::new()),
            Ok(Serde::Text(_))
        )
    }

    /// How the files of `storage` are written, which is the table's own or that of a partition with these `properties`.
    fn serde(&self, storage: &Storage, properties: &Properties) -> Result<Serde, String> {
        // Where Hive could not read its table, Spark names a SerDe of text for any format.
        if let Some(format) = spark::provider(&self.parameters)
            && (storage.input_format.ends_with("SequenceFileInputFormat")
                || storage.input_format.is_empty())
        {
            return match format.to_lowercase().contains("parquet") {
                true => Ok(Serde::Parquet),
                false => Err(format!(
                    "Spark's own format '{format}'; query its location as a path"
                )),
            };
        }
        let own = &self.storage_descriptor;
        let class = [storage, own]
            .into_iter()
            .map(|one| &one.serde_info.serialization_library)
            .find(|class| !class.is_empty());
        let changed = storage
            .parameters
            .iter()
            .filter(|(key, value)| own.parameters.get(*key) != Some(value));
        // A partition that states its format has its own separator, even one that it does not call `field.delim`.
        let mut inherited = own.serde_info.parameters.clone();
        if (storage.serde_info.parameters).contains_key("serialization.format") {
            inherited.remove("field.delim");
        }
        let layers = [
            &own.parameters,
            &inherited,
            &storage.serde_info.parameters,
            &self.parameters,
        ];
        let all = layers
            .into_iter()
            .flatten()
            .chain(changed)
            .chain(properties)
            .filter(|(key, _)| !key.starts_with("spark."));
        let properties = all
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        Serde::parse(
            class.map_or("", String::as_str),
            &storage.input_format,
            &properties,
        )
    }

    pub(super) fn registered(&self, partitions: Vec<Partition>) -> Vec<RegisteredPartition> {
        let own = &self.storage_descriptor;
        let serde = self.serde(own, &Properties::new());
        let registered = |Partition {
                              values,
                              storage_descriptor: storage,
                              parameters,
                          }| {
            let is_alike = serde == Ok(Serde::Parquet)
                && storage.serde_info.serialization_library == own.serde_info.serialization_library
                && storage.input_format == own.input_format
                && !storage
                    .serde_info
                    .parameters
                    .contains_key("parquet.column.index.access");
            let details = match (!is_alike).then(|| self.serde(&storage, &parameters)) {
                Some(Err(obstacle)) => Details::Unreadable(obstacle),
                Some(other) if other != serde => Details::Unreadable(
                    "another SerDe than its table, or other properties of it, such as a separator or a header".to_owned(),
                ),
                Some(Ok(Serde::Text(_))) if !are_in_same_places(&storage.columns, &own.columns) => {
                    Details::Unreadable("its columns in other places than its table".to_owned())
                }
                _ if storage.location.is_empty() => Details::Unreadable("no location".to_owned()),
                _ => Details::Folder(storage.location),
            };
            RegisteredPartition { values, details }
        };
        partitions.into_iter().map(registered).collect()
    }
}

/// A table may have gained columns at its end since a partition was made, or have given one another name or type.
fn are_in_same_places(partition: &[Column], table: &[Column]) -> bool {
    let is_among = |column: &Column, all: &[Column]| {
        all.iter()
            .any(|other| other.name.eq_ignore_ascii_case(&column.name))
    };
    partition.iter().zip(table).all(|(then, now)| {
        let is_renamed = || {
            then.type_name.eq_ignore_ascii_case(&now.type_name)
                && !is_among(then, table)
                && !is_among(now, partition)
        };
        then.name.eq_ignore_ascii_case(&now.name) || is_renamed()
    })
}

/// A column of an unknown type is given as text. No scan may read it.
pub(super) fn fields<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<Fields> {
    let mut names = HashSet::new();
    let field = |Column {
                     name, type_name, ..
                 }: &Column| match names.insert(name.to_lowercase()) {
        true => Ok(Field::new(
            name.to_lowercase(),
            parse_type(type_name).unwrap_or(DataType::Utf8),
            true,
        )),
        false => not_impl_err!("It has two columns named '{name}'"),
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
