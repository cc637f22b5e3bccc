//! A line on a terminal that tells how far a long statement has come.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_dpp::PruningReport;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::analysis::{bytes_read, metric, total};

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

    /// The plan that was watched last.
    pub(crate) fn plan(&self) -> Option<Plan> {
        self.plan.lock().clone()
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
    let bytes = total(plan, bytes_read);
    let rows_written = total(plan, |node| metric(node, "rows_written"));
    let files_written = total(plan, |node| metric(node, "files_written"));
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
