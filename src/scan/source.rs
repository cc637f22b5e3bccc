//! The scan as DataFusion and the optimizer see it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::SortOrderPushdownResult;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;

use super::early_stop::with_best_first;
use super::queue::Siblings;
use super::read;
use super::spec::ScanSpec;
use crate::format::Wanted;
use crate::keys::Exprs;
use crate::optimizer::FILE_COST;
use crate::plan::{Plan, replace_nodes};
use crate::prunable::{Amount, Need, PrunableFileScan, PrunableScan, Pruning, file_scan_outputs};

/// A file scan whose files are not known yet.
#[derive(Debug)]
pub(crate) struct DeferredScan(pub(crate) ScanSpec);

impl DeferredScan {
    /// The deferred scan that `plan` runs, if it runs one.
    pub(crate) fn of(plan: &Plan) -> Option<&Self> {
        plan.downcast_ref::<DataSourceExec>()?
            .data_source()
            .downcast_ref()
    }

    /// A scan of some of the table's `columns`, which skips no row of the partitions that this one reads.
    pub(crate) fn every_row(&self, columns: Vec<usize>) -> Result<Plan> {
        let mut scan = self.0.clone();
        let config = FileScanConfigBuilder::from(scan.unprojected.as_ref().clone());
        scan.config = config.with_projection_indices(Some(columns))?.build();
        let filters = &mut scan.filters;
        (filters.implied, filters.stored, filters.given) = (vec![], vec![], vec![]);
        (filters.has_long_list, filters.are_all_exact) = (false, true);
        Ok(DataSourceExec::from_data_source(Self(scan)))
    }

    /// A copy of this scan with `config`, which DataFusion has rewritten, as its stock scan.
    fn around(&self, config: Option<Arc<dyn DataSource>>) -> Option<Arc<dyn DataSource>> {
        let config = config?.downcast_ref::<FileScanConfig>()?.clone();
        let mut scan = ScanSpec {
            config,
            ..self.0.clone()
        };
        // They were made for the old columns.
        scan.pruning.row_filters.clear();
        Some(Arc::new(Self(scan)))
    }

    /// The named lists that describe this scan's pruning.
    fn descriptions(&self, verbose: bool) -> Vec<(&'static str, Vec<String>)> {
        let ScanSpec {
            files,
            filters,
            pruning,
            ..
        } = &self.0;
        let exact = filters
            .exact
            .iter()
            .map(|f| fmt_sql(f.as_ref()).to_string());
        let pruned_by = pruning
            .filters
            .iter()
            .map(|filter| filter.description.clone());
        let needs = pruning.needs.iter().map(|need| self.describe(need));
        let mut lists = Vec::from_iter(files.describe().map(|(name, fact)| (name, vec![fact])));
        lists.extend([
            ("derived_partitions", files.metadata().derived.describe()),
            ("partition_filters", exact.collect()),
            ("pruned_by", pruned_by.chain(needs).collect()),
            (
                "rows_filtered_by",
                Vec::from_iter(
                    pruning
                        .row_filters
                        .iter()
                        .map(|filter| filter.keys.description.clone()),
                ),
            ),
            (
                "not_pruned",
                if verbose {
                    pruning.all_refusals().cloned().collect()
                } else {
                    vec![]
                },
            ),
        ]);
        lists.retain(|(_, list)| !list.is_empty());
        lists
    }

    fn describe(&self, need: &Need) -> String {
        let name = |column: &usize| {
            self.0.table().schema.table_partition_cols()[*column]
                .name()
                .as_str()
        };
        let keys = need
            .order
            .iter()
            .map(|(column, order)| format!("{} {order}", name(column)));
        let keys = Vec::from_iter(keys).join(", ");
        let per = Vec::from_iter(need.per.iter().map(name)).join(", ");
        let amount = match (need.amount, &need.order[..]) {
            (Amount::Values(_), []) => "one row".to_owned(),
            (Amount::Values(1), [(column, order)]) if !order.nulls_first => {
                format!(
                    "{}({})",
                    if order.descending { "max" } else { "min" },
                    name(column)
                )
            }
            (Amount::Values(count), _) => format!("first {count} values of {keys}"),
            (Amount::Rows { count, .. }, _) => format!("first {count} rows by {keys}"),
        };
        if per.is_empty() {
            amount
        } else {
            format!("{amount} for each {per}")
        }
    }
}

/// `plan` with each deferred scan replaced by what `change` returns for it, if that is anything.
pub(crate) fn with_scans(
    plan: Plan,
    change: impl Fn(&ScanSpec) -> Result<Option<ScanSpec>>,
) -> Result<Plan> {
    let failure = std::cell::OnceCell::new();
    let plan = replace_nodes(plan, |node| {
        let scan = change(&DeferredScan::of(node)?.0)
            .map_err(|error| failure.set(error))
            .ok()??;
        Some(DataSourceExec::from_data_source(DeferredScan(scan)))
    });
    failure.into_inner().map_or(plan, Err)
}

/// If so, the `FilterExec` above the scan must stay. Our reader converts a struct or list whose type in a file
/// differs from the table's, and DataFusion then leaves out that file's row filter without a word.
fn filters_a_nested_column(scan: &FileScanConfig) -> bool {
    let columns = scan.file_source.filter().map(|f| collect_columns(&f));
    let fields = scan.file_schema().fields();
    let mut fields = (columns.iter().flatten()).filter_map(|column| fields.get(column.index()));
    fields.any(|field| field.data_type().is_nested())
}

