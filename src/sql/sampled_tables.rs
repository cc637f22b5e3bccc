//! What a statement needs because its tables' schemas come from samples.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, SchemaError, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, JoinConstraint, JoinOperator, OrderByKind, Query, Select, SelectItem, Visitor,
};

use super::syntax::visit;
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

const ADVICE: &str = "declare the schema, or set the table option 'dpp.merge_schemas'";

/// The signs that a column which the samples lacked would change a statement's meaning, though no scan takes all columns.
#[derive(Default)]
pub(super) struct OpenMeanings {
    /// A `* EXCLUDE (…)` or a `NATURAL` join.
    takes_columns_unnamed: bool,
    has_star: bool,
    /// Such as `ORDER BY 2`.
    has_place: bool,
    /// A subquery takes such a name from its outer query only until its own table has that column.
    bare_names: HashSet<String>,
}

impl Visitor for OpenMeanings {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if let Some(OrderByKind::Expressions(keys)) =
            query.order_by.as_ref().map(|order| &order.kind)
        {
            self.has_place |= keys
                .iter()
                .any(|key| matches!(key.expr, ast::Expr::Value(_)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star) = item {
                self.has_star = true;
                self.takes_columns_unnamed |= *star != Default::default();
            }
        }
        let mut joins = select.from.iter().flat_map(|table| &table.joins);
        self.takes_columns_unnamed |= joins.any(|join| {
            use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
            matches!(
                &join.join_operator,
                Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)
                    if *on == JoinConstraint::Natural
            )
        });
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if let ast::Expr::Identifier(name) = expr {
            self.bare_names.insert(name.value.to_lowercase());
        }
        ControlFlow::Continue(())
    }
}

impl OpenMeanings {
    pub(super) fn of(statement: &Statement) -> Self {
        let mut signs = Self::default();
        let _ = visit(statement, &mut signs);
        signs
    }

    /// If there is such a sign, has the scans of the statement's `plan` fail on a new column, so that the table learns it.
    pub(super) fn settle(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut is_open = self.takes_columns_unnamed || self.has_star && self.has_place;
        let is_bare = |part: &Expr| matches!(part, Expr::OuterReferenceColumn(_, column) if self.bare_names.contains(&column.name.to_lowercase()));
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::Subquery(query) = node
                && query.outer_ref_columns.iter().any(is_bare)
                && query.subquery.exists(|node| Ok(is_sampled(node)))?
            {
                is_open = true;
                check_reads_own_columns(&query.subquery, &is_bare)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        if is_open {
            taking_every_column(plan)
        } else {
            Ok(plan)
        }
    }
}

fn is_sampled(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| {
        table.downcast_ref::<PartitionedListingTable>().is_some_and(|ours| ours.metadata().inferred.is_sampled)
    }))
}

/// In `EXISTS (SELECT 1 FROM e WHERE coupon = 'q')`, hardly anyone means the outer query's `coupon`.
fn check_reads_own_columns(subquery: &LogicalPlan, is_bare: &dyn Fn(&Expr) -> bool) -> Result<()> {
    subquery.apply(|node| {
        node.apply_expressions(|expr| {
            for part in split_conjunction(expr) {
                if !part.any_column_refs() && part.exists(|part| Ok(is_bare(part)))? {
                    return plan_err!(
                        "In a subquery, {part} reads only the outer query. If that is meant, qualify the column. \
                         If only some files of the subquery's table have it, {ADVICE}"
                    );
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}

fn taking_every_column(plan: LogicalPlan) -> Result<LogicalPlan> {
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

/// Advice for an `error` in planning, if the samples of `tables` may be its cause.
pub(super) fn sampling_advice(error: &DataFusionError, tables: &[Provider]) -> Option<String> {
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
        Some(format!(
            "The columns were inferred from a few files. If others have more, {ADVICE}"
        ))
    } else if !blank.is_empty() && matches!(error.find_root(), DataFusionError::Plan(_)) {
        Some(format!(
            "No sampled file has a value in {blank:?}. To give them a type, {ADVICE}"
        ))
    } else {
        None
    }
}
