//! The parts of a table's metadata file that a reader needs.

use std::collections::{BTreeMap, HashMap};
use std::time::UNIX_EPOCH;

use datafusion::common::{Result, exec_datafusion_err, not_impl_err, plan_datafusion_err};
use serde::Deserialize;

use super::schema::{MappedName, Schema};
use super::transform::Transform;
use crate::error::ErrorKind;
use crate::index::common::TableVersion;

const NEWEST_FORMAT: u32 = 3;
const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub(super) location: String,
    #[serde(default)]
    pub(super) table_uuid: Option<String>,
    #[serde(default)]
    schemas: Vec<Schema>,
    current_schema_id: Option<i32>,
    #[serde(default)]
    pub(super) partition_specs: Vec<Spec>,
    #[serde(default)]
    pub(super) default_spec_id: i32,
    #[serde(default)]
    properties: HashMap<String, String>,
    current_snapshot_id: Option<i64>,
    pub(super) snapshots: Option<Vec<Snapshot>>,
    /// The tags and branches.
    pub(super) refs: Option<BTreeMap<String, Reference>>,
    snapshot_log: Option<Vec<LoggedSnapshot>>,
    /// Version 1 may have only these, in place of the lists.
    schema: Option<Schema>,
    partition_spec: Option<Vec<PartitionField>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Spec {
    pub(super) spec_id: i32,
    pub(super) fields: Vec<PartitionField>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    #[serde(default)]
    pub(super) name: String,
    /// `None` for a transform of several columns.
    pub(super) source_id: Option<i32>,
    pub(super) field_id: Option<i64>,
    pub(super) transform: Transform,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub(super) snapshot_id: i64,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) manifest_list: Option<String>,
    /// Version 1 may name the manifests here, in place of a list.
    pub(super) manifests: Option<Vec<String>>,
    schema_id: Option<i32>,
    summary: Option<HashMap<String, serde_json::Value>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    pub(super) snapshot_id: i64,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Which snapshot is read.
#[derive(Debug, Clone, Copy)]
pub(super) enum At {
    Current,
    /// It has the columns that the table had then.
    Version(TableVersion),
    /// The newest snapshot of a branch, which has the table's columns of today.
    Branch(i64),
}

