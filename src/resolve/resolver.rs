//! Runs a plan's sources in the order of their waits, and chooses its scans' files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::AsOfJoinExec;
use datafusion::physical_plan::materialized_cte::MaterializedCteScanExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::stock;
use crate::collect::KeyCollectExec;
use crate::format::without_hint;
use crate::optimizer::stored_size;
use crate::plan::Plan;
use crate::provider::LateScanExec;
use crate::prunable::{PrunableScan, Pruning};
use crate::rule::find_scan;
use crate::scan::{DeferredScan, UnfitForWorkers, WorkerScan};
use crate::settings::DppOptions;

type Rows = Arc<Vec<Vec<RecordBatch>>>;

pub(super) struct Resolver {
    context: Arc<TaskContext>,
    options: DppOptions,
    /// Collectors by id, until their sources have run or been ruled out.
    pending: HashMap<usize, Plan>,
    /// The rows of each source that travels in the plan.
    inlined: HashMap<usize, Rows>,
    /// The files of each scan, by the address of its node.
    files: HashMap<usize, WorkerScan>,
    /// Providers' plans, kept so that no other node comes to have one of their addresses.
    late_plans: Vec<Plan>,
    abandoned_a_source: bool,
    /// Set by the first scan that workers would misread. Nothing more is resolved after it.
    pub(super) unfit: Option<UnfitForWorkers>,
}

impl Resolver {
    pub(super) fn try_new(plan: &Plan, context: Arc<TaskContext>) -> Result<Self> {
        let mut pending = collectors(plan)?;
        // A subquery's value and the rows of a materialized CTE exist only once the plan runs.
        plan.apply(|node| {
            let reads_cte = || node.exists(|below| Ok(below.is::<MaterializedCteScanExec>()));
            let too_early = match as_collector(node) {
                Some(collector) if reads_cte()? => {
                    [(collector.source().id, Arc::clone(node))].into()
                }
                None if node.is::<ScalarSubqueryExec>() => collectors(node.children()[0])?,
                _ => HashMap::new(),
            };
            for (id, collector) in too_early {
                pending.remove(&id);
                as_collector(&collector).inspect(|c| c.source().retire());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self {
            options: DppOptions::of(context.session_config().options()),
            context,
            pending,
            inlined: HashMap::new(),
            files: HashMap::new(),
            late_plans: vec![],
            abandoned_a_source: false,
            unfit: None,
        })
    }

    /// Whether a source was started and then found to be too large.
    pub(super) fn abandoned_a_source(&self) -> bool {
        self.abandoned_a_source
    }

    /// Resolves `plan`, and builds the result from `twin`, a plan of the same shape.
    /// Sources run and scans are listed only on the first call that meets them.
    pub(super) fn resolve<'a>(
        &'a mut self,
        plan: &'a Plan,
        twin: &'a Plan,
    ) -> BoxFuture<'a, Result<Plan>> {
        async move {
            if let Some(collector) = as_collector(plan) {
                let id = collector.source().id;
                self.run_source(id).await?;
                return match self.inlined.get(&id) {
                    Some(rows) => stock::in_memory(rows, collector.input()),
                    None => self.resolve(collector.input(), twin.children()[0]).await,
                };
            }
            if let Some((scan, twin)) = DeferredScan::of(plan).zip(DeferredScan::of(twin)) {
                let scan = &scan.0;
                let address = Arc::as_ptr(plan).addr();
                if !self.files.contains_key(&address) {
                    self.run_sources_of(&scan.pruning).await?;
                    if self.unfit.is_none() {
                        match scan.for_workers(&self.context).await? {
                            Ok(files) => drop(self.files.insert(address, files)),
                            Err(unfit) => self.unfit = Some(unfit),
                        }
                    }
                }
                let Some(WorkerScan {
                    files,
                    keeps_filter,
                }) = self.files.get(&address)
                else {
                    return Ok(Arc::clone(plan));
                };
                let mut config = twin.0.config.clone();
                if !keeps_filter && let Some(unfiltered) = without_hint(&config.file_source) {
                    config.file_source = Arc::new(unfiltered);
                }
                return stock::file_scan(&config, files.clone(), &self.context);
            }
            if let Some(scan) = plan.downcast_ref::<LateScanExec>() {
                self.run_sources_of(scan.pruning()).await?;
                let late = scan.plan(&self.context).await?;
                self.late_plans.push(Arc::clone(&late));
                return Ok(stock::kept_together(
                    self.resolve(&late, &late).await?,
                    None,
                ));
            }
            let mut children = vec![];
            let pairs = plan.children().into_iter().zip(twin.children());
            let mut orders = twin.required_input_ordering().into_iter();
            for (child, twin) in pairs {
                let resolved = self.resolve(child, twin).await?;
                children.push(stock::in_required_order(
                    resolved,
                    twin,
                    orders.next().flatten(),
                )?);
            }
            if twin.is::<AsOfJoinExec>() {
                children[1] = stock::in_one_task(Arc::clone(&children[1]));
            }
            replace_children_if_necessary(Arc::clone(twin), children)
        }
        .boxed()
    }

    async fn run_sources_of(&mut self, pruning: &Pruning) -> Result<()> {
        for filter in &pruning.filters {
            for source in filter.sources() {
                self.run_source(source.id).await?;
            }
        }
        Ok(())
    }

    /// Runs a source, or decides that it stays distributed and prunes nothing.
    ///
    /// Its keys are good only together with its rows: a second run could give other rows.
    async fn run_source(&mut self, id: usize) -> Result<()> {
        let plan = self.pending.remove(&id);
        let Some(collector) = plan.as_ref().and_then(as_collector) else {
            return Ok(());
        };
        let input = collector.input();
        let source = self.resolve(input, input).await?;
        let holds_large_source = collectors(input)?
            .keys()
            .any(|id| !self.inlined.contains_key(id));
        if holds_large_source
            || self.unfit.is_some()
            || scanned_bytes(&source)? > self.options.max_data_size.max(ALWAYS_SCANNED_HERE)
        {
            collector.source().retire();
            return Ok(());
        }
        let max_bytes = self.options.max_data_size.min(self.options.max_inline_size);
        match collector
            .source()
            .materialize(&source, max_bytes, &self.context)
            .await?
        {
            Some(rows) => drop(self.inlined.insert(id, Arc::new(rows))),
            None => self.abandoned_a_source = true,
        }
        Ok(())
    }
}

/// The bytes of files that the coordinator will scan for a source however low the limits are set.
const ALWAYS_SCANNED_HERE: usize = 100 << 20;

fn as_collector(plan: &Plan) -> Option<&KeyCollectExec> {
    plan.downcast_ref()
}

fn collectors(plan: &Plan) -> Result<HashMap<usize, Plan>> {
    let mut found = HashMap::new();
    plan.apply(|node| {
        found.extend(as_collector(node).map(|c| (c.source().id, Arc::clone(node))));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn scanned_bytes(plan: &Plan) -> Result<usize> {
    let mut total = 0;
    plan.apply(|node| {
        total += stored_size(node, find_scan).map_or(0, |(_, bytes)| bytes);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(total)
}
