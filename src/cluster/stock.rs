//! The stock nodes that take the place of ours.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileGroup;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::DeferredScan;

/// A plan that yields `rows` with the partitioning and order that `source` had.
pub(super) fn in_memory(
    rows: &[Vec<RecordBatch>],
    source: &Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = source.schema();
    let compact = |batch: &RecordBatch| {
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let columns = batch.columns().iter().map(without_unused_bytes).collect();
        RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)
    };
    let partitions = rows
        .iter()
        .map(|batches| batches.iter().map(compact).collect());
    let partitions = partitions.collect::<Result<Vec<_>, _>>()?;
    let mut plan: Arc<dyn ExecutionPlan> =
        MemorySourceConfig::try_new_exec(&partitions, schema, None)?;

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

/// Views keep whole pages alive, and those would be serialised too.
fn without_unused_bytes(array: &ArrayRef) -> ArrayRef {
    match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) => Arc::new(views.gc()),
        (_, Some(views)) => Arc::new(views.gc()),
        _ => Arc::clone(array),
    }
}

/// A stock scan of `files`, with as many partitions as `scan` declared.
pub(super) fn file_scan(
    scan: &DeferredScan,
    files: Vec<PartitionedFile>,
    context: &TaskContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut config = scan.template.clone();
    let partitions = config.file_groups.len();
    // An engine would size a scan of no bytes at no tasks.
    if files.is_empty() {
        return Ok(Arc::new(
            EmptyExec::new(config.projected_schema()?).with_partitions(partitions),
        ));
    }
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
    Ok(DataSourceExec::from_data_source(config))
}