impl Snapshot {
    pub(super) fn summarized(&self, key: &str) -> Option<&str> {
        self.summary.as_ref()?.get(key)?.as_str()
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoggedSnapshot {
    snapshot_id: i64,
    timestamp_ms: i64,
}

impl Spec {
    /// The place of the field that holds the column `id` itself.
    pub(super) fn identity_of(&self, id: i32) -> Option<usize> {
        (self.fields.iter())
            .position(|f| f.source_id == Some(id) && f.transform == Transform::Identity)
    }

    pub(super) fn is_unpartitioned(&self) -> bool {
        self.fields
            .iter()
            .all(|field| field.transform == Transform::Void)
    }
}

impl Metadata {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Version {
            format_version: u32,
        }
        let invalid =
            |error| exec_datafusion_err!("This is not an Iceberg table's metadata: {error}");
        let Version { format_version } = serde_json::from_slice(json).map_err(invalid)?;
        if format_version > NEWEST_FORMAT {
            return not_impl_err!(
                "Iceberg's format version {format_version}. Versions 1 to {NEWEST_FORMAT} can be read"
            );
        }
        let mut metadata: Self = serde_json::from_slice(json).map_err(invalid)?;
        if metadata.schemas.is_empty() {
            metadata.schemas.extend(metadata.schema.take());
        }
        if metadata.partition_specs.is_empty() {
            let fields = metadata.partition_spec.take().unwrap_or_default();
            metadata.partition_specs.push(Spec { spec_id: 0, fields });
        }
        Ok(metadata)
    }

    pub(super) fn reference(&self, name: &str) -> Result<At> {
        match self.refs.as_ref().and_then(|refs| refs.get(name)) {
            Some(tag) if tag.kind.as_deref() == Some("tag") => Ok(At::Version(
                TableVersion::Number(tag.snapshot_id.cast_unsigned()),
            )),
            Some(branch) => Ok(At::Branch(branch.snapshot_id)),
            None if let Ok(id) = name.parse() => Ok(At::Version(TableVersion::Number(id))),
            None if name == "main" => Ok(At::Current),
            None => {
                let cause = plan_datafusion_err!(
                    "The table has no tag or branch '{name}'. history() lists their names"
                );
                Err(ErrorKind::TableNotFound.at(&self.location, cause))
            }
        }
    }

    /// The snapshot `at` some point, with the schema that it is read by.
    /// A table has no snapshot until its first write.
    pub(super) fn snapshot(&self, at: At) -> Result<(Option<&Snapshot>, &Schema)> {
        let missing = |what: String| {
            let cause = plan_datafusion_err!("The table has no {what}. It may have expired");
            ErrorKind::TableNotFound.at(&self.location, cause)
        };
        let id = match at {
            At::Branch(id) => Some(id.into()),
            At::Current => self
                .current_snapshot_id
                .filter(|id| *id != -1)
                .map(i128::from),
            At::Version(TableVersion::Number(id)) => Some(id.into()),
            At::Version(TableVersion::At(time)) => {
                let millis = time
                    .duration_since(UNIX_EPOCH)
                    .map_or(-1, |since| since.as_millis() as i128);
                let mut log = self.snapshot_log.iter().flatten();
                let logged = log.rfind(|entry| i128::from(entry.timestamp_ms) <= millis);
                Some(
                    logged
                        .ok_or_else(|| missing("snapshot that is so old".into()))?
                        .snapshot_id
                        .into(),
                )
            }
        };
        let find = |id| {
            let found = self
                .snapshots
                .iter()
                .flatten()
                .find(|s| i128::from(s.snapshot_id) == id);
            found.ok_or_else(|| missing(format!("snapshot with the id {id}")))
        };
        let snapshot = id.map(find).transpose()?;
        let schema_id = snapshot
            .filter(|_| matches!(at, At::Version(_)))
            .and_then(|s| s.schema_id)
            .or(self.current_schema_id);
        let schema = self
            .schemas
            .iter()
            .rfind(|s| schema_id.is_none_or(|id| s.schema_id == id));
        let schema = schema
            .ok_or_else(|| exec_datafusion_err!("The metadata lacks the snapshot's schema"))?;
        Ok((snapshot, schema))
    }

    /// The newest schema with all these fields, some of which may have been dropped since.
    pub(super) fn schema_with(&self, ids: &[i32]) -> Option<&Schema> {
        let has_all = |schema: &&Schema| ids.iter().all(|id| schema.find(*id).is_some());
        self.schemas
            .iter()
            .filter(has_all)
            .max_by_key(|schema| schema.schema_id)
    }

    pub(super) fn spec(&self, id: i32) -> Result<&Spec> {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        spec.ok_or_else(|| exec_datafusion_err!("The metadata lacks the partition spec {id}"))
    }

    /// Whether some files may have been imported from another kind of table.
    pub(super) fn has_name_mapping(&self) -> bool {
        self.properties.contains_key(NAME_MAPPING)
    }

    /// The names of the columns in files that have no field ids.
    pub(super) fn name_mapping(&self) -> Result<Vec<MappedName>> {
        // ClickHouse writes neither ids nor a mapping. The schemas can tell the names, if none has been removed.
        let is_whole = (0..)
            .zip(&self.schemas)
            .all(|(id, schema)| schema.schema_id == id);
        match self.properties.get(NAME_MAPPING) {
            Some(json) => serde_json::from_str(json)
                .map_err(|error| exec_datafusion_err!("'{NAME_MAPPING}' is invalid: {error}")),
            None => Ok(MappedName::of_history(&self.schemas)
                .filter(|_| is_whole)
                .unwrap_or_default()),
        }
    }
}
