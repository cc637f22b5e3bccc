//! Computes several filtered totals of one table in one scan.
//!
//! `(SELECT count(*) FROM t WHERE a < 5)` and `(SELECT avg(b) FROM t WHERE a > 9)` each pick their column from
//!
//! ```sql
//! SELECT count(*) FILTER (WHERE a < 5), avg(b) FILTER (WHERE a > 9) FROM t
//! ```
//!
//! which runs once. A total is left alone if its filter could skip row groups, since it may then read very little.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::nodes::{Functions, columns_in, mergeable_stage, moved, project, restated};
use super::repeats::is_self_contained;
use super::shared::{Run, SharedExec};
use super::size::Sizes;
use crate::keys::{Exprs, column, is_too_large};
use crate::optimizer::{NodeId, Tree, never_fails};
use crate::plan::Plan;
use crate::prunable::PrunableScan;
use crate::scan::DeferredScan;

/// The most totals that are merged into one, since each of them gets a copy of the whole.
const MAX_TOTALS: usize = 32;
/// A filter counts as one that skips row groups if a column of it could skip this share of the table.
const CLUSTERED: f64 = 0.25;
const MIN_ROWS: f64 = 100_000.0;

struct Total<'a> {
    id: NodeId,
    scan: &'a DeferredScan,
    /// Over the table's columns, with the scan's filter as their own.
    functions: Functions,
}

pub(super) fn merge(plan: Plan, sizes: &Sizes) -> Result<Plan> {
    let tree = Tree::new(Arc::clone(&plan), sizes.find_scan);
    let mut tables = Vec::<Vec<Total>>::new();
    for total in tree.ids().filter_map(|id| Total::at(&tree, id, sizes)) {
        let fits = |others: &&mut Vec<Total>| {
            others.len() < MAX_TOTALS && others[0].scan.0.has_files_of(&total.scan.0)
        };
        match tables.iter_mut().find(fits) {
            Some(others) => others.push(total),
            None => tables.push(vec![total]),
        }
    }
    let mut replacements = HashMap::new();
    for (number, totals) in tables.iter().filter(|totals| totals.len() > 1).enumerate() {
        let (run, mut next) = (Arc::new(Run::default()), 0);
        for total in totals {
            let shared = SharedExec::around(
                all_at_once(totals, total.scan)?,
                &run,
                format!("totals={}", number + 1),
            );
            let (schema, own) = (shared.schema(), next..next + total.functions.calls.len());
            next = own.end;
            let outputs = own.map(|at| column(&schema, at)).collect();
            replacements.insert(
                total.id,
                project(shared, outputs, &tree[total.id].plan.schema())?,
            );
        }
    }
    match replacements.is_empty() {
        true => Ok(plan),
        false => tree.rebuild(|id, node| replacements.remove(&id).unwrap_or(node)),
    }
}

impl<'a> Total<'a> {
    fn at(tree: &'a Tree, id: NodeId, sizes: &Sizes) -> Option<Self> {
        let last = tree[id].plan.downcast_ref::<AggregateExec>()?;
        let first = mergeable_stage(last.input())?;
        if tree[id].repeats
            || *last.mode() != AggregateMode::Final
            || !first.group_expr().is_true_no_grouping()
        {
            return None;
        }
        let (mut functions, mut predicates, mut plan) =
            (Functions::of(first), vec![], first.input());
        loop {
            let outputs: Exprs = if let Some(scan) = DeferredScan::of(plan) {
                scan.outputs()
            } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
                projection.projection_expr().expr_iter().map(Some).collect()
            } else {
                let filter = plan
                    .downcast_ref::<FilterExec>()
                    .filter(|_| plan.fetch().is_none())?;
                let schema = filter.input().schema();
                let kept = filter
                    .projection()
                    .as_deref()
                    .map_or_else(|| (0..schema.fields().len()).collect(), Vec::from);
                kept.into_iter()
                    .map(|at| Some(column(&schema, at)))
                    .collect()
            };
            let below = |expr: &PhysicalExprRef| restated(expr, |at| outputs.get(at)?.clone());
            functions = functions.map(below).ok()?;
            predicates = predicates.iter().map(below).collect::<Result<_>>().ok()?;
            predicates.extend(
                plan.downcast_ref::<FilterExec>()
                    .map(|filter| Arc::clone(filter.predicate())),
            );
            if functions.are_too_large() || predicates.iter().any(is_too_large) {
                return None;
            }
            let Some(input) = plan.children().pop() else {
                break;
            };
            plan = input;
        }

        let scan = DeferredScan::of(plan)?;
        let (schema, files) = (scan.table_schema(), &scan.0.files);
        let is_clustered = |at: usize| {
            at >= files.metadata().schema.file_schema().fields().len()
                || files.clustering(at) >= CLUSTERED
        };
        let pays = || {
            !columns_in(&predicates).into_iter().any(is_clustered)
                && sizes.of(plan).is_some_and(|size| size.rows >= MIN_ROWS)
        };
        // Each expression will see rows that its own filters would have kept from it.
        let are_safe = functions
            .inputs()
            .iter()
            .chain(&predicates)
            .all(|expr| never_fails(expr, &schema) && is_self_contained(expr));
        if predicates.is_empty() || !are_safe || !(sizes.is_forced || pays()) {
            return None;
        }
        for filter in &mut functions.filters {
            *filter = Some(conjunction(predicates.iter().cloned().chain(filter.take())));
        }
        Some(Self {
            id,
            scan,
            functions,
        })
    }
}

/// Each copy has its own `scan`, and with that its own metrics.
fn all_at_once(totals: &[Total], scan: &DeferredScan) -> Result<Plan> {
    let mut all = Functions::default();
    for total in totals {
        all.calls.extend(total.functions.calls.iter().cloned());
        all.filters.extend(total.functions.filters.iter().cloned());
    }
    let columns = Vec::from_iter(columns_in(&all.inputs()));
    let mut plan = scan.every_row(columns.clone())?;
    let schema = plan.schema();
    let Functions { calls, filters } = all.map(|input| moved(input, &columns, &schema))?;
    for (mode, filters) in [
        (AggregateMode::Partial, filters),
        (AggregateMode::Final, vec![None; calls.len()]),
    ] {
        let grouping = PhysicalGroupBy::new(vec![], vec![], vec![], false);
        plan = Arc::new(AggregateExec::try_new(
            mode,
            grouping,
            calls.clone(),
            filters,
            plan,
            Arc::clone(&schema),
        )?);
    }
    Ok(plan)
}
