//! The allow-list of operators, other than joins, that a test may pass.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::partial_sort::PartialSortExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::trace::{Exprs, Trace, column, columns_of, equal_means_identical, is_repeatable};

/// How the output columns of an operator come from one input.
pub(super) struct Passage {
    /// The columns by which input rows can be dropped without touching other output rows.
    pub(super) open: Exprs,
    /// All columns that come from the input.
    all: Exprs,
    /// Why the rest are not open.
    obstacle: String,
}

impl Passage {
    pub(super) fn of(plan: &Arc<dyn ExecutionPlan>, input: &Arc<dyn ExecutionPlan>) -> Self {
        let columns = columns_of(&input.schema());
        let passage = if only_moves_rows(plan) || is_union(plan) {
            Self::unobstructed(columns)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            Self::of_projection(projection.projection_expr())
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            Self::unobstructed(match filter.projection() {
                Some(kept) => kept.iter().map(|at| columns[*at].clone()).collect(),
                None => columns,
            })
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            Self::of_aggregate(aggregate)
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            Self::of_window(window.window_expr(), input)
        } else if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
            Self::of_window(window.window_expr(), input)
        } else if let Some(unnest) = plan.downcast_ref::<UnnestExec>() {
            Self::of_unnest(unnest, columns)
        } else {
            let is_first_input = plan
                .children()
                .first()
                .is_some_and(|c| Arc::ptr_eq(c, input));
            let looks_alike = is_first_input && plan.schema().fields().len() == columns.len();
            Self::unobstructed(if looks_alike { columns } else { vec![] }).closed_by(plan.name())
        };
        passage.unless_limited(plan)
    }

    pub(super) fn of_projection(projection: &ProjectionExprs) -> Self {
        let all: Exprs = projection.expr_iter().map(Some).collect();
        Self::restricted(all, is_repeatable, "a volatile expression")
    }

    /// Which rows make it past a limit depends on all the others.
    pub(super) fn unless_limited(self, plan: &Arc<dyn ExecutionPlan>) -> Self {
        match plan.fetch() {
            Some(_) => self.closed_by(&format!("the limit in {}", plan.name())),
            None => self,
        }
    }

    pub(super) fn unobstructed(columns: Exprs) -> Self {
        Self::restricted(columns, |_| true, "")
    }

    /// `trace` over the input: as a test if it can pass, else as an explanation.
    pub(super) fn follow(&self, trace: &Trace) -> Option<Trace> {
        let blocked = || {
            Some(
                trace
                    .through(&self.all)?
                    .blocked(format!("blocked by {}", self.obstacle)),
            )
        };
        trace.through(&self.open).or_else(blocked)
    }

    /// A test of grouping keys drops whole groups.
    fn of_aggregate(aggregate: &AggregateExec) -> Self {
        let groups = aggregate.group_expr();
        let schema = aggregate.input().schema();
        let all = groups
            .expr()
            .iter()
            .map(|(expr, _)| Some(Arc::clone(expr)))
            .collect();
        let is_plain = |expr: &PhysicalExprRef| {
            is_repeatable(expr)
                && expr
                    .data_type(&schema)
                    .is_ok_and(|t| equal_means_identical(&t))
        };
        let passage = Self::restricted(all, is_plain, "a volatile or floating-point grouping key");
        if groups.has_grouping_set() {
            passage.closed_by("grouping sets")
        } else if aggregate.limit_options().is_some() {
            passage.closed_by("the limit in AggregateExec")
        } else {
            passage
        }
    }

    /// A test of columns that every function partitions by drops whole window partitions.
    fn of_window(functions: &[Arc<dyn WindowExpr>], input: &Arc<dyn ExecutionPlan>) -> Self {
        let schema = input.schema();
        let index = |expr: &PhysicalExprRef| expr.downcast_ref::<Column>().map(Column::index);
        let partitions_all = |column: &PhysicalExprRef| {
            let is_key_of = |f: &Arc<dyn WindowExpr>| {
                f.partition_by().iter().any(|k| index(k) == index(column))
            };
            functions.iter().all(is_key_of)
                && column
                    .data_type(&schema)
                    .is_ok_and(|t| equal_means_identical(&t))
        };
        let all = (0..schema.fields().len()).map(|at| Some(column(&schema, at)));
        Self::restricted(
            all.collect(),
            partitions_all,
            "a window that is not partitioned by the column itself",
        )
    }

    /// Columns that are not unnested are repeated as they are.
    fn of_unnest(unnest: &UnnestExec, columns: Exprs) -> Self {
        let mut outputs = Exprs::new();
        for (at, column) in columns.into_iter().enumerate() {
            let depths = unnest
                .list_column_indices()
                .iter()
                .filter(|list| list.index_in_input_schema == at);
            match (depths.count(), unnest.struct_column_indices().contains(&at)) {
                (0, false) => outputs.push(column),
                (1, false) => outputs.push(None),
                // This one becomes several, so the places of the rest are not known.
                _ => break,
            }
        }
        Self::unobstructed(outputs)
    }

    fn restricted(all: Exprs, is_open: impl Fn(&PhysicalExprRef) -> bool, obstacle: &str) -> Self {
        Self {
            open: all
                .iter()
                .map(|expr| expr.clone().filter(&is_open))
                .collect(),
            all,
            obstacle: obstacle.to_owned(),
        }
    }

    fn closed_by(self, obstacle: &str) -> Self {
        Self::restricted(self.all, |_| false, obstacle)
    }
}

/// Whether `plan` is of a kind that passes on its input's rows, in any order and partition.
pub(super) fn only_moves_rows(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<SortExec>()
        || plan.is::<PartialSortExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<BufferExec>()
}

pub(super) fn is_union(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<UnionExec>() || plan.is::<InterleaveExec>()
}

/// Whether `plan` yields final results of groups or of window partitions.
pub(super) fn completes_groups(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let aggregate = plan.downcast_ref::<AggregateExec>();
    aggregate.is_some_and(|a| a.mode().output_mode() == AggregateOutputMode::Final)
        || plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
}
