//! The scan that chooses its files while the query runs.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};

use super::queue::Siblings;
use super::{Extreme, Probe, TableFiles, read};

/// A file scan whose files are not known yet.
///
/// Projections, filters and limits go to `template`, a stock scan with one empty group for each
/// output partition, so the file format's own pruning still applies.
#[derive(Debug, Clone)]
pub(crate) struct DeferredScan {
    pub(crate) template: FileScanConfig,
    pub(crate) table: Arc<TableFiles>,
    /// The query's filters on partition columns alone. Nothing above applies them again.
    pub(crate) exact_filters: Vec<PhysicalExprRef>,
    /// What its filters imply about one or more levels, where that is less than they say.
    pub(crate) implied_filters: Vec<Probe>,
    pub(crate) estimate: ScanEstimate,
    pub(crate) pruning: Pruning,
}

/// The size of a scan after its static filters. It may be stale.
#[derive(Debug, Clone)]
pub(crate) struct ScanEstimate {
    /// Over the table's columns, with estimated minima and maxima.
    pub(crate) statistics: Arc<Statistics>,
    pub(crate) files: usize,
    pub(crate) bytes: usize,
    /// Files below one directory of each level.
    pub(crate) files_below: Vec<usize>,
}

impl ScanEstimate {
    /// The statistics that every rule may see: a `FilterExec` would take bounds for facts.
    pub(crate) fn without_bounds(&self) -> Statistics {
        let mut statistics = self.statistics.as_ref().clone();
        for column in &mut statistics.column_statistics {
            (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
        }
        statistics
    }
}

/// What the optimizer rule adds to a scan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pruning {
    pub(crate) probes: Vec<Probe>,
    /// If there are any, the scan need only yield these values of its partition columns.
    pub(crate) extremes: Vec<Extreme>,
    /// Why joins on partition columns do not prune.
    pub(crate) refusals: Vec<String>,
}

impl Pruning {
    pub(crate) fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.extremes.is_empty() && self.refusals.is_empty()
    }
}

impl DeferredScan {
    /// The deferred scan that `plan` runs, if it runs one.
    pub(crate) fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<&Self> {
        plan.downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref()
    }

    pub(crate) fn with_pruning(&self, pruning: Pruning) -> Arc<dyn ExecutionPlan> {
        DataSourceExec::from_data_source(Self {
            pruning,
            ..self.clone()
        })
    }

    /// This scan with or without estimated minima and maxima in its statistics.
    pub(crate) fn with_bounds(&self, visible: bool) -> Arc<dyn ExecutionPlan> {
        let statistics = match visible {
            true => self.estimate.statistics.as_ref().clone(),
            false => self.estimate.without_bounds(),
        };
        let template =
            FileScanConfigBuilder::from(self.template.clone()).with_statistics(statistics);
        DataSourceExec::from_data_source(Self {
            template: template.build(),
            ..self.clone()
        })
    }

    /// The number of columns in the files, which the partition columns follow.
    pub(crate) fn file_column_count(&self) -> usize {
        self.template
            .file_source
            .table_schema()
            .file_schema()
            .fields()
            .len()
    }

    /// This scan around a rewritten template.
    fn around(&self, template: Option<Arc<dyn DataSource>>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self {
            template: template?.downcast_ref::<FileScanConfig>()?.clone(),
            ..self.clone()
        }))
    }

    /// The named lists that describe this scan's pruning.
    fn descriptions(&self, verbose: bool) -> Vec<(&'static str, Vec<String>)> {
        let Pruning {
            probes,
            extremes,
            refusals,
        } = &self.pruning;
        let filters = self
            .exact_filters
            .iter()
            .map(|f| fmt_sql(f.as_ref()).to_string());
        let probes = probes.iter().map(|probe| probe.description.clone());
        let extremes = extremes.iter().map(|e| e.describe(&self.table.layout));
        let mut lists = vec![
            ("partition_filters", filters.collect()),
            ("pruned_by", probes.chain(extremes).collect()),
            (
                "not_pruned",
                if verbose { refusals.clone() } else { vec![] },
            ),
        ];
        lists.retain(|(_, list)| !list.is_empty());
        lists
    }
}

impl DataSource for DeferredScan {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let siblings = args.sibling_state.as_ref().and_then(|s| s.downcast_ref());
        let queue = match siblings {
            Some(siblings) => Siblings::join(siblings, self, args.partition, &args.context)?,
            None => Siblings::alone(self, &args.context)?,
        };
        read::stream(self, queue, args.partition, &args.context)
    }

    fn create_sibling_state(&self, _config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(Siblings::default()))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let location = &self.table.layout.location;
        let source = &self.template.file_source;
        let descriptions = self.descriptions(format == DisplayFormatType::Verbose);
        if format == DisplayFormatType::TreeRender {
            writeln!(f, "table={location}\nformat={}", source.file_type())?;
            for (name, list) in descriptions {
                writeln!(f, "{name}={}", list.join("; "))?;
            }
            return source.fmt_extra(format, f);
        }
        write!(f, "deferred_scan={location}")?;
        for (name, list) in descriptions {
            write!(f, ", {name}=[{}]", list.join("; "))?;
        }
        let schema = self.template.projected_schema().map_err(|_| fmt::Error)?;
        let names: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
        write!(f, ", projection=[{}]", names.join(", "))?;
        if let Some(limit) = self.template.limit {
            write!(f, ", limit={limit}")?;
        }
        write!(f, ", file_type={}", source.file_type())?;
        source.fmt_extra(format, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.template.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.template.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let is_only_partition = self.template.file_groups.len() == 1;
        self.template
            .partition_statistics(partition.filter(|_| !is_only_partition))
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        self.around(self.template.with_fetch(limit))
    }

    fn fetch(&self) -> Option<usize> {
        self.template.limit
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.template.metrics()
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(self.around(self.template.try_swapping_with_projection(projection)?))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<PhysicalExprRef>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let mut pushed = self.template.try_pushdown_filters(filters, config)?;
        pushed.updated_node = self.around(pushed.updated_node);
        Ok(pushed)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.template.apply_expressions(f)
    }

    #[cfg(feature = "distributed")]
    fn try_to_proto(
        &self,
        _context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        super::refuse_to_serialise(&format!("The scan of {}", self.table.layout.location))
    }
}
