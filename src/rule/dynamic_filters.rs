//! Removes the dynamic filters of DataFusion that would drop rows which the query needs.
//!
//! DataFusion 55 pushes these filters down by column name. Where two columns share a name, as
//! after `f JOIN f2`, a filter can land on the other one and drop rows that the query needs.
//! A dynamic filter only saves time, so one that tracing by position cannot confirm is removed.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::lineage::{Stop, file_scan, follow};
use super::trace::{Exprs, Trace, equal_means_identical};
use super::tree::{NodeId, Tree};
use crate::exec::DeferredScan;
use crate::keys::{Condition, Equality};

/// For each dynamic filter's id, the scans that it may reach and its columns there.
type Landings = HashMap<u64, Vec<(NodeId, Exprs)>>;

pub(super) fn remove_misplaced(tree: &Tree) -> Result<Arc<dyn ExecutionPlan>> {
    let landings = landings(tree);
    tree.rebuild(|id, plan| {
        let Some(config) = file_scan(&plan).and_then(|config| corrected(config, id, &landings))
        else {
            return plan;
        };
        match DeferredScan::of(&plan) {
            Some(scan) => DataSourceExec::from_data_source(DeferredScan {
                template: config,
                ..scan.clone()
            }),
            None => DataSourceExec::from_data_source(config),
        }
    })
}

fn landings(tree: &Tree) -> Landings {
    let mut landings = Landings::new();
    for id in tree.ids() {
        // A join filters its right input; a sort or an aggregate, its only one.
        let Some(&input) = tree[id].children.last() else {
            continue;
        };
        for filter in tree[id].plan.dynamic_expressions_produced() {
            let stops = trace_of(&filter)
                .filter(|_| !neglects_an_aggregate(&tree[id].plan))
                .into_iter()
                .flat_map(|trace| follow(tree, input, trace));
            let sound = stops.filter_map(|(stop, trace)| match stop {
                Stop::Scan(scan) if trace.blocked_by.is_none() && trace.padded_rows.is_empty() => {
                    Some((scan, trace.operands))
                }
                _ => None,
            });
            landings.extend(filter.expression_id().map(|id| (id, sound.collect())));
        }
    }
    landings
}

/// An aggregate's filter leaves out a function whose argument is not a bare column, and one that has
/// met a batch of NULLs. So it is sound only for a single function.
fn neglects_an_aggregate(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.downcast_ref::<AggregateExec>()
        .is_some_and(|aggregate| {
            aggregate.aggr_expr().len() > 1 || aggregate.filter_expr().iter().any(Option::is_some)
        })
}

/// Only the operands matter, so any condition that uses each of them will do.
fn trace_of(filter: &PhysicalExprRef) -> Option<Trace> {
    let operands = operands_of(filter);
    let equalities = (0..operands.len()).map(|position| Equality {
        position,
        null_equals_null: false,
    });
    let condition = Condition {
        equalities: equalities.collect(),
        filter: None,
        operand_count: operands.len(),
    };
    Trace::new(condition, operands)
}

fn operands_of(filter: &PhysicalExprRef) -> Exprs {
    filter.children().into_iter().cloned().map(Some).collect()
}

/// `config` without its misplaced filters, if it has any.
fn corrected(config: &FileScanConfig, scan: NodeId, landings: &Landings) -> Option<FileScanConfig> {
    let predicate = config.file_source.filter()?;
    // Such a filter also tells `-0.0` from `0.0`, which the join does not.
    let reads_float_key = |filter: &PhysicalExprRef| {
        collect_columns(filter).iter().any(|column| {
            let level = config.table_partition_cols().find(column.name());
            level.is_some_and(|(_, field)| !equal_means_identical(field.data_type()))
        })
    };
    let is_misplaced = |filter: &&PhysicalExprRef| {
        let id = filter
            .expression_id()
            .filter(|_| filter.is::<DynamicFilterPhysicalExpr>());
        let sound = id.and_then(|id| landings.get(&id));
        sound.is_some_and(|sound| {
            !sound.contains(&(scan, operands_of(filter))) || reads_float_key(filter)
        })
    };
    let (misplaced, kept): (Vec<_>, Vec<_>) = split_conjunction(&predicate)
        .into_iter()
        .partition(is_misplaced);
    if misplaced.is_empty() {
        return None;
    }
    let source = config.file_source.downcast_ref::<ParquetSource>()?;
    let mut config = config.clone();
    config.file_source = Arc::new(source.with_predicate(conjunction(kept.into_iter().cloned())));
    Some(config)
}
