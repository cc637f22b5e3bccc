//! A view of Glue or the Metastore: another engine's query, which the SQL front end plans for each statement.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, exec_datafusion_err, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use serde::Deserialize;

use super::hive_table::{Table, fields};
use super::spark;
use super::terms::{Column, TableName};
use crate::async_method::async_method;
use crate::plan::Plan;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ViewDialect {
    /// Also that of Hive.
    Spark,
    /// Also that of Athena and Presto.
    Trino,
}

#[derive(Debug)]
pub(crate) struct CatalogView {
    pub(crate) name: String,
    pub(crate) sql: String,
    pub(crate) dialect: ViewDialect,
    /// What its engine calls this catalog, and the database of any table that the query names without one.
    pub(crate) catalog: String,
    pub(crate) database: String,
    pub(crate) columns: SchemaRef,
    /// The query's own name for each of the `columns`.
    pub(crate) outputs: Vec<String>,
    pub(crate) plan: OnceLock<LogicalPlan>,
}

/// Trino keeps this in a comment, as JSON in Base64.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TrinoView {
    original_sql: String,
    catalog: Option<String>,
    schema: Option<String>,
    columns: Vec<TrinoColumn>,
}

#[derive(Deserialize)]
struct TrinoColumn {
    name: String,
    r#type: String,
}

impl CatalogView {
    pub(super) fn of(name: &TableName, table: &Table) -> Result<Option<Self>> {
        let (kind, properties) = (table.table_type.to_uppercase(), &table.parameters);
        if !kind.contains("VIEW") {
            return Ok(None);
        }
        let text = [&table.view_expanded_text, &table.view_original_text]
            .into_iter()
            .find(|text| !text.is_empty());
        let is_plain = kind == "VIRTUAL_VIEW" && !properties.contains_key("metadata_location");
        let Some(text) = text.filter(|_| {
            is_plain
                && !table
                    .view_original_text
                    .starts_with("/* Presto Materialized")
        }) else {
            return not_impl_err!(
                "It is a materialized view, an Iceberg view, or one whose query is not shown. Query its tables instead"
            );
        };
        let (sql, dialect, catalog, database, columns) = match table
            .view_original_text
            .trim()
            .strip_prefix("/* Presto View:")
        {
            Some(encoded) => {
                let json = BASE64_STANDARD
                    .decode(encoded.trim_end_matches("*/").trim())
                    .ok();
                let view = json.and_then(|json| serde_json::from_slice::<TrinoView>(&json).ok());
                let view =
                    view.ok_or_else(|| exec_datafusion_err!("The view's definition is damaged"))?;
                let columns = view.columns.into_iter().map(|c| Column {
                    name: c.name,
                    type_name: c.r#type,
                    default: None,
                });
                (
                    view.original_sql,
                    ViewDialect::Trino,
                    view.catalog,
                    view.schema,
                    columns.collect(),
                )
            }
            None => {
                let place = spark::numbered(properties, "view.catalogAndNamespace.part");
                let [catalog, database] =
                    [0, 1].map(|at| place.get(at).map(|name| (*name).to_owned()));
                let database =
                    database.or_else(|| properties.get("view.default.database").cloned());
                (
                    text.clone(),
                    ViewDialect::Spark,
                    catalog,
                    database,
                    [table.columns()?, table.partition_keys.clone()].concat(),
                )
            }
        };
        let outputs = spark::numbered(properties, "view.query.out.col");
        let outputs = columns.iter().enumerate().map(|(at, column)| {
            outputs
                .get(at)
                .copied()
                .unwrap_or(&column.name)
                .to_lowercase()
        });
        Ok(Some(Self {
            name: name.to_string(),
            catalog: catalog.unwrap_or_default().to_lowercase(),
            database: database.unwrap_or_else(|| name.database.clone()),
            outputs: outputs.collect(),
            columns: Arc::new(Schema::new(fields(&columns)?)),
            plan: OnceLock::new(),
            sql,
            dialect,
        }))
    }

    async fn plan_scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        not_impl_err!(
            "{} is a view of a catalog. Run the statement as a Query",
            self.name
        )
    }
}

impl TableProvider for CatalogView {
    fn schema(&self) -> SchemaRef {
        Arc::clone(
            self.plan
                .get()
                .map_or(&self.columns, |plan| plan.schema().inner()),
        )
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn get_table_definition(&self) -> Option<&str> {
        Some(&self.sql)
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.plan.get().map(Cow::Borrowed)
    }

    async_method!(scan for CatalogView => plan_scan);
}
