//! What a statement needs because its tables' schemas come from samples.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DataFusionError, Result, SchemaError};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Select, SelectItem, Visitor};

use super::syntax::visit;
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

/// Whether the statement has `* EXCLUDE (…)` or `* EXCEPT (…)`.
pub(super) fn has_partial_star(statement: &Statement) -> bool {
    struct Stars;
    impl Visitor for Stars {
        type Break = ();

        fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
            let is_partial = |item: &SelectItem| match item {
                SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star) => {
                    star.opt_exclude.is_some()
                        || star.opt_replace.is_some()
                        || star.opt_except.is_some()
                }
                _ => false,
            };
            match select.projection.iter().any(is_partial) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        }
    }
    visit(statement, &mut Stars).is_break()
}

/// `plan` with scans that fail on a column which the samples lacked, so that the table learns it.
pub(super) fn taking_every_column(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|mut node| {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(ours) = table.downcast_ref::<PartitionedListingTable>()
        {
            scan.source = provider_as_source(Arc::new(ours.taking_every_column()));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })
    .data()
}

/// An `error` in planning, with advice if the samples of `tables` may be its cause.
pub(super) fn with_sampling_advice(error: DataFusionError, tables: &[Provider]) -> DataFusionError {
    const ADVICE: &str = "declare the schema, or set the table option 'dpp.merge_schemas'";
    let ours = tables
        .iter()
        .filter_map(|table| table.downcast_ref::<PartitionedListingTable>());
    let sampled = Vec::from_iter(
        ours.map(|table| table.metadata())
            .filter(|table| table.inferred.is_sampled),
    );
    let blank = Vec::from_iter(
        sampled
            .iter()
            .flat_map(|table| table.format.blank_columns()),
    );
    let lacks_a_name = match error.find_root() {
        DataFusionError::SchemaError(cause, _) => {
            matches!(**cause, SchemaError::FieldNotFound { .. })
        }
        other => other.message().contains("not found in struct"),
    };
    if lacks_a_name && !sampled.is_empty() {
        error.context(format!(
            "The columns were inferred from a few files. If others have more, {ADVICE}"
        ))
    } else if !blank.is_empty() && matches!(error.find_root(), DataFusionError::Plan(_)) {
        error.context(format!(
            "No sampled file has a value in {blank:?}. To give them a type, {ADVICE}"
        ))
    } else {
        error
    }
}
