//! Stops testing small local or cached Parquet files against a filter that rules none of them out.
//!
//! Preparing a filter for one file can take longer than reading it. Where the filter is only a
//! hint, which an operator above applies again, a file may as well be read without it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::physical_expr::expressions::lit;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// The files in a row that the filter may fail to rule out before it is set aside.
const PATIENCE: usize = 16;
/// After that it is still tried now and then, since files that it rules out come in runs: this
/// many files apart at first, and then further the longer it has been useless.
const RETRY_INTERVAL: usize = 8;

/// `source` without its filter, if it has one and it is only a hint.
pub(crate) fn without_hint(source: &Arc<dyn FileSource>) -> Option<ParquetSource> {
    let parquet = source.downcast_ref::<ParquetSource>()?;
    let is_applied_here = parquet.table_parquet_options().global.pushdown_filters;
    (source.filter().is_some() && !is_applied_here).then(|| parquet.with_predicate(lit(true)))
}

/// Counts the files since the filter last ruled one out.
#[derive(Default)]
pub(super) struct Backoff(Arc<AtomicUsize>);

impl Backoff {
    pub(super) fn filters_next_file(&self) -> bool {
        let misses = self.0.fetch_add(1, Relaxed);
        let interval = (misses / PATIENCE).next_power_of_two().max(RETRY_INTERVAL);
        misses < PATIENCE || misses.is_multiple_of(interval)
    }

    /// Passes on a filtered file's batches, and notes it if there are none.
    pub(super) async fn watch(
        &self,
        mut batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Some(first) = batches.try_next().await? else {
            self.0.store(0, Relaxed);
            return Ok(stream::empty().boxed());
        };
        Ok(stream::iter([Ok(first)]).chain(batches).boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_useless_filter_is_tried_seldom_but_never_given_up() {
        let backoff = Backoff::default();
        let tried: Vec<_> = (0..2000).filter(|_| backoff.filters_next_file()).collect();
        assert!(tried.len() < 80, "{tried:?}");
        assert_eq!(tried.last(), Some(&1920));
        for pair in tried.windows(2) {
            assert!(pair[1] - pair[0] <= (pair[1] / 8).max(8), "{tried:?}");
        }
    }
}
