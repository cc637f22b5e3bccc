//! The terms in which every catalog describes a table.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer};

pub(super) type Properties = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct TableName {
    pub(super) database: String,
    pub(super) table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Glue names its fields, and the Metastore numbers them.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Column {
    #[serde(alias = "1")]
    pub(super) name: String,
    #[serde(rename = "Type", alias = "2", deserialize_with = "or_default")]
    pub(super) type_name: String,
    /// What Spark gives it in files that are older than it.
    #[serde(skip)]
    pub(super) default: Option<String>,
}

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    json: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}
