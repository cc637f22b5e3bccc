//! A test that waits for keys.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::filter;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join, try_join_all};

use super::Channel;
use super::channel::{ChainedRows, Tapped};
use crate::DppOptions;
use crate::keys::{Columns, Condition, Keys, Matcher};

/// A test of a scan's directories or, in a chain, of a collector's rows.
#[derive(Debug, Clone)]
pub(crate) struct Probe {
    pub(crate) description: String,
    pub(crate) condition: Condition,
    /// Over the scan's partition columns, or over the collector's rows.
    pub(crate) operands: Vec<Option<PhysicalExprRef>>,
    /// The operands of each all-NULL row that pruning could make an outer join produce.
    /// If one of them would pass the test, the probe must not prune.
    pub(crate) padded_rows: Vec<Columns>,
    /// `None` for a predicate that needs no keys.
    pub(crate) feed: Option<Arc<Feed>>,
}

/// Where a probe's keys come from.
#[derive(Debug)]
pub(crate) struct Feed {
    pub(crate) channel: Arc<Channel>,
    pub(crate) tap: usize,
    /// One probe for each entry in the tap's `chained`.
    pub(crate) chained: Vec<Probe>,
}

impl Probe {
    /// Every channel that this probe waits for.
    pub(crate) fn channels(&self) -> Vec<Arc<Channel>> {
        let of_feed = |feed: &Arc<Feed>| {
            let above = feed.chained.iter().flat_map(Self::channels);
            above.chain([Arc::clone(&feed.channel)]).collect()
        };
        self.feed.as_ref().map_or_else(Vec::new, of_feed)
    }

    pub(super) fn keys<'a>(
        &'a self,
        context: &'a Arc<TaskContext>,
    ) -> BoxFuture<'a, Result<Arc<Keys>>> {
        async move {
            let keys = match &self.feed {
                Some(feed) => feed.keys(context).await?,
                None => Arc::new(Keys::unit()),
            };
            let admits_padding = !self.padded_rows.is_empty()
                && self.matcher(&keys).is_none_or(|matcher| {
                    self.padded_rows
                        .iter()
                        .any(|row| matcher.matches(row).contains(&true))
                });
            Ok(if admits_padding {
                Arc::new(Keys::All)
            } else {
                keys
            })
        }
        .boxed()
    }

    fn matcher(&self, keys: &Arc<Keys>) -> Option<Matcher> {
        Matcher::new(&self.condition, keys, |at| self.operands[at].is_some())
    }
}

impl Feed {
    async fn keys(&self, context: &Arc<TaskContext>) -> Result<Arc<Keys>> {
        let above = try_join_all(self.chained.iter().map(|probe| probe.keys(context)));
        let (published, above) = try_join(self.channel.published(context), above).await?;
        let keys = match published.as_ref().map(|tapped| &tapped[self.tap]) {
            None => return Ok(Arc::new(Keys::All)),
            Some(Tapped::Keys(keys)) => keys,
            Some(Tapped::Rows(rows, keys)) => keys.get_or_init(|| {
                let matchers: Vec<_> = (self.chained.iter().zip(&above))
                    .map(|(probe, keys)| probe.matcher(keys))
                    .collect();
                let passing: Vec<_> = rows.iter().map(|rows| passing(rows, &matchers)).collect();
                let options = DppOptions::of(context.session_config().options());
                self.channel.keys(self.tap, &passing, &options)
            }),
        };
        Ok(Arc::clone(keys))
    }
}

/// The keys of the rows that pass every chained test.
fn passing(rows: &ChainedRows, matchers: &[Option<Matcher>]) -> Columns {
    let mut passes = vec![true; rows.keys.len];
    for (matcher, operands) in matchers.iter().zip(&rows.operands) {
        let matched = matcher.iter().flat_map(|matcher| matcher.matches(operands));
        passes
            .iter_mut()
            .zip(matched)
            .for_each(|(all, one)| *all &= one);
    }
    let passes = BooleanArray::from(passes);
    let filtered = rows
        .keys
        .map(passes.true_count(), |keys| filter(keys, &passes));
    filtered.unwrap_or_else(|_| rows.keys.clone())
}
