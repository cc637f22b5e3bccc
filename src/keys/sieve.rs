//! A join's keys, as all the readers of one scan share them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::members::Members;
use super::set::Keys;

/// Fewer rows say too little about the rest.
const LEAST_SAMPLE: usize = 8192;

#[derive(Debug, Default)]
pub(crate) struct Sieve {
    keys: OnceLock<Arc<Keys>>,
    tested: AtomicUsize,
    passed: AtomicUsize,
}

impl Sieve {
    pub(crate) fn set_keys(&self, keys: Arc<Keys>) {
        let _ = self.keys.set(keys);
    }

    /// `None` until the keys are known, and if any row may match.
    pub(crate) fn members(&self) -> Option<&Members> {
        match self.keys.get()?.as_ref() {
            Keys::Members(members) => Some(members),
            _ => None,
        }
    }

    pub(crate) fn note(&self, tested: usize, passed: usize) {
        self.tested.fetch_add(tested, Relaxed);
        self.passed.fetch_add(passed, Relaxed);
    }

    pub(crate) fn has_tested(&self, rows: usize) -> bool {
        self.tested.load(Relaxed) >= LEAST_SAMPLE.max(rows)
    }

    /// Whether the rows so far suggest that at most one in `rows` passes.
    pub(crate) fn passes_one_in(&self, rows: usize) -> bool {
        self.has_tested(rows) && self.passed.load(Relaxed) <= self.tested.load(Relaxed) / rows
    }
}
