//! A table of several locations: the union of one of ours for each, with columns matched by name.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, ident};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use crate::async_method::async_method;
use crate::format::find_field;
use crate::plan::Plan;
use crate::table::PartitionedListingTable;

/// A view in all but its type, so that `DROP TABLE` finds it.
#[derive(Debug)]
pub(super) struct SeveralLocations(ViewTable);

impl SeveralLocations {
    pub(super) fn try_new(
        tables: Vec<PartitionedListingTable>,
        sql: Option<String>,
    ) -> Result<Self> {
        let (mut union, mut seen) = (None::<LogicalPlanBuilder>, HashSet::new());
        // A location that is given twice is read once.
        for table in tables
            .into_iter()
            .filter(|t| seen.insert(t.metadata().location.to_string()))
        {
            let scan =
                LogicalPlanBuilder::scan("location", provider_as_source(Arc::new(table)), None)?;
            union = Some(match union {
                Some(others) => {
                    // As among the files of one location, a name's case does not matter.
                    let (known, own) = (others.schema().as_arrow(), scan.schema().as_arrow());
                    let columns = own.fields().iter().map(|field| {
                        let name = find_field(known, field.name(), own)
                            .map_or(field.name(), |(_, known)| known.name());
                        ident(field.name()).alias(name)
                    });
                    let columns = Vec::from_iter(columns);
                    others.union_by_name(scan.project(columns)?.build()?)?
                }
                None => scan,
            });
        }
        let union = union.ok_or_else(|| plan_datafusion_err!("A table needs a location"))?;
        let plan = TypeCoercion::new().analyze(union.build()?, &Default::default())?;
        Ok(Self(ViewTable::new(plan, sql)))
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        self.0.scan(session, projection, filters, limit).await
    }
}

impl TableProvider for SeveralLocations {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.0.get_table_definition()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.0.get_logical_plan()
    }

    async_method!(scan for SeveralLocations => plan_scan);
}
