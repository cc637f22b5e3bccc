//! Drops the rows of a scan that the keys of a join rule out.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Count;

use super::spec::ScanSpec;
use crate::collect::PruningFilter;
use crate::keys::{Columns, Sieve, substitute_columns};
use crate::metrics::counter;
use crate::prunable::{RowFilter, file_scan_outputs};

/// A filter that passes more than this share of a batch costs more than it saves.
const MOST_PASSING: f64 = 0.6;
/// It then rests for twice as many batches each time, up to this many, since later files may differ.
const LONGEST_REST: usize = 64;

/// One output partition's use of a scan's row filters.
pub(super) struct RowFilters {
    tests: Vec<Test>,
    dropped: Count,
}

struct Test {
    filter: RowFilter,
    sieve: Arc<Sieve>,
    /// The batches that it has yet to let pass untested, and how many those were at first.
    rest: (usize, usize),
}

impl RowFilters {
    /// There is one of the `sieves` for each of the scan's filters.
    pub(super) fn new(scan: &ScanSpec, sieves: &[Arc<Sieve>]) -> Self {
        let filters = scan
            .pruning
            .row_filters
            .iter()
            .cloned()
            .zip(sieves.to_vec());
        let rest = (0, 0);
        Self {
            tests: filters
                .map(|(filter, sieve)| Test {
                    filter,
                    sieve,
                    rest,
                })
                .collect(),
            dropped: match sieves {
                [] => Count::new(),
                _ => counter(scan.config.file_source.metrics(), "rows_dropped_by_keys"),
            },
        }
    }

    pub(super) async fn wait_for_keys(&self, context: &Arc<TaskContext>) -> Result<()> {
        let filters = Vec::from_iter(self.tests.iter().map(|test| &test.filter.keys));
        let resolved = PruningFilter::resolve(filters, context).await?;
        for (test, filter) in self.tests.iter().zip(resolved) {
            test.sieve.set_keys(filter.keys);
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        for test in &mut self.tests {
            let Some(members) = test.sieve.members().filter(|_| batch.num_rows() > 0) else {
                continue;
            };
            if test.rest.0 > 0 {
                test.rest.0 -= 1;
                continue;
            }
            let passes =
                members.contains(&Columns::evaluate(&test.filter.keys.operands, &batch)?)?;
            let (tested, passed) = (passes.len(), passes.count_set_bits());
            test.sieve.note(tested, passed);
            if passed as f64 > MOST_PASSING * tested as f64 && !test.filter.keeps_groups_whole {
                let rest = (2 * test.rest.1).clamp(1, LONGEST_REST);
                test.rest = (rest, rest);
            } else {
                test.rest = (0, 0);
                batch = filter_record_batch(&batch, &BooleanArray::new(passes, None))?;
                self.dropped.add(tested - passed);
            }
        }
        Ok(batch)
    }
}

/// Those of a scan's `sieves` that test one stored column as it is, which a reader can do before it decodes the others.
pub(super) fn of_stored_columns(
    scan: &ScanSpec,
    sieves: &[Arc<Sieve>],
) -> Vec<(FieldRef, Arc<Sieve>)> {
    let of_column = |(filter, sieve): (&RowFilter, &Arc<Sieve>)| {
        let [equality] = filter.keys.condition.equalities[..] else {
            return None;
        };
        let operands = substitute_columns(&filter.keys.operands, &file_scan_outputs(&scan.config));
        let column = operands[equality.position]
            .as_ref()?
            .downcast_ref::<Column>()?;
        let field = scan.config.file_schema().fields().get(column.index())?;
        Some((Arc::clone(field), Arc::clone(sieve)))
    };
    let filters = scan.pruning.row_filters.iter().zip(sieves);
    filters.filter_map(of_column).collect()
}
