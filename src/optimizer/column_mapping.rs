//! The allow-list of operators, other than joins, that a pruning filter may pass.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::functions_aggregate::first_last::{FirstValue, LastValue};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode,
};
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

use super::traced_filter::TracedFilter;
use super::window::{below_window, partition_keys};
use crate::keys::{Exprs, columns_of, equal_means_identical, is_repeatable};
use crate::plan::Plan;

/// How the output columns of an operator come from one input.
pub(super) struct ColumnMapping {
    /// The columns by which input rows can be dropped without touching other output rows.
    pub(super) open: Exprs,
    /// All columns that come from the input.
    all: Exprs,
    /// Why the rest are not open.
    obstacle: String,
    /// For a window, its partition keys and its input, by which more may pass than is open.
    window: Option<(Vec<PhysicalExprRef>, SchemaRef)>,
}

impl ColumnMapping {
    pub(super) fn of(plan: &Plan, input: &Plan) -> Self {
        let columns = columns_of(&input.schema());
        let mapping = if only_moves_rows(plan) || is_union(plan) {
            Self::unobstructed(columns)
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            Self::of_projection(projection.projection_expr().expr_iter().map(Some).collect())
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            Self::unobstructed(match filter.projection() {
                Some(kept) => kept.iter().map(|at| columns[*at].clone()).collect(),
                None => columns,
            })
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            Self::of_aggregate(aggregate)
        } else if let Some(keys) = partition_keys(plan) {
            Self::of_window(keys, input.schema())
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
        mapping.unless_limited(plan)
    }

    pub(super) fn of_projection(all: Exprs) -> Self {
        Self::restricted(all, is_repeatable, "a volatile expression")
    }

    /// Which rows make it past a limit depends on all the others.
    pub(super) fn unless_limited(self, plan: &Plan) -> Self {
        match plan.fetch() {
            Some(_) => self.closed_by(&format!("the limit in {}", plan.name())),
            None => self,
        }
    }

    pub(super) fn unobstructed(columns: Exprs) -> Self {
        Self::restricted(columns, |_| true, "")
    }

    /// `traced` over the input: as a filter if it can pass, else as an explanation.
    pub(super) fn follow(&self, traced: &TracedFilter) -> Option<TracedFilter> {
        let blocked = || {
            Some(
                traced
                    .through(&self.all)?
                    .blocked(format!("blocked by {}", self.obstacle)),
            )
        };
        let passed = match &self.window {
            Some((keys, input)) => {
                (traced.through(&self.all)).and_then(|t| below_window(&t, keys, input))
            }
            None => traced.through(&self.open),
        };
        passed.or_else(blocked)
    }

    /// A filter of grouping keys drops whole groups.
    fn of_aggregate(aggregate: &AggregateExec) -> Self {
        let groups = aggregate.group_expr();
        let schema = aggregate.input().schema();
        let mut all: Exprs = groups.input_exprs().into_iter().map(Some).collect();
        let repeated = repeated_keys(aggregate).into_iter();
        all.extend(Vec::from_iter(repeated.map(|key| all[key?].clone())));
        let is_plain = |expr: &PhysicalExprRef| {
            is_repeatable(expr)
                && expr
                    .data_type(&schema)
                    .is_ok_and(|t| equal_means_identical(&t))
        };
        let mapping = Self::restricted(all, is_plain, "a volatile or floating-point grouping key");
        if groups.has_grouping_set() {
            mapping.closed_by("grouping sets")
        } else if aggregate.limit_options().is_some() {
            mapping.closed_by("the limit in AggregateExec")
        } else {
            mapping
        }
    }

    fn of_window(keys: Vec<PhysicalExprRef>, input: SchemaRef) -> Self {
        let obstacle = "a window that is not partitioned by the key";
        let mapping = Self::restricted(columns_of(&input), |c| keys.contains(c), obstacle);
        Self {
            window: Some((keys, input)),
            ..mapping
        }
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
            window: None,
        }
    }

    fn closed_by(self, obstacle: &str) -> Self {
        Self::restricted(self.all, |_| false, obstacle)
    }
}

/// For each function of a final aggregate, the grouping key that it merely repeats.
///
/// `SELECT DISTINCT ON (p) p, v` is planned as `first_value(p), first_value(v) … GROUP BY p`.
fn repeated_keys(aggregate: &AggregateExec) -> Vec<Option<usize>> {
    if aggregate.mode().output_mode() != AggregateOutputMode::Final {
        return vec![];
    }
    // The functions' arguments are over the input of the first stage.
    let mut first_stage = aggregate;
    while first_stage.mode().input_mode() != AggregateInputMode::Raw {
        let mut below = first_stage.input();
        while only_moves_rows(below) {
            below = below.children()[0];
        }
        let Some(stage) = below.downcast_ref() else {
            return vec![];
        };
        first_stage = stage;
    }
    let keys = first_stage.group_expr().input_exprs();
    let functions = first_stage
        .aggr_expr()
        .iter()
        .zip(first_stage.filter_expr());
    let repeated = functions.map(|(function, filter)| {
        let kind = function.fun().inner();
        let picks_a_row = (kind.is::<FirstValue>() || kind.is::<LastValue>()) && filter.is_none();
        let argument = function
            .expressions()
            .into_iter()
            .next()
            .filter(|_| picks_a_row)?;
        keys.iter().position(|key| key.eq(&argument))
    });
    repeated.collect()
}

/// Whether `plan` is of a kind that passes on its input's rows, in any order and partition.
pub(super) fn only_moves_rows(plan: &Plan) -> bool {
    plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<SortExec>()
        || plan.is::<PartialSortExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<BufferExec>()
}

pub(super) fn is_union(plan: &Plan) -> bool {
    plan.is::<UnionExec>() || plan.is::<InterleaveExec>()
}

/// Whether `plan` yields final results of groups or of window partitions.
pub(super) fn completes_groups(plan: &Plan) -> bool {
    let aggregate = plan.downcast_ref::<AggregateExec>();
    aggregate.is_some_and(|a| a.mode().output_mode() == AggregateOutputMode::Final)
        || plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
}
