//! Finds the joins that could have pruned a stock `ListingTable`, had it been ours.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;

use crate::keys::Exprs;
use crate::optimizer::possible_filters;
use crate::prunable::{PrunableScan, Pruning, file_scan_outputs, has_scan, stock_file_scan};

pub(super) fn missed_joins(plan: &Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Vec<String> {
    if !has_scan(plan, partitioned_scan) {
        return vec![];
    }
    let filters = possible_filters(plan, partitioned_scan, config).into_iter();
    let notes = filters.map(|(table, filter)| {
        format!(
            "{table}: {filter} (a stock ListingTable lists before any key is known; call \
             convert_listing_tables, or open it with register_partitioned)"
        )
    });
    notes.collect()
}

fn partitioned_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<&dyn PrunableScan> {
    let scan = stock_file_scan(plan).filter(|scan| !scan.table_partition_cols().is_empty());
    scan.map(|scan| scan as _)
}

/// A stock scan has the columns to be pruned by, but has chosen its files already.
impl PrunableScan for FileScanConfig {
    fn table_name(&self) -> String {
        let file = self
            .file_groups
            .iter()
            .flat_map(|group| group.iter())
            .next();
        let names = file
            .into_iter()
            .flat_map(|file| file.path().as_ref().split('/'));
        Vec::from_iter(names.take_while(|name| !name.contains('='))).join("/")
    }

    fn table_schema(&self) -> SchemaRef {
        Arc::clone(self.file_source.table_schema().table_schema())
    }

    fn outputs(&self) -> Exprs {
        file_scan_outputs(self)
    }

    fn is_prunable(&self, column: usize) -> bool {
        column >= self.file_schema().fields().len()
    }

    fn stored_size(&self) -> Option<(usize, usize)> {
        None
    }

    fn pruning(&self) -> &Pruning {
        static NONE: LazyLock<Pruning> = LazyLock::new(Pruning::default);
        &NONE
    }

    fn with_pruning(&self, _pruning: Pruning) -> Arc<dyn ExecutionPlan> {
        DataSourceExec::from_data_source(self.clone())
    }
}
