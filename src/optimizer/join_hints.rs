//! Takes the dynamic filters of DataFusion's joins out of the scans that they cannot help.
//!
//! Such a filter is prepared anew for each file, which can take a fifth of a query's time. It only skips row
//! groups, and skips none if the keys are scattered over them all. On a partition column that this crate
//! prunes by, it has nothing left to skip.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::joins::HashJoinExec;

use super::tree::Tree;
use crate::plan::Plan;

/// With fewer files, the filters cost little, and the samples say little.
const MIN_FILES: usize = 16;

pub(super) fn remove_useless(tree: &Tree, config: &ConfigOptions) -> Result<Plan> {
    let joins = tree
        .ids()
        .map(|id| &tree[id].plan)
        .filter(|plan| plan.is::<HashJoinExec>());
    let filters = joins.flat_map(|join| join.dynamic_expressions_produced());
    let of_joins = HashSet::<u64>::from_iter(filters.filter_map(|filter| filter.expression_id()));
    tree.rebuild(|id, plan| without_useless(tree, id, &of_joins, config).unwrap_or(plan))
}

fn without_useless(
    tree: &Tree,
    id: usize,
    of_joins: &HashSet<u64>,
    config: &ConfigOptions,
) -> Option<Plan> {
    let scan = tree.scan(id).filter(|scan| {
        scan.stored_size()
            .is_some_and(|(files, _)| files >= MIN_FILES)
    })?;
    let files = scan
        .as_file_scan()
        .filter(|files| !files.applies_its_filter(config))?;
    let (mut stock, pruning) = (files.config().clone(), scan.pruning());
    let is_pruned =
        pruning.refusals.is_empty() && pruning.filters.iter().any(|filter| !filter.by_statistics);
    let is_useless = |column: usize| match column < stock.file_schema().fields().len() {
        true => scan.skippable_bytes(column) == Some(0.0),
        false => is_pruned,
    };
    let is_wanted = |part: &&PhysicalExprRef| {
        let is_of_join = part
            .expression_id()
            .is_some_and(|id| of_joins.contains(&id));
        !is_of_join
            || !collect_columns(part)
                .iter()
                .all(|column| is_useless(column.index()))
    };
    let predicate = stock.file_source.filter()?;
    let wanted = conjunction(
        split_conjunction(&predicate)
            .into_iter()
            .filter(is_wanted)
            .cloned(),
    );
    stock.file_source = Arc::new(
        stock
            .file_source
            .downcast_ref::<ParquetSource>()?
            .with_predicate(wanted),
    );
    Some(files.with_config(stock))
}
