//! The metrics of one scan.

use std::sync::OnceLock;

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet, Time,
};

use super::summary::PruningSummary;

const TABLE_LABEL: &str = "table";

pub(crate) fn counter(metrics: &ExecutionPlanMetricsSet, name: &'static str) -> Count {
    let builder = MetricBuilder::new(metrics).with_type(MetricType::Summary);
    builder.global_counter(name)
}

fn timer(metrics: &ExecutionPlanMetricsSet, name: &'static str) -> Time {
    let builder = MetricBuilder::new(metrics).with_type(MetricType::Summary);
    builder.subset_time(name, 0)
}

#[derive(Debug, Default)]
pub(crate) struct ScanMetrics {
    /// Counted over all levels.
    pub(crate) directories_seen: Count,
    pub(crate) directories_kept: Count,
    pub(crate) listings: Count,
    pub(crate) files_selected: Count,
    pub(crate) files_skipped: Count,
    pub(crate) row_groups_skipped: Count,
    pub(crate) bytes_skipped: Count,
    pub(crate) advice: OnceLock<String>,
    pub(crate) key_wait_time: Time,
    pub(crate) key_test_time: Time,
}

impl ScanMetrics {
    /// The counts are labelled with the `table`, by which a report can find them in any node.
    pub(super) fn register(metrics: &ExecutionPlanMetricsSet, table: &str) -> Self {
        let counter = |name| {
            let builder = MetricBuilder::new(metrics).with_type(MetricType::Summary);
            builder
                .with_new_label(TABLE_LABEL, table.to_owned())
                .global_counter(name)
        };
        Self {
            directories_seen: counter("directories_seen"),
            directories_kept: counter("directories_kept"),
            listings: counter("listings"),
            files_selected: counter("files_selected"),
            files_skipped: counter("files_skipped"),
            row_groups_skipped: counter("row_groups_skipped"),
            bytes_skipped: counter("bytes_skipped"),
            advice: OnceLock::new(),
            key_wait_time: timer(metrics, "key_wait_time"),
            key_test_time: timer(metrics, "key_test_time"),
        }
    }

    pub(super) fn summary(&self) -> PruningSummary {
        PruningSummary {
            directories_seen: self.directories_seen.value(),
            directories_kept: self.directories_kept.value(),
            listings: self.listings.value(),
            files_selected: self.files_selected.value(),
            files_skipped: self.files_skipped.value(),
            row_groups_skipped: self.row_groups_skipped.value(),
            bytes_skipped: self.bytes_skipped.value(),
            advice: self.advice.get().cloned(),
        }
    }
}

/// The counts of each scan that has registered in `metrics`, with its table.
pub(crate) fn summaries_by_table(metrics: &MetricsSet) -> Vec<(String, PruningSummary)> {
    let summaries = metrics.iter().filter_map(|metric| {
        let table = metric
            .labels()
            .iter()
            .find(|label| label.name() == TABLE_LABEL)?;
        let mut summary = PruningSummary::default();
        *match metric.value().name() {
            "directories_seen" => &mut summary.directories_seen,
            "directories_kept" => &mut summary.directories_kept,
            "listings" => &mut summary.listings,
            "files_selected" => &mut summary.files_selected,
            "files_skipped" => &mut summary.files_skipped,
            "row_groups_skipped" => &mut summary.row_groups_skipped,
            "bytes_skipped" => &mut summary.bytes_skipped,
            _ => return None,
        } = metric.value().as_usize();
        Some((table.value().to_owned(), summary))
    });
    summaries.collect()
}
