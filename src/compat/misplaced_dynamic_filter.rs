//! Removes the dynamic filters of DataFusion that would drop rows which the query needs.
//!
//! DataFusion 55 pushes these filters down by column name. Where two columns share a name, as
//! after `f JOIN f2`, a filter can land on the other one and drop rows that the query needs.
//! A dynamic filter only saves time, so one that tracing by position cannot confirm is removed.
//! So is one that a sort has put into a `FilterExec`, because the scan below would not take it.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25244>,
//! <https://github.com/apache/datafusion/issues/25296>

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use super::aggregate_dynamic_filter::neglects_a_function;
use super::float_dynamic_filter::{joins_on_floats, reads_float_key};
use super::nested_dynamic_filter::compares_nested_values;
use crate::keys::{Condition, Equality, Exprs};
use crate::optimizer::{Destination, NodeId, TracedFilter, Tree, follow, over_table};
use crate::prunable::{FindScan, file_scan_outputs, stock_file_scan};

/// For each dynamic filter's id, the scans that it may reach and its columns there.
type Landings = HashMap<u64, Vec<(NodeId, Exprs)>>;

pub(super) fn remove_unsound(tree: &Tree) -> Result<Arc<dyn ExecutionPlan>> {
    let landings = landings(tree);
    tree.rebuild(|id, plan| {
        if let Some(filter) = plan.downcast_ref().and_then(without_dynamic_parts) {
            return filter;
        }
        let config = file_scan(&plan, tree.find_scan);
        let Some(config) = config.and_then(|config| corrected(config, id, &landings)) else {
            return plan;
        };
        match (tree.find_scan)(&plan).and_then(|scan| scan.as_file_scan()) {
            Some(scan) => scan.with_config(config),
            None => DataSourceExec::from_data_source(config),
        }
    })
}

fn without_dynamic_parts(filter: &FilterExec) -> Option<Arc<dyn ExecutionPlan>> {
    let (dynamic, fixed): (Vec<_>, Vec<_>) = split_conjunction(filter.predicate())
        .into_iter()
        .partition(|part| part.is::<DynamicFilterPhysicalExpr>());
    dynamic.first()?;
    let predicate = conjunction(fixed.into_iter().cloned());
    let filter = FilterExecBuilder::from(filter).with_predicate(predicate);
    Some(Arc::new(filter.build().ok()?))
}

fn file_scan(plan: &Arc<dyn ExecutionPlan>, find_scan: FindScan) -> Option<&FileScanConfig> {
    let ours = find_scan(plan).and_then(|scan| scan.as_file_scan());
    ours.map(|scan| scan.config())
        .or_else(|| stock_file_scan(plan))
}

fn landings(tree: &Tree) -> Landings {
    let mut landings = Landings::new();
    for id in tree.ids() {
        // A join filters its right input; a sort or an aggregate, its only one.
        let Some(&input) = tree[id].children.last() else {
            continue;
        };
        for filter in tree[id].plan.dynamic_expressions_produced() {
            let is_faulty = neglects_a_function(&tree[id].plan)
                || joins_on_floats(&tree[id].plan)
                || compares_nested_values(&filter, &tree[input].plan.schema());
            let destinations = traced(&filter)
                .filter(|_| !is_faulty)
                .into_iter()
                .flat_map(|traced| follow(tree, input, traced));
            let sound = destinations.filter_map(|(destination, traced)| {
                let Destination::Leaf(scan) = destination else {
                    return None;
                };
                let plan = &tree[scan].plan;
                let outputs = file_scan_outputs(file_scan(plan, tree.find_scan)?);
                let traced = over_table(plan, outputs, &traced)?;
                traced
                    .holds_for_any_keys()
                    .then_some((scan, traced.operands))
            });
            landings.extend(filter.expression_id().map(|id| (id, sound.collect())));
        }
    }
    landings
}

/// Only the operands matter, so any condition that uses each of them will do.
fn traced(filter: &PhysicalExprRef) -> Option<TracedFilter> {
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
    TracedFilter::new(condition, operands)
}

fn operands_of(filter: &PhysicalExprRef) -> Exprs {
    filter.children().into_iter().cloned().map(Some).collect()
}

/// `config` without its misplaced filters, if it has any.
fn corrected(config: &FileScanConfig, scan: NodeId, landings: &Landings) -> Option<FileScanConfig> {
    let predicate = config.file_source.filter()?;
    let is_misplaced = |filter: &&PhysicalExprRef| {
        let id = filter
            .expression_id()
            .filter(|_| filter.is::<DynamicFilterPhysicalExpr>());
        let sound = id.and_then(|id| landings.get(&id));
        sound.is_some_and(|sound| {
            !sound.contains(&(scan, operands_of(filter))) || reads_float_key(filter, config)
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
