//! Buffers a source's rows, and takes from them the keys that scans have asked for.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use tokio::sync::SetOnce;

use super::drain::{Buffered, Limit, drain};
use crate::keys::{Columns, Condition, Keys, Members};
use crate::memory::value_bytes;
use crate::metrics::counter;
use crate::settings::DppOptions;

/// The most bytes of rows that a request holds while it waits for the keys that will filter them.
const MAX_CHAINED_BYTES: usize = 16 << 20;

/// One set of keys to take from the source's rows.
#[derive(Debug)]
pub(crate) struct KeyRequest {
    pub(crate) condition: Condition,
    pub(crate) keys: Vec<Option<PhysicalExprRef>>,
    /// The operands of each upper join whose keys decide which rows yield keys here.
    pub(crate) chained: Vec<Vec<Option<PhysicalExprRef>>>,
    /// Set if the keys are to test rows by: about how many rows that will be.
    pub(crate) tested_rows: Option<usize>,
}

/// What a request took.
pub(super) enum Collected {
    Keys(Arc<Keys>),
    /// Rows that the chained tests have yet to filter, and the keys once they have.
    Rows(Vec<ChainedRows>, OnceLock<Arc<Keys>>),
}

pub(super) struct ChainedRows {
    pub(super) keys: Columns,
    pub(super) operands: Vec<Columns>,
}

/// The result for each request, or `None` if the source did not fit.
pub(super) type Published = Option<Arc<[Collected]>>;
pub(super) type Outcome = Result<Published, Arc<DataFusionError>>;

pub(super) struct Collector {
    pub(super) requests: Vec<KeyRequest>,
    pub(super) outcome: SetOnce<Outcome>,
    pub(super) metrics: ExecutionPlanMetricsSet,
}

impl Collector {
    pub(super) fn new(requests: Vec<KeyRequest>) -> Self {
        Self {
            requests,
            outcome: SetOnce::new(),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub(super) async fn collect(
        &self,
        streams: Vec<SendableRecordBatchStream>,
        max_bytes: usize,
        context: &TaskContext,
    ) -> Result<(Vec<Buffered>, Published)> {
        let pool = Arc::clone(context.memory_pool());
        let (partitions, limit) = drain(streams, pool, max_bytes).await?;
        let batches: Vec<_> = partitions.iter().flat_map(Buffered::batches).collect();
        counter(&self.metrics, "rows_buffered").add(batches.iter().map(|b| b.num_rows()).sum());
        let options = DppOptions::of(context.session_config().options());
        let published = match limit {
            None => Some(
                self.requests
                    .iter()
                    .map(|request| self.take(request, &batches, &options))
                    .collect(),
            ),
            Some(limit) => {
                let name = match limit {
                    Limit::Size => "max_data_size_hit",
                    Limit::MemoryPool => "memory_limit_hit",
                };
                counter(&self.metrics, name).add(1);
                None
            }
        };
        Ok((partitions, published))
    }

    fn take(
        &self,
        request: &KeyRequest,
        batches: &[&RecordBatch],
        options: &DppOptions,
    ) -> Collected {
        let keys = batches
            .iter()
            .map(|batch| Columns::evaluate(&request.keys, batch));
        // If the join evaluates these rows too, it will report the error.
        let Ok(keys) = keys.collect::<Result<Vec<_>>>() else {
            return Collected::Keys(Arc::new(Keys::All));
        };
        if let Some(tested_rows) = request.tested_rows {
            let keys = members(request, &keys, tested_rows, options);
            return Collected::Keys(Arc::new(keys.map_or(Keys::All, Keys::Members)));
        }
        match chained_rows(request, batches, &keys) {
            Some(rows) => Collected::Rows(rows, OnceLock::new()),
            None => Collected::Keys(self.keys(request, &keys, options)),
        }
    }

    pub(super) fn keys(
        &self,
        request: &KeyRequest,
        batches: &[Columns],
        options: &DppOptions,
    ) -> Arc<Keys> {
        let (keys, overflowed) = Keys::collect(batches, &request.condition, options.max_event_size)
            .unwrap_or((Keys::All, false));
        counter(&self.metrics, "keys_collected").add(keys.count());
        if overflowed {
            counter(&self.metrics, "max_event_size_hit").add(1);
        }
        Arc::new(keys)
    }
}

/// `None` if the keys are as many as the rows that they would test, and so are unlikely to drop any.
fn members(
    request: &KeyRequest,
    keys: &[Columns],
    tested_rows: usize,
    options: &DppOptions,
) -> Option<Members> {
    let count: usize = keys.iter().map(|batch| batch.len).sum();
    (2 * count <= tested_rows || options.min_skipped_size == 0).then_some(())?;
    let equalities = request.condition.equalities.iter();
    let mut equalities = equalities.filter(|equality| request.keys[equality.position].is_some());
    let positions = equalities
        .clone()
        .map(|equality| equality.position)
        .collect();
    let nulls_match = equalities.any(|equality| equality.null_equals_null);
    Members::collect(keys, positions, nulls_match).ok()
}

/// The rows for a request's chained filters, if it has some and they are small enough to hold.
fn chained_rows(
    request: &KeyRequest,
    batches: &[&RecordBatch],
    keys: &[Columns],
) -> Option<Vec<ChainedRows>> {
    if request.chained.is_empty() {
        return None;
    }
    let mut bytes = 0;
    let rows = batches.iter().zip(keys).map(|(batch, keys)| {
        let operands = request
            .chained
            .iter()
            .map(|exprs| Columns::evaluate(exprs, batch).ok());
        let operands: Vec<_> = operands.collect::<Option<_>>()?;
        let arrays = operands
            .iter()
            .chain([keys])
            .flat_map(|c| c.arrays.iter().flatten());
        bytes += arrays.map(value_bytes).sum::<usize>();
        let keys = keys.clone();
        (bytes <= MAX_CHAINED_BYTES).then_some(ChainedRows { keys, operands })
    });
    rows.collect()
}
