//! The values of stored columns that a scan wants, as they travel to a reader with each file.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::FieldRef;

use crate::keys::{Sieve, WantedValues};
use crate::metrics::ScanMetrics;

/// The trials after which a way of skipping is judged by its results.
const FIRST_TRIALS: usize = 8;
/// One that has not paid is still tried once in this many, since a table's files need not be alike.
const RETRY_INTERVAL: usize = 32;

/// Leaving rows out is quicker than decoding them if at most one in this many is kept.
pub(super) const FEW_ROWS: usize = 50;

/// A reader may leave out any row that has an unwanted value in one of these columns, and need leave out none.
#[derive(Debug)]
pub(crate) struct KeyFilter {
    pub(super) columns: Vec<(FieldRef, WantedValues)>,
    /// Whether `columns` are likely to skip more than the scan's own filter does.
    tests_statistics: bool,
    /// Keys that only the rows themselves can be tested against.
    pub(super) sieves: Vec<(FieldRef, Arc<Sieve>)>,
    /// Whether to use every kind of statistics, even where that costs more than it can save.
    pub(super) tries_everything: bool,
    pub(super) metrics: Arc<ScanMetrics>,
    pub(super) bloom_filters: Payoff,
    pub(super) pages: Payoff,
    pub(super) rows: Payoff,
}

impl KeyFilter {
    pub(crate) fn new(
        columns: Vec<(FieldRef, WantedValues)>,
        tests_statistics: bool,
        tries_everything: bool,
        metrics: Arc<ScanMetrics>,
    ) -> Self {
        Self {
            tests_statistics: tests_statistics && !columns.is_empty(),
            columns,
            sieves: vec![],
            tries_everything,
            metrics,
            bloom_filters: Payoff::default(),
            pages: Payoff::default(),
            rows: Payoff::default(),
        }
    }

    pub(crate) fn with_sieves(self, sieves: Vec<(FieldRef, Arc<Sieve>)>) -> Self {
        Self { sieves, ..self }
    }

    /// Whether a reader could ever have a use for it.
    pub(crate) fn may_skip(&self) -> bool {
        self.tests_statistics || !self.sieves.is_empty()
    }

    /// Whether a reader has a use for it now. A sieve must first have shown that it passes few rows.
    pub(super) fn is_due(&self) -> bool {
        let is_narrow = |(_, sieve): &(_, Arc<Sieve>)| sieve.passes_one_in(FEW_ROWS);
        self.tests_statistics || self.tries_everything || self.sieves.iter().any(is_narrow)
    }

    pub(crate) fn columns(&self) -> &[(FieldRef, WantedValues)] {
        &self.columns
    }

    /// Whether to try a `way` of skipping on a file, given whether its sizes say that it `could_pay`.
    pub(super) fn tries(&self, way: &Payoff, could_pay: bool) -> bool {
        self.tries_everything || (could_pay && way.is_worth_a_trial())
    }
}

/// How often one way of skipping has paid in this scan.
#[derive(Debug, Default)]
pub(super) struct Payoff {
    chances: AtomicUsize,
    trials: AtomicUsize,
    successes: AtomicUsize,
}

impl Payoff {
    fn is_worth_a_trial(&self) -> bool {
        let chance = self.chances.fetch_add(1, Relaxed);
        let trials = self.trials.load(Relaxed);
        trials < FIRST_TRIALS
            || 2 * self.successes.load(Relaxed) >= trials
            || chance.is_multiple_of(RETRY_INTERVAL)
    }

    /// Notes a trial that left `after` rows of `before`. It has paid if it removed half.
    pub(super) fn note(&self, before: usize, after: usize) {
        self.trials.fetch_add(1, Relaxed);
        self.successes
            .fetch_add(usize::from(2 * after <= before), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_that_passes_nearly_all_is_tried_seldom() {
        let trials = |kept| {
            let way = Payoff::default();
            (0..320)
                .filter(|_| way.is_worth_a_trial())
                .map(|_| way.note(100, kept))
                .count()
        };
        assert_eq!((trials(10), trials(95)), (320, 17));
    }
}
