//! Finds operators that need only a few of a scan's partitions, whatever the others hold.
//!
//! `max(day)` needs one row of the last day that has any, `DISTINCT region` one row of each region,
//! and `ORDER BY day DESC LIMIT 3` the last days that have three rows between them. The operators
//! stay in the plan, and work out the answer from the files that the scan then chooses.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::column_mapping::{ColumnMapping, only_moves_rows};
use super::tree::{NodeId, Tree};
use crate::keys::{Exprs, equal_means_identical, is_repeatable, is_too_large, substitute_columns};
use crate::prunable::{Amount, Need, Top};

/// If node `id` is such an operator: its scan, and what it needs of it.
pub(super) fn find(tree: &Tree, id: NodeId) -> Option<(NodeId, Vec<Need>)> {
    match tree[id].plan.downcast_ref::<AggregateExec>() {
        Some(aggregate) => of_aggregate(tree, id, aggregate),
        None => of_top_n(tree, id).map(|(scan, need)| (scan, vec![need])),
    }
}

fn of_aggregate(tree: &Tree, id: NodeId, aggregate: &AggregateExec) -> Option<(NodeId, Vec<Need>)> {
    if aggregate.mode().input_mode() != AggregateInputMode::Raw
        || aggregate.group_expr().has_grouping_set()
        || aggregate.filter_expr().iter().any(Option::is_some)
    {
        return None;
    }
    let mut exprs: Exprs = vec![];
    let mut directions = vec![];
    for function in aggregate.aggr_expr() {
        let kind = function.fun().inner();
        if !kind.is::<Max>() && !kind.is::<Min>() {
            return None;
        }
        directions.push(SortOptions::new(kind.is::<Max>(), false));
        exprs.push(function.expressions().first().map(Arc::clone));
    }
    exprs.extend(aggregate.group_expr().input_exprs().into_iter().map(Some));
    let scanned = Rows::of(tree, tree[id].children[0], exprs)?.into_scan(tree)?;

    let (mut per, mut orders) = (vec![], vec![]);
    for at in 0..scanned.exprs.len() {
        match directions.get(at).zip(scanned.ordered_column(at)) {
            Some((direction, column)) => orders.push(vec![(column, *direction)]),
            // A row for each value serves a grouping key, and the extreme of any expression.
            None => per.extend(scanned.partition_columns(at)?),
        }
    }
    per.sort_unstable();
    per.dedup();
    if orders.is_empty() {
        orders.push(vec![]);
    }
    let need = |order| Need {
        per: per.clone(),
        order,
        amount: Amount::Values(1),
        predicate: scanned.predicate.clone(),
    };
    Some((scanned.scan, orders.into_iter().map(need).collect()))
}

/// If node `id` is a top-n of a scan's rows, first of all by a stored column: that scan, and the top-n.
pub(super) fn stored_top(tree: &Tree, id: NodeId) -> Option<(NodeId, Top)> {
    let (rows, directions, count) = sorted_rows(tree, id)?;
    let scanned = rows.into_scan(tree)?;
    let column = scanned
        .exprs
        .first()?
        .as_ref()?
        .downcast_ref::<Column>()?
        .index();
    let top = Top {
        column,
        order: *directions.first()?,
        count: scanned.predicate.is_none().then_some(count),
    };
    (column < scanned.file_columns).then_some((scanned.scan, top))
}

/// If node `id` is a top-n: its sort keys over the rows below it, their directions, and its n.
fn sorted_rows(tree: &Tree, mut id: NodeId) -> Option<(Rows, Vec<SortOptions>, usize)> {
    let ordering_of = |id: NodeId| -> Option<&LexOrdering> {
        let plan = &tree[id].plan;
        let merge = plan.downcast_ref::<SortPreservingMergeExec>();
        (merge.map(|merge| merge.expr())).or_else(|| Some(plan.downcast_ref::<SortExec>()?.expr()))
    };
    let (ordering, count) = (ordering_of(id)?, tree[id].plan.fetch()?);
    // The first rows of each of several partitions may be wanted for their own sake.
    if tree[id].plan.output_partitioning().partition_count() > 1 {
        return None;
    }
    let mut keys: Exprs = ordering.iter().map(|k| Some(Arc::clone(&k.expr))).collect();
    let directions = || ordering.iter().map(|key| key.options);
    // Below a merge stands the same sort once more, perhaps under a projection.
    loop {
        id = tree[id].children[0];
        let is_same_sort = ordering_of(id).is_some_and(|lower| {
            let lower = lower.iter().map(|k| (Some(Arc::clone(&k.expr)), k.options));
            lower.eq(keys.iter().cloned().zip(directions()))
        });
        if tree[id].plan.is::<ProjectionExec>() {
            keys = through(tree, id, &keys);
        } else if !is_same_sort || tree[id].plan.fetch().is_some_and(|fetch| fetch < count) {
            break;
        }
    }
    Some((Rows::of(tree, id, keys)?, directions().collect(), count))
}

fn of_top_n(tree: &Tree, id: NodeId) -> Option<(NodeId, Need)> {
    let (rows, directions, count) = sorted_rows(tree, id)?;
    let (scanned, is_distinct) = match tree[rows.node].plan.is::<AggregateExec>() {
        true => (rows.below_distinct(tree)?.into_scan(tree)?, true),
        false => (rows.into_scan(tree)?, false),
    };
    let directions = directions
        .into_iter()
        .chain(std::iter::repeat(SortOptions::default()));
    let columns = (0..scanned.exprs.len()).map_while(|at| scanned.ordered_column(at));
    let order: Vec<_> = columns.zip(directions).collect();
    let with_ties = order.len() < scanned.exprs.len();
    let need = Need {
        per: vec![],
        amount: match is_distinct {
            true => (!with_ties).then_some(Amount::Values(count))?,
            false => Amount::Rows { count, with_ties },
        },
        order,
        predicate: scanned.predicate,
    };
    (!need.order.is_empty()).then_some((scanned.scan, need))
}

