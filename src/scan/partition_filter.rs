//! The test by which an index keeps or skips partitions: a scan's static filters and its join keys.
//!
//! Each test is filed under the last partition column that it reads. In `year=…/month=…`, `year = 2024`
//! runs on the years and `month = 3` on the months, so the other years' months are never listed.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::fmt_sql;

use super::metadata::TableMetadata;
use crate::keys::{
    Columns, Condition, Domain, Exprs, KeyedFilter, Keys, Matcher, columns_of, keep_failures,
    substitute_columns,
};
use crate::metrics::ScanMetrics;

/// A scan's static filters and join keys, as a test of partition values.
pub struct PartitionFilter {
    /// The partition columns, which the expressions below are over.
    schema: Schema,
    exact: Vec<PhysicalExprRef>,
    /// Whether an exact filter has failed on some directory, which was then kept.
    has_failed: AtomicBool,
    filters: Vec<KeyedFilter>,
    levels: Vec<Level>,
    /// The filters of stored columns, with the table's columns that they are over.
    stored: Option<(Vec<KeyedFilter>, SchemaRef)>,
    metrics: Arc<ScanMetrics>,
}

/// What can be decided once one more column is known.
#[derive(Default)]
struct Level {
    exact: Vec<PhysicalExprRef>,
    /// Each matcher with the operands that are known here.
    matchers: Vec<(Matcher, Exprs)>,
    wanted: OnceLock<Option<Vec<ScalarValue>>>,
}

impl PartitionFilter {
    /// A filter that keeps every partition.
    pub(crate) fn keep_all() -> Self {
        Self {
            schema: Schema::empty(),
            exact: vec![],
            has_failed: AtomicBool::new(false),
            filters: vec![],
            levels: vec![],
            stored: None,
            metrics: Arc::default(),
        }
    }

    /// `filters` are over all the table's columns.
    pub(crate) fn new(
        table: &TableMetadata,
        exact: &[PhysicalExprRef],
        mut filters: Vec<KeyedFilter>,
        metrics: &Arc<ScanMetrics>,
    ) -> Self {
        let _timer = metrics.key_test_time.timer();
        for operand in filters.iter_mut().flat_map(|f| &mut f.operands).flatten() {
            *operand = table.derived.in_partition_columns(operand);
        }
        filters.extend(table.derived.follow(&filters));
        let schema = Schema::new(table.schema.table_partition_cols().clone());
        let mut as_keys = vec![None; table.file_columns()];
        as_keys.extend(columns_of(&schema));

        let mut levels: Vec<_> = schema.fields().iter().map(|_| Level::default()).collect();
        for filter in &mut filters {
            filter.operands = substitute_columns(&filter.operands, &as_keys);
            let KeyedFilter {
                condition,
                operands,
                keys,
            } = &*filter;
            for (at, level) in levels.iter_mut().enumerate() {
                let is_news = operands
                    .iter()
                    .flatten()
                    .any(|e| last_column(e) == Some(at));
                if is_news || matches!(**keys, Keys::None) {
                    let known = operands
                        .iter()
                        .map(|e| e.clone().filter(|e| last_column(e) <= Some(at)));
                    let known: Vec<_> = known.collect();
                    let matcher = Matcher::new(condition, keys, |i| known[i].is_some());
                    level
                        .matchers
                        .extend(matcher.map(|matcher| (matcher, known)));
                }
            }
        }
        for filter in exact {
            if let Some(at) = last_column(filter) {
                levels[at].exact.push(Arc::clone(filter));
            }
            filters.push(KeyedFilter {
                condition: Condition::of_predicate(Arc::clone(filter), levels.len()),
                operands: columns_of(&schema),
                keys: Arc::new(Keys::unit()),
            });
        }
        Self {
            schema,
            exact: exact.to_vec(),
            has_failed: AtomicBool::new(false),
            filters,
            levels,
            stored: None,
            metrics: Arc::clone(metrics),
        }
    }

    /// Adds the filters of stored columns, for an index whose partitions are computed from those.
    pub(super) fn with_stored(mut self, filters: Vec<KeyedFilter>, table: &TableMetadata) -> Self {
        self.stored = Some((filters, Arc::clone(table.schema.table_schema())));
        self
    }

    /// The values that a wanted row can have in the column `name`. `None` if it can have any.
    pub(crate) fn domain(&self, name: &str) -> Option<Domain> {
        let (filters, columns) = match self.schema.fields().find(name) {
            Some(_) => (&self.filters, &self.schema),
            None => self
                .stored
                .as_ref()
                .map(|(filters, table)| (filters, &**table))?,
        };
        KeyedFilter::domain(filters, columns, columns.fields().find(name)?.0)
    }

    /// Whether the exact filters that read no column let any row pass.
    pub(super) fn constants_hold(&self) -> Result<bool> {
        let no_columns = Columns {
            arrays: vec![],
            len: 1,
        }
        .into_batch()?;
        let mut constants = self
            .exact
            .iter()
            .filter(|filter| last_column(filter).is_none());
        Ok(constants.all(|filter| self.passing(filter, &no_columns)[0]))
    }

