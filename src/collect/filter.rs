//! A filter that waits for keys.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use futures::future::{BoxFuture, pending, try_join, try_join_all};
use futures::{FutureExt, TryFutureExt};

use super::collector::{ChainedRows, Collected};
use super::source::SharedSource;
use crate::keys::{Columns, Condition, KeyedFilter, Keys, Matcher, columns_of};
use crate::settings::DppOptions;

/// Decides what a scan may skip or, in a chain, which rows of a lower source yield keys.
#[derive(Debug, Clone)]
pub(crate) struct PruningFilter {
    pub(crate) description: String,
    pub(crate) condition: Condition,
    /// Over the columns of the scan's table, or over the lower source's rows.
    pub(crate) operands: Vec<Option<PhysicalExprRef>>,
    /// The operands of each all-NULL row that pruning could make an outer join produce.
    /// If one of them would pass, the filter must not prune.
    pub(crate) padded_rows: Vec<Columns>,
    /// Whether it is on stored columns, and skips by their statistics and not by partition values.
    pub(crate) by_statistics: bool,
    /// `None` for a predicate that needs no keys.
    pub(crate) input: Option<Arc<KeyInput>>,
}

/// Where a filter's keys come from.
#[derive(Debug)]
pub(crate) struct KeyInput {
    pub(crate) source: Arc<SharedSource>,
    pub(crate) request: usize,
    /// One filter for each entry in the request's `chained`.
    pub(crate) chained: Vec<PruningFilter>,
}

impl PruningFilter {
    /// A filter that waits for nothing.
    pub(crate) fn of_predicate(predicate: PhysicalExprRef, schema: &Schema) -> Self {
        Self {
            description: String::new(),
            condition: Condition::of_predicate(predicate, schema.fields().len()),
            operands: columns_of(schema),
            padded_rows: vec![],
            by_statistics: false,
            input: None,
        }
    }

    /// Every source that this filter waits for.
    pub(crate) fn sources(&self) -> Vec<Arc<SharedSource>> {
        let of_input = |input: &Arc<KeyInput>| {
            let above = input.chained.iter().flat_map(Self::sources);
            above.chain([Arc::clone(&input.source)]).collect()
        };
        self.input.as_ref().map_or_else(Vec::new, of_input)
    }

    /// Why the filter has pruned nothing, if its source turned out too large.
    pub(crate) fn why_idle(&self) -> Option<String> {
        let is_idle = self.input.as_ref()?.source.has_passed_a_limit();
        is_idle.then(|| {
            format!(
                "{} (size: the source passed dpp.max_data_size or the memory pool)",
                self.description
            )
        })
    }

    /// Completes once the keys of all `filters` can be had without starting anything. That may be
    /// never, and always is for a scalar subquery, whose value cannot be waited for.
    pub(crate) async fn known(filters: &[Self]) {
        if filters.iter().any(|filter| filter.input.is_none()) {
            return pending().await;
        }
        for source in Vec::from_iter(filters.iter().flat_map(Self::sources)) {
            source.ended().await;
        }
    }

    /// Waits for the keys of all `filters`.
    pub(crate) async fn resolve<'a>(
        filters: impl IntoIterator<Item = &'a Self>,
        context: &'a Arc<TaskContext>,
    ) -> Result<Vec<KeyedFilter>> {
        let resolving: Vec<_> = (filters.into_iter())
            .map(|filter| {
                filter.keys(context).map_ok(|keys| KeyedFilter {
                    condition: filter.condition.clone(),
                    operands: filter.operands.clone(),
                    keys,
                })
            })
            .collect();
        try_join_all(resolving).await
    }

    fn keys<'a>(&'a self, context: &'a Arc<TaskContext>) -> BoxFuture<'a, Result<Arc<Keys>>> {
        async move {
            let keys = match &self.input {
                Some(input) => input.keys(context).await?,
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

impl KeyInput {
    async fn keys(&self, context: &Arc<TaskContext>) -> Result<Arc<Keys>> {
        let above = try_join_all(self.chained.iter().map(|filter| filter.keys(context)));
        let (published, above) = try_join(self.source.published(context), above).await?;
        let keys = match published.as_ref().map(|collected| &collected[self.request]) {
            None => return Ok(Arc::new(Keys::All)),
            Some(Collected::Keys(keys)) => keys,
            Some(Collected::Rows(rows, keys)) => keys.get_or_init(|| {
                let matchers: Vec<_> = (self.chained.iter().zip(&above))
                    .map(|(filter, keys)| filter.matcher(keys))
                    .collect();
                let passing: Vec<_> = rows.iter().map(|rows| passing(rows, &matchers)).collect();
                let options = DppOptions::of(context.session_config().options());
                self.source.keys(self.request, &passing, &options)
            }),
        };
        Ok(Arc::clone(keys))
    }
}

/// The keys of the rows that pass every chained filter.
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
        .map(passes.true_count(), |keys| compute::filter(keys, &passes));
    filtered.unwrap_or_else(|_| rows.keys.clone())
}