/// Expressions over the output of `node`, and the filters that its rows meet on their way up.
struct Rows {
    node: NodeId,
    exprs: Exprs,
    conjuncts: Exprs,
}

impl Rows {
    /// Follows `exprs` down from `node`, for as long as each output row is one input row.
    fn of(tree: &Tree, mut node: NodeId, mut exprs: Exprs) -> Option<Self> {
        let mut conjuncts = vec![];
        loop {
            let plan = &tree[node].plan;
            let filter = plan.downcast_ref::<FilterExec>();
            if !only_moves_rows(plan) && !plan.is::<ProjectionExec>() && filter.is_none() {
                return Some(Self {
                    node,
                    exprs,
                    conjuncts,
                });
            }
            if plan.fetch().is_some() {
                return None;
            }
            (exprs, conjuncts) = (through(tree, node, &exprs), through(tree, node, &conjuncts));
            conjuncts.extend(filter.map(|filter| Some(Arc::clone(filter.predicate()))));
            node = tree[node].children[0];
        }
    }

    /// If the node is a plain `DISTINCT`: these expressions and then its keys, below it.
    fn below_distinct(mut self, tree: &Tree) -> Option<Self> {
        loop {
            let aggregate = tree[self.node].plan.downcast_ref::<AggregateExec>()?;
            let groups = aggregate.group_expr();
            if !aggregate.aggr_expr().is_empty()
                || groups.has_grouping_set()
                || !self.conjuncts.is_empty()
            {
                return None;
            }
            let keys: Exprs = groups.input_exprs().into_iter().map(Some).collect();
            let mut exprs = substitute_columns(&self.exprs, &keys);
            let is_first_stage = aggregate.mode().input_mode() == AggregateInputMode::Raw;
            if is_first_stage {
                exprs.extend(Vec::from_iter(
                    keys.into_iter().filter(|k| !exprs.contains(k)),
                ));
            }
            self = Self::of(tree, tree[self.node].children[0], exprs)?;
            if is_first_stage {
                return Some(self);
            }
        }
    }

    fn into_scan(self, tree: &Tree) -> Option<Scanned> {
        let scan = tree.scan(self.node)?;
        let config = scan.as_file_scan()?.config();
        let outputs = ColumnMapping::of_projection(scan.outputs()).open;
        // A dynamic filter here is this operator's own, or drops whole groups for one above.
        let own = config.file_source.filter();
        let own = own.iter().flat_map(split_conjunction).cloned();
        let mut conjuncts: Vec<_> = own
            .filter(|e| !e.is::<DynamicFilterPhysicalExpr>() && !e.eq(&lit(true)))
            .collect();
        for conjunct in substitute_columns(&self.conjuncts, &outputs) {
            for part in split_conjunction(&conjunct?) {
                if !conjuncts.contains(part) {
                    conjuncts.push(Arc::clone(part));
                }
            }
        }
        let awaits_value = |e: &PhysicalExprRef| Ok(e.is::<ScalarSubqueryExpr>());
        let is_known =
            |e: &PhysicalExprRef| is_repeatable(e) && matches!(e.exists(awaits_value), Ok(false));
        let partition_columns = config.table_partition_cols().iter();
        (config.limit.is_none() && conjuncts.iter().all(is_known)).then(|| Scanned {
            scan: self.node,
            exprs: substitute_columns(&self.exprs, &outputs),
            predicate: conjunction_opt(conjuncts),
            file_columns: config.file_schema().fields().len(),
            is_ordered: partition_columns
                .map(|f| equal_means_identical(f.data_type()))
                .collect(),
        })
    }
}

fn through(tree: &Tree, node: NodeId, exprs: &Exprs) -> Exprs {
    let mapping = ColumnMapping::of(&tree[node].plan, &tree[tree[node].children[0]].plan);
    let restated = substitute_columns(exprs, &mapping.open).into_iter();
    restated
        .map(|expr| expr.filter(|e| !is_too_large(e)))
        .collect()
}

/// Expressions and a predicate over the columns of a scan's table.
struct Scanned {
    scan: NodeId,
    exprs: Exprs,
    predicate: Option<PhysicalExprRef>,
    file_columns: usize,
    /// For each partition column, whether its values sort as directories are sorted.
    is_ordered: Vec<bool>,
}

impl Scanned {
    /// The partition column that expression `at` is.
    fn ordered_column(&self, at: usize) -> Option<usize> {
        let column = self.exprs[at].as_ref()?.downcast_ref::<Column>()?;
        (column.index().checked_sub(self.file_columns)).filter(|column| self.is_ordered[*column])
    }

    /// The partition columns that expression `at` is computed from, if it needs no others.
    fn partition_columns(&self, at: usize) -> Option<Vec<usize>> {
        let expr = self.exprs[at].as_ref().filter(|expr| is_repeatable(expr))?;
        let columns = collect_columns(expr).into_iter();
        columns
            .map(|c| c.index().checked_sub(self.file_columns))
            .collect()
    }
}