    /// Returns the error that a static filter raises on this partition.
    ///
    /// The walk keeps a directory on which an exact filter fails, since it may hold no rows, or
    /// another filter may rule them out further down.
    pub(super) fn check_decided(&self, values: &[ScalarValue]) -> Result<()> {
        if !self.has_failed.load(Relaxed) {
            return Ok(());
        }
        let arrays = values.iter().map(|value| value.to_array().map(Some));
        let row = Columns {
            arrays: arrays.collect::<Result<_>>()?,
            len: 1,
        }
        .into_batch()?;
        self.exact.iter().try_for_each(|filter| {
            let context = |e: DataFusionError| {
                e.context(format!("Cannot evaluate {}", fmt_sql(filter.as_ref())))
            };
            filter.evaluate(&row).map(drop).map_err(context)
        })
    }

    fn passing(&self, exact: &PhysicalExprRef, batch: &RecordBatch) -> Vec<bool> {
        keep_failures(0..batch.num_rows(), &|rows| {
            let evaluate = || {
                let passed = exact.evaluate(&batch.slice(rows.start, rows.len()))?;
                let passed = passed.into_array(rows.len())?;
                // An untyped NULL is a predicate too.
                if passed.data_type().is_null() {
                    return Ok(vec![false; rows.len()]);
                }
                Ok(as_boolean_array(&passed)?
                    .iter()
                    .map(|p| p == Some(true))
                    .collect())
            };
            evaluate().inspect_err(|_| self.has_failed.store(true, Relaxed))
        })
    }

    /// Whether any partition column from `column` on has a test.
    pub(crate) fn tests_from(&self, column: usize) -> bool {
        let mut deeper = self.levels.iter().skip(column);
        deeper.any(|level| !level.exact.is_empty() || !level.matchers.is_empty())
    }

    /// The `files` whose partition values pass.
    pub fn retain(&self, mut files: Vec<PartitionedFile>) -> Result<Vec<PartitionedFile>> {
        let partitions = HashMap::<_, _>::from_iter(files.iter().map(|f| (&f.partition_values, f)));
        let partitions = Vec::from_iter(partitions.into_values());
        let columns = partition_columns(self.schema.fields(), &partitions)?;
        if columns.is_empty() || files.is_empty() {
            return Ok(files);
        }
        let kept = partitions
            .iter()
            .zip(self.keep(&columns, 0)?)
            .filter(|(_, passes)| *passes);
        let kept = HashSet::<_>::from_iter(kept.map(|(file, _)| file.partition_values.clone()));
        self.metrics.directories_seen.add(partitions.len());
        self.metrics.directories_kept.add(kept.len());
        files.retain(|file| kept.contains(&file.partition_values));
        Ok(files)
    }

    /// Tests rows of the first partition columns. Those before `from` have passed already.
    pub(crate) fn keep(&self, values: &[ArrayRef], from: usize) -> Result<Vec<bool>> {
        let _timer = self.metrics.key_test_time.timer();
        let directories = Columns {
            arrays: values.iter().cloned().map(Some).collect(),
            len: values[0].len(),
        };
        let batch = directories.into_batch()?;
        let mut keep = vec![true; batch.num_rows()];
        for level in self.levels.iter().take(values.len()).skip(from) {
            let exact = level
                .exact
                .iter()
                .map(|filter| self.passing(filter, &batch));
            let matched = level.matchers.iter().map(|(matcher, operands)| {
                keep_failures(0..batch.num_rows(), &|rows| {
                    let operands =
                        Columns::evaluate(operands, &batch.slice(rows.start, rows.len()))?;
                    matcher.matches_consistently(&operands)
                })
            });
            for passed in exact.chain(matched) {
                keep.iter_mut()
                    .zip(passed)
                    .for_each(|(keep, passed)| *keep &= passed);
            }
        }
        Ok(keep)
    }

    /// All the values of the partition column at this position that can pass, if they are single values and not
    /// ranges. An index can ask its catalog for just these.
    pub fn wanted(&self, column: usize) -> Option<Vec<ScalarValue>> {
        let find = || {
            let domain = self.domain(self.schema.field(column).name())?;
            let values = domain
                .values()?
                .into_iter()
                .chain(domain.has_null.then_some(ScalarValue::Null));
            values
                .map(|value| value.cast_to(self.schema.field(column).data_type()).ok())
                .collect()
        };
        self.levels.get(column)?.wanted.get_or_init(find).clone()
    }
}

impl fmt::Debug for PartitionFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionFilter").finish_non_exhaustive()
    }
}

/// The values of the `files` for each of the partition columns `keys`.
pub(super) fn partition_columns(
    keys: &Fields,
    files: &[&PartitionedFile],
) -> Result<Vec<ArrayRef>> {
    let types = || keys.iter().map(|key| key.data_type().clone());
    let fits = |file: &&&PartitionedFile| {
        file.partition_values
            .iter()
            .map(|v| v.data_type())
            .eq(types())
    };
    if let Some(file) = files.iter().find(|file| !fits(file)) {
        let (path, values, types) = (file.path(), &file.partition_values, Vec::from_iter(types()));
        return exec_err!("{path} has the partition values {values:?}, which are not {types:?}");
    }
    let column = |(at, data_type)| match files.is_empty() {
        true => Ok(new_empty_array(&data_type)),
        false => ScalarValue::iter_to_array(
            files
                .iter()
                .map(|f| ScalarValue::clone(&f.partition_values[at])),
        ),
    };
    types().enumerate().map(column).collect()
}

fn last_column(expr: &PhysicalExprRef) -> Option<usize> {
    collect_columns(expr).iter().map(|c| c.index()).max()
}
