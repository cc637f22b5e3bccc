//! Sorts a scan's filters and probes by the directory level at which they can decide.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;

use datafusion::physical_plan::metrics::Time;

use super::Probe;
use crate::keys::{Columns, Keys, Matcher, keep_failures};
use crate::layout::DirectoryFilter;

pub(super) struct LevelTests {
    levels: Vec<Level>,
    time: Time,
}

#[derive(Default)]
struct Level {
    /// The query relies on these, so their errors are its errors.
    exact: Vec<PhysicalExprRef>,
    /// Each matcher with the operands that are known at this level.
    probes: Vec<(Matcher, Vec<Option<PhysicalExprRef>>)>,
}

impl LevelTests {
    /// All expressions are over the partition columns, of which there are `depth`.
    pub(super) fn new<'a>(
        depth: usize,
        exact: &[PhysicalExprRef],
        probes: impl IntoIterator<Item = (&'a Probe, Arc<Keys>)>,
        time: &Time,
    ) -> Self {
        let _timer = time.timer();
        let mut levels: Vec<_> = (0..depth).map(|_| Level::default()).collect();
        for filter in exact {
            levels[level_of(filter)].exact.push(Arc::clone(filter));
        }
        for (probe, keys) in probes {
            for (at, level) in levels.iter_mut().enumerate() {
                let is_news = probe.operands.iter().flatten().any(|e| level_of(e) == at);
                if !is_news && !matches!(*keys, Keys::None) {
                    continue;
                }
                let known: Vec<_> = (probe.operands.iter())
                    .map(|operand| operand.clone().filter(|e| level_of(e) <= at))
                    .collect();
                let matcher = Matcher::new(&probe.condition, &keys, |i| known[i].is_some());
                level.probes.extend(matcher.map(|matcher| (matcher, known)));
            }
        }
        Self {
            levels,
            time: time.clone(),
        }
    }
}

impl DirectoryFilter for LevelTests {
    fn tests_from(&self, level: usize) -> bool {
        let mut deeper = self.levels.iter().skip(level);
        deeper.any(|level| !level.exact.is_empty() || !level.probes.is_empty())
    }

    fn keep(&self, values: &[ArrayRef]) -> Result<Vec<bool>> {
        let _timer = self.time.timer();
        let level = &self.levels[values.len() - 1];
        let directories = Columns {
            arrays: values.iter().cloned().map(Some).collect(),
            len: values[0].len(),
        };
        let batch = directories.into_batch()?;
        let mut keep = vec![true; batch.num_rows()];
        for filter in &level.exact {
            // A filter must not fail on a directory that an earlier one has ruled out.
            let passed = filter.evaluate_selection(&batch, &keep.clone().into())?;
            let passed = passed.into_array(keep.len())?;
            for (keep, passed) in keep.iter_mut().zip(as_boolean_array(&passed)?) {
                *keep &= passed == Some(true);
            }
        }
        for (matcher, operands) in &level.probes {
            let matched = match_directories(matcher, operands, &batch);
            keep.iter_mut()
                .zip(matched)
                .for_each(|(keep, m)| *keep &= m);
        }
        Ok(keep)
    }
}

fn match_directories(
    matcher: &Matcher,
    operands: &[Option<PhysicalExprRef>],
    batch: &RecordBatch,
) -> Vec<bool> {
    keep_failures(0..batch.num_rows(), &|rows| {
        let operands = Columns::evaluate(operands, &batch.slice(rows.start, rows.len()))?;
        matcher.matches_consistently(&operands)
    })
}

/// The first level at which all of `expr`'s columns are known.
fn level_of(expr: &PhysicalExprRef) -> usize {
    collect_columns(expr)
        .iter()
        .map(|c| c.index())
        .max()
        .unwrap_or(0)
}