impl PrunableScan for DeferredScan {
    fn table_name(&self) -> String {
        self.0.table().location.to_string()
    }

    fn table_schema(&self) -> SchemaRef {
        Arc::clone(self.0.table().schema.table_schema())
    }

    fn outputs(&self) -> Exprs {
        file_scan_outputs(&self.0.config)
    }

    fn is_prunable(&self, column: usize) -> bool {
        self.0.table().is_prunable(column)
    }

    fn skippable_bytes(&self, column: usize) -> Option<f64> {
        let ScanSpec {
            files, estimate, ..
        } = &self.0;
        // A file is opened for its footer, unless the index rules it out.
        let unopened = if files.has_bounds() {
            estimate.files as f64 * FILE_COST
        } else {
            0.0
        };
        (self.0.table().format.has_statistics())
            .then(|| files.clustering(column) * (estimate.bytes as f64 + unopened))
    }

    fn is_partitioned_by(&self, column: usize) -> bool {
        self.0.files.is_partitioned_by(column)
    }

    fn stored_size(&self) -> Option<(usize, usize)> {
        Some((self.0.estimate.files, self.0.estimate.bytes))
    }

    fn pruning(&self) -> &Pruning {
        &self.0.pruning
    }

    fn with_pruning(&self, pruning: Pruning) -> Plan {
        let ordered = pruning.top.and_then(|top| with_best_first(&self.0, top));
        DataSourceExec::from_data_source(Self(ScanSpec {
            pruning,
            ..ordered.unwrap_or_else(|| self.0.clone())
        }))
    }

    fn as_file_scan(&self) -> Option<&dyn PrunableFileScan> {
        Some(self)
    }
}

impl PrunableFileScan for DeferredScan {
    fn config(&self) -> &FileScanConfig {
        &self.0.config
    }

    fn with_config(&self, config: FileScanConfig) -> Plan {
        DataSourceExec::from_data_source(Self(ScanSpec {
            config,
            ..self.0.clone()
        }))
    }

    fn with_estimated_bounds(&self, visible: bool) -> Plan {
        let statistics = match visible {
            true => self.0.estimate.statistics.as_ref().clone(),
            false => self.0.estimate.without_bounds(),
        };
        let config = FileScanConfigBuilder::from(self.0.config.clone());
        self.with_config(config.with_statistics(statistics).build())
    }

    fn applies_its_filter(&self, config: &ConfigOptions) -> bool {
        self.0.table().format.applies_filters(config)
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
            Some(siblings) => Siblings::join(siblings, &self.0, args.partition, &args.context)?,
            None => Siblings::alone(&self.0, &args.context)?,
        };
        read::stream(&self.0, queue, args.partition, &args.context)
    }

    /// The order only chooses which files and row groups come first. It is never promised.
    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        let ordered = match self.0.config.try_pushdown_sort(order)? {
            SortOrderPushdownResult::Inexact { inner } => Self(ScanSpec {
                has_wanted_order: true,
                ..self.0.clone()
            })
            .around(Some(inner)),
            _ => None,
        };
        Ok(
            ordered.map_or(SortOrderPushdownResult::Unsupported, |inner| {
                SortOrderPushdownResult::Inexact { inner }
            }),
        )
    }

    fn create_sibling_state(&self, _config: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(Siblings::default()))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let location = &self.0.table().location;
        let source = &self.0.config.file_source;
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
        let schema = self.0.config.projected_schema().map_err(|_| fmt::Error)?;
        let names: Vec<_> = schema.fields().iter().map(|f| f.name().as_str()).collect();
        write!(f, ", projection=[{}]", names.join(", "))?;
        if let Some(limit) = self.0.config.limit {
            write!(f, ", limit={limit}")?;
        }
        write!(f, ", file_type={}", source.file_type())?;
        source.fmt_extra(format, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        self.0.config.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.0.config.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let is_only_partition = self.0.config.file_groups.len() == 1;
        self.0
            .config
            .partition_statistics(partition.filter(|_| !is_only_partition))
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        self.around(self.0.config.with_fetch(limit))
    }

    fn fetch(&self) -> Option<usize> {
        self.0.config.limit
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.0.config.metrics()
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(self.around(self.0.config.try_swapping_with_projection(projection)?))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<PhysicalExprRef>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        if self.0.wanted == Wanted::NoRows {
            let refusals = vec![PushedDown::No; filters.len()];
            return Ok(FilterPushdownPropagation::with_parent_pushdown_result(
                refusals,
            ));
        }
        let mut pushed = self.0.config.try_pushdown_filters(filters, config)?;
        let updated = pushed.updated_node.as_ref().and_then(|n| n.downcast_ref());
        if updated.is_some_and(filters_a_nested_column) {
            pushed.filters.fill(PushedDown::No);
        }
        pushed.updated_node = self.around(pushed.updated_node);
        Ok(pushed)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.config.apply_expressions(f)
    }

    #[cfg(feature = "distributed")]
    fn try_to_proto(
        &self,
        _context: &datafusion::physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        crate::collect::refuse_to_serialise(&format!("The scan of {}", self.0.table().location))
    }
}
