//! A line on a terminal that tells how far a long statement has come.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_dpp::PruningReport;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

/// A statement that ends sooner shows nothing.
const INTERVAL: Duration = Duration::from_millis(250);

type Plan = Arc<dyn ExecutionPlan>;

/// Dropping it clears the line.
pub(crate) struct Progress {
    line: ProgressBar,
    plan: Arc<Mutex<Option<Plan>>>,
    _drawing: Option<SpawnedTask<()>>,
}

impl Progress {
    pub(crate) fn start(cancelled: Arc<SetOnce<()>>) -> Self {
        let style = ProgressStyle::with_template("{elapsed} {wide_msg}");
        let line = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let plan = Arc::new(Mutex::new(None));
        let (shown, watched) = (line.clone(), Arc::clone(&plan));
        let draw = async move {
            while tokio::time::timeout(INTERVAL, cancelled.wait())
                .await
                .is_err()
            {
                shown.set_message(
                    watched
                        .lock()
                        .as_ref()
                        .map_or_else(|| "working".to_owned(), describe),
                );
            }
            shown.finish_and_clear();
        };
        let drawing = (!line.is_hidden()).then(|| SpawnedTask::spawn(draw));
        Self {
            line,
            plan,
            _drawing: drawing,
        }
    }

    pub(crate) fn watch(&self, plan: &Plan) {
        *self.plan.lock() = Some(Arc::clone(plan));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.line.is_finished() {
            self.line.finish_and_clear();
        }
    }
}

fn describe(plan: &Plan) -> String {
    let [mut bytes, mut rows_written, mut files_written] = [0; 3];
    let _ = plan.apply(|node| {
        let metrics = node.metrics().unwrap_or_default();
        let sum = |name| {
            metrics
                .sum_by_name(name)
                .map_or(0, |value| value.as_usize())
        };
        // Only this crate's scans have the first, and every Parquet scan has the second.
        bytes += sum("bytes_read").max(sum("bytes_scanned"));
        rows_written += sum("rows_written");
        files_written += sum("files_written");
        Ok(TreeNodeRecursion::Continue)
    });
    let total = PruningReport::of(plan).total();
    let read = format!(
        "{} of {} directories, {} files, {}",
        total.directories_kept,
        total.directories_seen,
        total.files_selected,
        HumanBytes(bytes as u64)
    );
    match rows_written {
        0 => read,
        rows => format!("{read}; wrote {rows} rows, {files_written} files"),
    }
}
