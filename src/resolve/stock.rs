//! The stock nodes that take the place of ours.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{
    LexOrdering, OrderingRequirements, Partitioning, PhysicalSortExpr,
};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use crate::compat::under_projection;
use crate::memory::without_unused_bytes;
use crate::plan::Plan;

/// A plan that yields `rows` with the partitioning and order that `source` had.
pub(super) fn in_memory(rows: &[Vec<RecordBatch>], source: &Plan) -> Result<Plan> {
    let schema = source.schema();
    let compact = |batch: &RecordBatch| {
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        // Views keep whole pages alive, and those would be serialised too.
        let columns = batch
            .columns()
            .iter()
            .map(without_unused_bytes)
            .collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&schema),
            columns,
            &options,
        )?) as Result<_>
    };
    let partitions = rows
        .iter()
        .map(|batches| batches.iter().map(compact).collect());
    let partitions = partitions.collect::<Result<Vec<_>, _>>()?;
    let mut plan: Plan = MemorySourceConfig::try_new_exec(&partitions, schema, None)?;

    // An engine shuffles at repartitions, so a partitioned join must still find one here.
    if let partitioning @ Partitioning::Hash(keys, _) = source.output_partitioning()
        && keys
            .iter()
            .all(|key| matches!(key.exists(|e| Ok(e.is::<UnKnownColumn>())), Ok(false)))
    {
        plan = Arc::new(RepartitionExec::try_new(plan, partitioning.clone())?);
    }
    if let Some(ordering) = source.output_ordering() {
        plan = Arc::new(SortExec::new(ordering.clone(), plan).with_preserve_partitioning(true));
    }
    Ok(plan)
}

/// `resolved`, sorted if it does not show the `required` order that `original` was known to have.
///
/// Rows in memory forget which columns are constant or equal, and orders are inferred from that.
pub(super) fn in_required_order(
    resolved: Plan,
    original: &Plan,
    required: Option<OrderingRequirements>,
) -> Result<Plan> {
    let Some(required) = required.map(OrderingRequirements::into_single) else {
        return Ok(resolved);
    };
    let shows_it = |plan: &Plan| {
        plan.equivalence_properties()
            .ordering_satisfy_requirement(required.clone())
    };
    if shows_it(&resolved)? || !shows_it(original)? {
        return Ok(resolved);
    }
    // A requirement may leave directions open, and the rows' own order must survive.
    let own = original.output_ordering();
    let exprs: Vec<_> = required.iter().map(|key| Arc::clone(&key.expr)).collect();
    let (sorted, _) = original
        .equivalence_properties()
        .find_longest_permutation(&exprs)?;
    let keys = required.iter().map(|key| {
        let known = sorted.iter().find(|known| known.expr.eq(&key.expr));
        let options = key.options.or(known.map(|known| known.options));
        PhysicalSortExpr::new(Arc::clone(&key.expr), options.unwrap_or_default())
    });
    Ok(
        match LexOrdering::new(keys.chain(own.into_iter().flatten().cloned())) {
            Some(ordering) => {
                Arc::new(SortExec::new(ordering, resolved).with_preserve_partitioning(true))
            }
            None => resolved,
        },
    )
}

/// A stock scan of `files`, with as many partitions as `scan` declared.
pub(super) fn file_scan(
    scan: &FileScanConfig,
    files: Vec<PartitionedFile>,
    context: &TaskContext,
) -> Result<Plan> {
    let mut config = scan.clone();
    let partitions = config.file_groups.len();
    // An engine would size a scan of no bytes at no tasks.
    if files.is_empty() {
        return Ok(Arc::new(
            EmptyExec::new(config.projected_schema()?).with_partitions(partitions),
        ));
    }
    let mut values = files.iter().flat_map(|file| &file.partition_values);
    let has_null_partition = values.any(ScalarValue::is_null);
    config.file_groups = FileGroup::new(files).split_files(partitions);
    let optimizer = &context.session_config().options().optimizer;
    if optimizer.repartition_file_scans && config.file_groups.len() < partitions {
        let split = (config.file_source).repartitioned(
            partitions,
            optimizer.repartition_file_min_size,
            None,
            &config,
        )?;
        config = split.unwrap_or(config);
    }
    config.file_groups.resize(partitions, FileGroup::default());
    let limit = config.limit;
    let mut scan: Plan = DataSourceExec::from_data_source(config);
    if has_null_partition {
        scan = under_projection(scan)?;
    }
    Ok(kept_together(scan, limit))
}

/// An engine may spread a scan of one partition over tasks, while the limits, sorts and windows
/// above it were planned for all its rows in one place.
pub(super) fn kept_together(scan: Plan, limit: Option<usize>) -> Plan {
    match scan.output_partitioning().partition_count() {
        1 => Arc::new(CoalescePartitionsExec::new(scan).with_fetch(limit)),
        _ => scan,
    }
}

/// The right input of an ASOF join, below a node that gathers the rows of all tasks. datafusion-distributed does
/// not know that join, and would give each task's left rows only that task's share of a right scan.
pub(super) fn in_one_task(input: Plan) -> Plan {
    match input.output_ordering() {
        _ if input.is::<SortPreservingMergeExec>() => input,
        Some(order) => Arc::new(SortPreservingMergeExec::new(
            order.clone(),
            Arc::clone(&input),
        )),
        None => Arc::new(CoalescePartitionsExec::new(input)),
    }
}
